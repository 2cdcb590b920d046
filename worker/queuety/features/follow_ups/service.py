"""Burying the jobs that have a follow-up, and whose handler no worker has. Other jobs wait for a release."""

from collections.abc import Callable, Collection, Container
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.follow_ups import sql
from queuety.jobs import settlement
from queuety.jobs.feature import Settled
from queuety.jobs.sql import lanes, rows
from queuety.models import Failure, JobStatus, Priority, fold
from queuety.scaling.sql import catalogs
from queuety.service import Service

UNKNOWN = "UnknownHandler"

# For a job that its dispatcher did not know either, and that no release is likely to bring.
_UNCHECKED_SECONDS = 2


class UnknownJobBurier(Service):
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


def _bury(db: Session, handler: str, ids: Collection[int]) -> list[Settled]:
    failure = Failure(UNKNOWN, f"no worker has {handler}; import it in the workers' app, and retry this job")
    locked = rows.lock(db, ids, [JobStatus.PENDING])
    return settlement.burials(db, dict.fromkeys((row.id for row in locked), False), failure)
