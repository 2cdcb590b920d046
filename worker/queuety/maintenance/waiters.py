"""Moving on the jobs that wait for another job, a lock or an order key, where no settlement has done so."""

from queuety.db.session import Session
from queuety.service import Service
from queuety.storage import locks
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
