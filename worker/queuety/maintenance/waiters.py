"""Moving on the jobs that wait for another job, a lock or an order key, where no settlement has done so."""

from queuety.db.session import Session
from queuety.jobs.settlement import cancel_dependants
from queuety.maintenance.services import Service
from queuety.storage import dependants, locks, order_keys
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


class OrderKeyReleaser(Service):
    interval = 0.5
    subject = Subject.ORDER_KEYS

    def __init__(self, context: WorkerContext) -> None:
        self._database = context.database
        self._after_id = 0
        self._after_key: int | None = None

    def step(self) -> bool:
        more = self.release_marked()
        keys, self._after_key = self._database.run(lambda db: order_keys.stalled(db, self._after_key))
        if keys:
            self._database.transact(lambda db: order_keys.advance(db, keys))
        return more or (bool(keys) and self._after_key is not None)

    def release_marked(self) -> bool:
        """For jobs that were dispatched in a caller's transaction. Returns whether there is another page."""
        if waiters := self._database.run(lambda db: order_keys.marked(db, self._after_id)):
            self._database.transact(lambda db: order_keys.advance_marked(db, waiters))
        self._after_id = max(waiters) if len(waiters) == order_keys.PAGE else 0
        return bool(self._after_id)
