"""The registered webhooks. PHP Queuety reads and writes the same table."""

from collections.abc import Collection
from dataclasses import dataclass, field

from queuety.db.session import NOW, Session


@dataclass(frozen=True, slots=True)
class Webhook:
    id: int
    event: str
    url: str = field(repr=False)
    secret: str | None = field(repr=False)


def add(db: Session, event: str, url: str, secret: str | None) -> int:
    return db.insert(
        f"INSERT INTO {db.tables.webhooks} (event, url, secret, created_at) VALUES (%s, %s, %s, {NOW})",
        (event, url, secret),
    )


def set_secret(db: Session, webhook_id: int, secret: str | None) -> None:
    db.execute(f"UPDATE {db.tables.webhooks} SET secret = %s WHERE id = %s", (secret, webhook_id))


def remove(db: Session, webhook_id: int) -> bool:
    return bool(db.execute(f"DELETE FROM {db.tables.webhooks} WHERE id = %s", (webhook_id,)))


def registered(db: Session) -> dict[int, Webhook]:
    rows = db.rows(f"SELECT id, event, url, secret FROM {db.tables.webhooks} ORDER BY id")
    return {row[0]: Webhook(*row) for row in rows}


def any_registered(db: Session, ids: Collection[int]) -> str:
    """SQL that is true if there is a webhook."""
    return f"(SELECT 1 FROM {db.tables.webhooks} LIMIT 1)"
