"""Finishing the batches that no settlement has finished, and counting what PHP Queuety has ended."""

from collections.abc import Callable
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.batches import progress
from queuety.features.batches.sql import batches
from queuety.service import Service


class BatchFinisher(Service):
    interval = 0.5

    def __init__(self, database: Database, on_finish: Callable[[str], None]) -> None:
        """`on_finish` gets the status of each batch that it finishes."""
        self._database = database
        self._on_finish = on_finish
        self._after = 0

    def subjects(self, db: Session) -> list[str]:
        return batches.any_unfinished(db)

    def step(self) -> bool:
        database = self._database
        stalled, self._after = database.run(lambda db: batches.stalled(db, self._after))
        counted = [database.transact(partial(progress.catch_up, batch_id=each)) for each in stalled]
        if stalled:
            for status in database.transact(lambda db: progress.finish_if_done(db, stalled)).values():
                self._on_finish(status)
        return any(counted)
