"""What each release of an app can run, as its workers have published it."""

from collections.abc import Mapping

import msgspec

from queuety.db.session import PRECISELY_NOW, Session, later
from queuety.models import Catalog, Handler, fold

# Likewise, a pool that was deleted while the operator was away stops counting as serving its queues.
SERVICE_SECONDS = 60

_CATALOGS_KEPT_PER_POOL = 10
# A catalog of no pool, which outlasts all workers. A tool that lacks these jobs must still encrypt them.
_ENCRYPTED = "encrypted jobs"


def publish(db: Session, template: str, pool: str | None, catalog: Catalog) -> None:
    _put(db, template, pool, catalog)
    known = db.rows(
        f"SELECT template FROM {db.tables.catalogs} WHERE pool = %s ORDER BY published_at DESC", (pool,)
    )
    if old := tuple(name for (name,) in known[_CATALOGS_KEPT_PER_POOL:]):
        db.execute(f"DELETE FROM {db.tables.catalogs} WHERE template IN %s", (old,))


def remember_encrypted(db: Session, catalog: Catalog) -> None:
    """For good, since a pod of an older release may be the last to start."""
    if own := {name: each for name, each in catalog.handlers.items() if each.is_encrypted}:
        _put(db, _ENCRYPTED, None, Catalog({**_encrypted(db), **own}))


def handler(db: Session, name: str) -> Handler | None:
    """As the current releases have published it. Where they differ, as one that encrypts it has."""
    found = filter(None, (each.handlers.get(fold(name)) for each in current_catalogs(db)))
    return max(found, key=lambda each: each.is_encrypted, default=None) or _encrypted(db).get(fold(name))


def _encrypted(db: Session) -> Mapping[str, Handler]:
    return catalogs(db, _ENCRYPTED).get(_ENCRYPTED, Catalog({})).handlers


def _put(db: Session, template: str, pool: str | None, catalog: Catalog) -> None:
    content = msgspec.json.encode(catalog).decode()
    db.execute(
        f"INSERT INTO {db.tables.catalogs} (template, pool, content, published_at)"
        f" VALUES (%s, %s, %s, {PRECISELY_NOW})"
        f" ON DUPLICATE KEY UPDATE content = %s, published_at = {PRECISELY_NOW}",
        (template, pool, content, content),
    )


def catalogs(db: Session, template: str | None = None) -> dict[str, Catalog]:
    """Published catalogs by template: all of them, or the one named."""
    rows = db.rows(
        f"SELECT template, content FROM {db.tables.catalogs} WHERE %s IS NULL OR template = %s",
        (template, template),
    )
    return {name: catalog for name, content in rows if (catalog := _readable(content))}


def mark_served(db: Session, pool: str, template: str | None) -> None:
    """Say that this pool starts pods of this template when needed, or with None that it starts none.

    Repeat it within SERVICE_SECONDS to keep it in force.
    """
    # By key, so that the update waits for no other pool's rows.
    if names := tuple(
        name for (name,) in db.rows(f"SELECT template FROM {db.tables.catalogs} WHERE pool = %s", (pool,))
    ):
        db.execute(
            f"UPDATE {db.tables.catalogs} SET served_until ="
            f" IF(template = %s, {later(SERVICE_SECONDS)}, '1970-01-01') WHERE template IN %s",
            (template, names),
        )


def current_catalogs(db: Session, *, on_call: bool = False) -> list[Catalog]:
    """Those of the living workers, and of the pools that start one when needed; or `on_call` only those.

    A pool that is not marked, as when its operator lacks the grant, is taken to serve its latest.
    """
    of_pool = f"FROM {db.tables.catalogs} WHERE pool = c.pool"
    latest = f"published_at = (SELECT MAX(published_at) {of_pool})"
    marked = f"EXISTS (SELECT 1 {of_pool} AND served_until IS NOT NULL)"
    served = f"served_until > {PRECISELY_NOW} OR ({latest} AND NOT {marked})"
    rows = db.rows(
        f"SELECT content FROM {db.tables.catalogs} c WHERE {not on_call}"
        f" AND EXISTS (SELECT 1 FROM {db.tables.workers}"
        f"  WHERE COALESCE(template, name) = c.template AND lease_until > {PRECISELY_NOW}) OR {served}"
    )
    return [catalog for (content,) in rows if (catalog := _readable(content))]


def _readable(content: str) -> Catalog | None:
    """A newer release's catalog that this one cannot read counts as not published."""
    try:
        return msgspec.json.decode(content, type=Catalog)
    except msgspec.DecodeError:
        return None


def handlers(db: Session) -> set[str]:
    """The folded names that a living worker can run, or a pool that may be at zero."""
    return {name for catalog in current_catalogs(db) for name in catalog.handlers}
