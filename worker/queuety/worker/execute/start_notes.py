"""Prefetching jobs that must not start twice, on a worker of one slot.

If a pool is lost, nobody knows which of its prefetched jobs had started. So such a job's start is written
first, together with the result of the one before it. That is one short statement, where claiming the job
alone would take a whole pass.
"""

from itertools import cycle

from queuety.db.database import Database
from queuety.errors import DatabaseError
from queuety.models import MAX_PREFETCH, Result
from queuety.pool import sql
from queuety.worker.fetch.claimer import Work

_RING = 2 * MAX_PREFETCH  # a note is written over only when its jobs have long been settled


class StartNotes:
    def __init__(self, database: Database, worker: str, place: int) -> None:
        self._database = database
        self._worker = worker
        self._numbers = cycle(range(place * _RING, (place + 1) * _RING))
        self._ended: Result | None = None

    def after(self, result: Result) -> None:
        self._ended = result

    def before(self, work: Work) -> bool:
        """For any prefetched job. Returns whether it may start."""
        token = work.claim.token if work.max_attempts == 1 else None
        if token or self._ended:
            number, ended = next(self._numbers), self._ended
            try:
                self._database.poll(lambda db: sql.note_start(db, self._worker, number, token, ended))
            except DatabaseError:
                return False
            self._ended = None
        return True
