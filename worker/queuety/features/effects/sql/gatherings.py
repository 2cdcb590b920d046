"""Gatherings: the parts that jobs add under one name, and the job that follows the last of them.

A gathering's row is the lock on its parts. No app's transaction takes it.
"""

from collections.abc import Sequence

from msgspec import Struct

from queuety.db.paging import Page
from queuety.db.session import PRECISELY_NOW, Row, Session, binary, later
from queuety.features.effects.sql.values import PAGE, by_size, expiry
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, Gathering, Part

# For so long after its last change, one waits for its other parts, or for a failed one to be mended.
_INCOMPLETE_SECONDS = 400 * 86400
_SWEPT_AT_ONCE = 100


class Tally(Struct):
    size: int | None
    arrived: int
    failed: int
    job_id: int | None  # the one that followed its last part


class Gathered(Struct, frozen=True):
    layout: str | None
    job_id: int | None  # as in `Tally`
    parts: dict[str, str]  # the text of each by its name, in their order


def change(db: Session, asked: Gathering) -> None:
    key = binary(asked.name)
    _hold(db, key)
    if asked.is_new:
        _delete(db, key)
        _hold(db, key)
    db.defer(
        f"UPDATE {db.tables.gatherings} SET size = COALESCE(%s, size), added = added + {asked.added:d},"
        f" layout = COALESCE(%s, layout) WHERE name = {key}",
        (asked.size, asked.layout),
    )


def lock(db: Session, name: str, parts: Sequence[str]) -> tuple[Tally, dict[str, bool]]:
    """Also says, of those of these parts that it has, whether each has failed."""
    _hold(db, key := binary(name))
    tally = db.defer_rows(
        f"SELECT size + added, arrived, failed, job_id FROM {db.tables.gatherings} WHERE name = {key}"
    )
    rows = db.rows(
        f"SELECT name, has_failed FROM {db.tables.gathered_parts} FORCE INDEX (PRIMARY)"
        f" WHERE gathering = {key} AND name IN ({','.join(map(binary, parts))})"
    )
    return Tally(*tally.get()[0]), {part.decode(): bool(has_failed) for part, has_failed in rows}


def add(db: Session, name: str, parts: Sequence[Part], tally: Tally) -> None:
    """For one that is locked."""
    key, is_done = binary(name), tally.job_id and not tally.failed
    for page in by_size(parts):
        rows = (f"({key},{binary(each.name)},%s,%s,{each.has_failed:d},{PRECISELY_NOW})" for each in page)
        db.defer(
            f"INSERT INTO {db.tables.gathered_parts} (gathering, name, position, value, has_failed, added_at)"
            f" VALUES {','.join(rows)} ON DUPLICATE KEY UPDATE value = VALUES(value), has_failed = 0",
            [value for each in page for value in (each.position, each.text)],
        )
    db.defer(
        f"UPDATE {db.tables.gatherings} SET arrived = {tally.arrived:d}, failed = {tally.failed:d},"
        f" job_id = %s, expires_at = {expiry(parts[-1].keep if is_done else _INCOMPLETE_SECONDS)}"
        f" WHERE name = {key}",
        (tally.job_id,),
    )


def read(db: Session, name: str) -> Gathered | None:
    key = binary(name)
    rows = db.rows(
        f"SELECT position IS NULL, COALESCE(position, 0), added_at, name, value"
        f" FROM {db.tables.gathered_parts} WHERE gathering = {key}"
    )
    # After the parts, so that a job which has read a mended one also reads that it is not the one to follow.
    for layout, job_id in db.rows(f"SELECT layout, job_id FROM {db.tables.gatherings} WHERE name = {key}"):
        return Gathered(layout, job_id, {part.decode(): text for *_, part, text in sorted(rows)})
    return None


def expired(db: Session, _start: Row | None) -> Page:
    """One whose job has yet to read it is kept."""
    rows = db.rows(
        f"SELECT name, job_id FROM {db.tables.gatherings} FORCE INDEX (idx_expires)"
        f" WHERE expires_at <= {PRECISELY_NOW} LIMIT {_SWEPT_AT_ONCE} FOR UPDATE SKIP LOCKED"
    )
    statuses, deleted = table.statuses(db, [job_id for _, job_id in rows if job_id]), 0
    for name, job_id in rows:
        key = binary(name.decode())
        if statuses.get(job_id) in UNFINISHED:
            db.defer(f"UPDATE {db.tables.gatherings} SET expires_at = {later(3600)} WHERE name = {key}")
        elif (deleted := deleted + 1 + _delete(db, key)) > PAGE:
            break
    return Page(deleted, () if rows else None)


def _hold(db: Session, key: str) -> None:
    db.defer(
        f"INSERT INTO {db.tables.gatherings} (name, expires_at) VALUES ({key}, {later(_INCOMPLETE_SECONDS)})"
        " ON DUPLICATE KEY UPDATE name = name"
    )


def _delete(db: Session, key: str) -> int:
    db.defer(f"DELETE FROM {db.tables.gatherings} WHERE name = {key}")
    return db.execute(f"DELETE FROM {db.tables.gathered_parts} WHERE gathering = {key}")
