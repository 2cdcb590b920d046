"""Going through a large table: a page to a transaction, or straight to a moment by bisecting its ids."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from queuety.db.database import Database
from queuety.db.session import Row, Session, timestamp


class Page(Struct, frozen=True):
    deleted: int
    next: Row | None  # where the next page starts; None after the last


Sweep = Callable[[Session, Row | None], Page]


def sweep_all(database: Database, sweep: Sweep) -> int:
    """Take a sweep through its pages, one transaction each. Returns how many rows it has deleted."""
    page = database.transact(lambda db: sweep(db, None))
    deleted = page.deleted
    while (start := page.next) is not None:
        page = database.transact(lambda db: sweep(db, start))
        deleted += page.deleted
    return deleted


def last_id(db: Session, table: str) -> int:
    return int(db.rows(f"SELECT COALESCE(MAX(id), 0) FROM {table}")[0][0])


def first_id_since(db: Session, table: str, since: datetime) -> int:
    """No row below this id was created at `since` or later. Ids rise with time, which spares an index."""
    low, high = 0, last_id(db, table) + 1
    while low < high:
        middle = (low + high) // 2
        rows = db.rows(
            f"SELECT id, created_at < {timestamp(since)} FROM {table}"
            f" WHERE id >= {middle:d} ORDER BY id LIMIT 1"
        )
        low, high = (rows[0][0] + 1, high) if rows and rows[0][1] else (low, middle)
    return low
