"""Deleting what is no longer needed."""

from collections.abc import Callable

from queuety.db.paging import Sweeper
from queuety.features.schedules import sql as schedules
from queuety.features.summaries.sql import error_groups, minute_sums
from queuety.features.workflows import progress
from queuety.jobs.sql import retention
from queuety.models import fold
from queuety.pool.context import PoolContext
from queuety.pool.sql import abandoned
from queuety.scaling.sql import pool_reports
from queuety.service import Service
from queuety.worker.fetch import sql as turns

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
        Cleaner(Sweeper(database, retention.lapsed_limits).step, 5),
        Cleaner(Sweeper(database, retention.unique_keys).step),
        Cleaner(Sweeper(database, retention.orphaned_tags).step, _DAY),
        Cleaner(lambda: database.run(abandoned.forget_dead_workers)),
        Cleaner(lambda: database.run(pool_reports.forget_lapsed), _HOUR),
        Cleaner(lambda: database.run(schedules.forget_abandoned)),
        Cleaner(lambda: database.run(turns.forget_old), _DAY),
        Cleaner(Sweeper(database, progress.fail_broken_runs).step),
        Cleaner(lambda: database.run(minute_sums.forget_old), _HOUR),
        Cleaner(Sweeper(database, error_groups.ended_burials).step, _HOUR),
    ]
    if age := settings.log_retention_days * _DAY:
        found.append(Cleaner(Sweeper(database, error_groups.old_groups(age)).step, _HOUR))
    # An app with no jobs has lost none.
    queues = set(map(fold, context.options.queues)) if context.registry.own else set()
    for sweep, days in (
        (retention.completed_jobs, settings.retention_days),
        (retention.cancelled_jobs, settings.retention_days),
        (retention.finished_runs, settings.retention_days),
        (retention.finished_batches, settings.retention_days),
        (retention.logs, settings.log_retention_days),
    ):
        if age := days * _DAY:
            sweeper = Sweeper(database, sweep(age, context.catalog.handlers.keys(), queues))
            found.append(Cleaner(sweeper.step, min(max(age / 10, 1), _TIDY_SECONDS)))
    return found
