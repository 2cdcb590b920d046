"""Going through a large table: a page to a transaction, or straight to a moment by bisecting its ids."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from queuety.db.database import Database
from queuety.db.session import Row, Session, timestamp


@dataclass(frozen=True, slots=True)
class Page:
    deleted: int
    next: Row | None  # where the next page starts; None after the last


Sweep = Callable[[Session, Row | None], Page]


class Sweeper:
    """Takes a sweep through its pages, one transaction each."""

    def __init__(self, database: Database, sweep: Sweep) -> None:
        self._database = database
        self._sweep = sweep
        self._start: Row | None = None
        self._deleted = 0

    def step(self) -> bool:
        """Returns whether there is another page. After the last it starts over."""
        page = self._database.transact(lambda db: self._sweep(db, self._start))
        self._start = page.next
        self._deleted += page.deleted
        return page.next is not None

    def finish(self) -> int:
        """Returns how many rows it has deleted."""
        while self.step():
            pass
        return self._deleted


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
