"""Freeing the locks that have lapsed, and waking the waiters that no settlement has woken."""

from queuety.db.session import Session
from queuety.limits.locks import sql as locks
from queuety.service import Service
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext


class LockReleaser(Service):
    interval = 0.5
    subject = Subject.LOCKS

    def __init__(self, context: WorkerContext) -> None:
        self._database = context.database
        self._after = ""

    def step(self) -> None:
        def release(db: Session) -> str:
            locks.release_lapsed(db)
            return locks.wake_forgotten(db, self._after)

        self._after = self._database.transact(release)
