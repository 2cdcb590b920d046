"""Cancelling the jobs that wait past their `expires`."""

from collections.abc import Callable, Iterable

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.expiry import sql
from queuety.jobs.feature import Settled
from queuety.jobs.settlement import expire
from queuety.models import fold
from queuety.service import Service

# For so long a job is left to the pools of its queue, whose metrics know its name.
_OTHER_QUEUES_SECONDS = 3


class Expirer(Service):
    interval = 0.5

    def __init__(
        self, database: Database, queues: Iterable[str], report: Callable[[list[Settled]], None]
    ) -> None:
        self._database = database
        self._report = report
        self._served = set(map(fold, queues))

    def subjects(self, db: Session) -> list[str]:
        return sql.any_due(db)

    def step(self) -> bool:
        due = self._database.run(lambda db: sql.due(db, _OTHER_QUEUES_SECONDS))
        if ids := [each.job_id for each in due if each.long_ago or fold(each.queue or "") in self._served]:
            settled = self._database.transact(lambda db: expire(db, sql.lock_expired(db, ids)))
            self._report(settled)
        return len(ids) == sql.PAGE
