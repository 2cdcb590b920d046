"""Releasing or cancelling the dependants that their parent's settlement could not see yet."""

from collections.abc import Callable, Collection

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.dependencies import release, sql
from queuety.jobs.settlement import cancel_dependants
from queuety.jobs.sql import outbox, rows, table
from queuety.jobs.sql.outbox import Kind
from queuety.models import JobStatus
from queuety.service import Service


def follow_up(db: Session, parents: Collection[int]) -> bool:
    """For the outbox's entries of these jobs. Returns whether any has ended.

    One that is being settled is left for the next time: that settlement may be blind to its new dependant.
    """
    locked = rows.hold(db, parents, skip_locked=True)
    being_changed = rows.having(db, set(parents).difference(locked))
    outbox.take(db, [Kind.AFTER], set(parents).difference(being_changed))
    statuses = table.statuses(db, locked)
    if completed := [parent for parent in locked if statuses[parent] == JobStatus.COMPLETED]:
        release(db, completed)
    if cancelled := [parent for parent in locked if statuses[parent] == JobStatus.CANCELLED]:
        cancel_dependants(db, cancelled)
    return bool(completed or cancelled)


class DependantReleaser(Service):
    """For what the outbox does not tell: jobs of other programs, and the rest of a large cancellation."""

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
