"""Moving on the jobs that wait for another job or for a lock, where no settlement has done so."""

from queuety.maintenance.services import Service
from queuety.settlement import cancel_dependants
from queuety.storage import dependants, locks
from queuety.storage.session import Session
from queuety.worker.context import WorkerContext


class DependantReleaser(Service):
    interval = 1

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._below: int | None = None

    def step(self) -> bool:
        database = self._context.database
        parents, self._below = database.run(lambda db: dependants.overdue(db, self._below))
        if completed := [parent for parent, was_cancelled in parents.items() if not was_cancelled]:
            database.transact(lambda db: dependants.release(db, completed))
        if cancelled := [parent for parent, was_cancelled in parents.items() if was_cancelled]:
            database.transact(lambda db: cancel_dependants(db, cancelled))
        return self._below is not None and not self._context.flags.open


class LockReleaser(Service):
    interval = 0.5

    def __init__(self, context: WorkerContext) -> None:
        self._database = context.database
        self._after = ""

    def step(self) -> None:
        def release(db: Session) -> str:
            locks.release_lapsed(db)
            return locks.wake_forgotten(db, self._after)

        self._after = self._database.transact(release)
