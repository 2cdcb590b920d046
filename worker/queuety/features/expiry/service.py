"""Cancelling the jobs that have not started by their `expires`."""

from queuety.features.expiry import sql as expiries
from queuety.jobs.settlement import expire
from queuety.models import fold
from queuety.service import Service
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext
from queuety.worker.reporting import report

# For so long a job is left to the pools of its queue, whose metrics know its name.
_OTHER_QUEUES_SECONDS = 3


class Expirer(Service):
    interval = 0.5
    subject = Subject.EXPIRIES

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._served = set(map(fold, context.options.queues))

    def step(self) -> bool:
        context = self._context
        due = context.database.run(lambda db: expiries.due(db, _OTHER_QUEUES_SECONDS))
        if ids := [each.job_id for each in due if each.long_ago or fold(each.queue or "") in self._served]:
            settled = context.database.transact(lambda db: expire(db, expiries.lock_expired(db, ids)))
            report(context, settled, context.maintenance_counters)
        return len(ids) == expiries.PAGE
