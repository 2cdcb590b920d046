"""Finishing the batches that no settlement has finished, and counting what PHP Queuety has ended."""

from functools import partial

from queuety.features.batches import progress
from queuety.features.batches.sql import batches
from queuety.service import Service
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext


class BatchFinisher(Service):
    interval = 0.5
    subject = Subject.BATCHES

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._after = 0

    def step(self) -> bool:
        database = self._context.database
        stalled, self._after = database.run(lambda db: batches.stalled(db, self._after))
        counted = [database.transact(partial(progress.catch_up, batch_id=each)) for each in stalled]
        if stalled:
            for status in database.transact(lambda db: progress.finish_if_done(db, stalled)).values():
                self._context.maintenance_counters.count_batch(status)
        return any(counted)
