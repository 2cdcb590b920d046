"""Freeing the locks that have lapsed, and waking the waiters that no settlement has woken."""

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.limits.locks import sql
from queuety.service import Service


class LockReleaser(Service):
    interval = 0.5

    def __init__(self, database: Database) -> None:
        self._database = database
        self._after = ""

    def subjects(self, db: Session) -> list[str]:
        return sql.any_in_use(db)

    def step(self) -> None:
        def release(db: Session) -> str:
            sql.release_lapsed(db)
            return sql.wake_forgotten(db, self._after)

        self._after = self._database.transact(release)
