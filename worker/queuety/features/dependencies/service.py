"""Releasing or cancelling the dependants that their parent's settlement could not see yet."""

from collections.abc import Callable

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.dependencies import sql
from queuety.jobs.settlement import cancel_dependants
from queuety.service import Service


class DependantReleaser(Service):
    interval = 1

    def __init__(self, database: Database, is_starting: Callable[[], bool]) -> None:
        """While the pool `is_starting`, it goes through its pages with no pause."""
        self._database = database
        self._is_starting = is_starting
        self._below: int | None = None

    def subjects(self, db: Session) -> list[str]:
        return sql.any_waiting(db)

    def step(self) -> bool:
        database = self._database
        parents, self._below = database.run(lambda db: sql.overdue(db, self._below))
        if completed := [parent for parent, was_cancelled in parents.items() if not was_cancelled]:
            database.transact(lambda db: sql.release(db, completed))
        if cancelled := [parent for parent, was_cancelled in parents.items() if was_cancelled]:
            database.transact(lambda db: cancel_dependants(db, cancelled))
        return self._below is not None and self._is_starting()
