"""Releasing or cancelling the dependants that their parent's settlement could not see yet."""

from queuety.features.dependencies import sql as dependants
from queuety.jobs.settlement import cancel_dependants
from queuety.service import Service
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext


class DependantReleaser(Service):
    interval = 1
    subject = Subject.DEPENDANTS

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
