"""Deleting what is no longer needed."""

from collections.abc import Callable

from queuety.db.paging import Sweeper
from queuety.features.schedules import sql as schedules
from queuety.features.steps import sql as steps
from queuety.features.summaries.sql import error_groups, minute_sums
from queuety.features.tags import sql as tags
from queuety.features.unique.sql import keys
from queuety.features.workflows import progress
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql import retention, stopping
from queuety.jobs.sql.retention import Scope
from queuety.limits.sql import gates
from queuety.models import fold
from queuety.pool import sql
from queuety.pool.context import PoolContext
from queuety.scaling.sql import pool_reports
from queuety.service import Service
from queuety.worker.fetch import sql as fetching

_HOUR, _DAY = 3600, 86400
_TIDY_SECONDS = 60


class Cleaner(Service):
    def __init__(self, step: Callable[[], bool | None], interval: float = _TIDY_SECONDS) -> None:
        self.interval = interval
        self._step = step

    def step(self) -> bool | None:
        return self._step()


def cleaners(context: PoolContext) -> list[Service]:
    database, settings = context.database, context.settings
    found: list[Service] = [
        Cleaner(Sweeper(database, gates.lapsed_limits).step, 5),
        Cleaner(Sweeper(database, keys.of_ended_jobs).step),
        Cleaner(Sweeper(database, tags.of_purged_jobs).step, _DAY),
        Cleaner(Sweeper(database, steps.of_ended_jobs).step, _DAY),
        Cleaner(lambda: database.run(steps.forget_lapsed_waits), _HOUR),
        Cleaner(lambda: database.transact(stopping.forget_lapsed), _HOUR),
        Cleaner(lambda: database.run(sql.forget_dead_workers)),
        Cleaner(lambda: database.run(pool_reports.forget_lapsed), _HOUR),
        Cleaner(lambda: database.run(schedules.forget_abandoned)),
        Cleaner(lambda: database.run(fetching.forget_old_turns), _DAY),
        Cleaner(Sweeper(database, progress.fail_broken_runs).step),
        Cleaner(lambda: database.run(minute_sums.forget_old), _HOUR),
        Cleaner(Sweeper(database, error_groups.ended_burials).step, _HOUR),
    ]
    if age := settings.log_retention_days * _DAY:
        found.append(Cleaner(Sweeper(database, error_groups.old_groups(age)).step, _HOUR))
    # An app with no jobs has lost none.
    queues = set(map(fold, context.options.queues)) if context.registry.own else set()
    sweeps = [(sweep, settings.retention_days) for sweep in SWEEPS.values()]
    for sweep, days in (*sweeps, (retention.logs, settings.log_retention_days)):
        if age := days * _DAY:
            sweeper = Sweeper(database, sweep(Scope(age, context.catalog.handlers.keys(), queues)))
            found.append(Cleaner(sweeper.step, min(max(age / 10, 1), _TIDY_SECONDS)))
    return found
