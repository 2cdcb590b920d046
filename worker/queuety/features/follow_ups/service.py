"""Seeing that each end is followed up, where no worker has a job's handler, or serves its queue."""

from collections.abc import Callable, Collection, Container, Sequence
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.follow_ups import End, sql
from queuety.jobs import settlement
from queuety.jobs.feature import Settled
from queuety.jobs.sql import lanes, rows
from queuety.models import Failure, JobStatus, Priority, fold
from queuety.scaling.sql import catalogs, counts
from queuety.service import Service

UNKNOWN = "UnknownHandler"

# For a job that its dispatcher did not know either, and that no release is likely to bring.
_UNCHECKED_SECONDS = 2


class UnknownJobBurier(Service):
    """For the jobs that have a follow-up. Others wait for a release."""

    interval = 2

    def __init__(
        self,
        database: Database,
        queues: Collection[str],
        own: Container[str],
        patience: float,
        report: Callable[[list[Settled]], None],
    ) -> None:
        """`own` has the folded names that this pool knows. `patience` is in seconds."""
        self._database = database
        self._queues = queues
        self._own = own
        self._waits = patience, min(patience, _UNCHECKED_SECONDS)
        self._report = report

    def subjects(self, db: Session) -> list[str]:
        return sql.any_old(db, self._queues, min(self._waits))

    def step(self) -> bool:
        found = self._database.run(self._find)
        for handler, ids in found:
            self._report(self._database.transact(partial(_bury, handler=handler, ids=ids)))
        return any(len(ids) == sql.PAGE for _, ids in found)

    def _find(self, db: Session) -> list[tuple[str, list[int]]]:
        strangers = [
            (queue, priority, handler)
            for queue in self._queues
            for priority in Priority
            for handler in lanes.handlers(db, queue, priority)
            if fold(handler) not in self._own
        ]
        known = catalogs.handlers(db) if strangers else ()
        unknown = (lane for lane in strangers if fold(lane[-1]) not in known)
        return [(lane[-1], ids) for lane in unknown if (ids := sql.waiting(db, *lane, *self._waits))]


class FollowUpAdopter(Service):
    """Moves the follow-ups of this pool's jobs out of the queues that nobody serves."""

    interval = 10

    def __init__(self, database: Database, queues: Sequence[str], own: Container[str], handler: str) -> None:
        self._database = database
        self._queues = queues
        self._own = own
        self._handler = handler

    def step(self) -> bool:
        if ids := self._database.run(self._find):
            self._database.transact(partial(self._adopt, ids=ids))
        return len(ids) >= sql.PAGE

    def _find(self, db: Session) -> list[int]:
        if not (others := counts.ready_elsewhere(db, self._queues)):
            return []
        served = {fold(queue) for catalog in catalogs.current_catalogs(db) for queue in catalog.queues}
        return [
            job_id
            for queue in others
            if fold(queue) not in served
            for job_id, metadata in sql.stranded(db, queue, self._handler)
            if fold(End.of(metadata).handler) in self._own
        ]

    def _adopt(self, db: Session, ids: Collection[int]) -> None:
        if locked := [row.id for row in rows.lock(db, ids, [JobStatus.PENDING])]:
            sql.move(db, locked, self._queues[0])


def _bury(db: Session, handler: str, ids: Collection[int]) -> list[Settled]:
    failure = Failure(UNKNOWN, f"no worker has {handler}; import it in the workers' app, and retry this job")
    locked = rows.lock(db, ids, [JobStatus.PENDING])
    return settlement.burials(db, dict.fromkeys((row.id for row in locked), False), failure)
