"""Deleting what is no longer needed, and mending what another program has broken."""

from collections.abc import Callable

from queuety.db.database import Database
from queuety.db.paging import Page, Sweep
from queuety.db.session import Row, Session
from queuety.features.durable import service as durable
from queuety.features.effects.sql import gatherings, values
from queuety.features.schedules import sql as schedules
from queuety.features.steps import sql as steps
from queuety.features.summaries.sql import error_groups, handler_sums, minute_sums
from queuety.features.tags import sql as tags
from queuety.features.unique.sql import keys
from queuety.features.workflows import progress
from queuety.features.workflows.sql.runs import Status
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql import retention, stopping
from queuety.jobs.sql.retention import Scope
from queuety.limits.sql import gates, overrides
from queuety.models import fold
from queuety.pool import sql as claims
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance import sql
from queuety.pool.maintenance.election import Role, digest
from queuety.pool.maintenance.service_loop import Duties
from queuety.scaling.sql import pool_reports
from queuety.service import Service
from queuety.worker.fetch import sql as fetching

_MINUTE, _HOUR, _DAY = 60, 3600, 86400


class Cleaner(Service):
    """Takes a sweep through its pages. Its time and place are stored, so a new leader goes on from there."""

    def __init__(self, context: PoolContext, name: str, sweep: Sweep, interval: float) -> None:
        self.interval = interval
        self._database = context.database
        self._name = name
        self._sweep = sweep
        # A flush from cron may come a moment too early for what is due each minute.
        self._is_always_due = context.options.mode is Mode.FLUSH and interval <= _MINUTE
        self._wait = 0.0
        self._has_deleted = False

    def step(self) -> bool:
        self._wait = self._database.transact(self._sweep_page)
        return not self._wait

    def pause(self, seconds_taken: float) -> float:
        return self._wait

    def page_pause(self, seconds_taken: float) -> float:
        """Deleting must outpace the workers. Only looking is in no hurry."""
        return 0 if self._has_deleted else super().page_pause(seconds_taken)

    def _sweep_page(self, db: Session) -> float:
        """Returns the seconds until the next page."""
        if (planned := sql.next_sweep(db, self._name)) is None and self.interval == _DAY:
            sql.plan_sweep(db, self._name, _DAY)  # it reads a whole table, which no start should do
            return _DAY
        wait, start = planned or (0, None)
        if wait > 0 and not self._is_always_due:
            return min(wait, self.interval)
        page = self._sweep(db, start)
        self._has_deleted = page.deleted > 0
        sql.plan_sweep(db, self._name, wait := self.interval if page.next is None else 0, page.next)
        return wait


class LimitCleaner(Service):
    """So frequent that storing its time would cost more than it saves."""

    interval = 5

    def __init__(self, database: Database) -> None:
        self._database = database

    def step(self) -> bool:
        return self._database.transact(gates.forget_lapsed)


def cleaners(context: PoolContext) -> Duties:
    shared: dict[str, tuple[Sweep, float]] = {
        "unique keys": (keys.of_ended_jobs, _MINUTE),
        "running workflows": (progress.fail_broken_runs(Status.RUNNING), _MINUTE),
        "unfinished children": (durable.unnoticed_children, _MINUTE),
        "workers": (_one_page(claims.forget_dead_workers), _MINUTE),
        "start notes": (_one_page(claims.forget_start_notes), _MINUTE),
        "schedules": (_one_page(schedules.forget_abandoned), _MINUTE),
        "stored values": (values.expired, _MINUTE),
        "gatherings": (gatherings.expired, _MINUTE),
        "cancelled tags": (_one_page(tags.forget_cancelled), _MINUTE),
        "transaction waits": (_one_page(steps.forget_lapsed_waits), _HOUR),
        "stopping jobs": (_one_page(stopping.forget_lapsed), _HOUR),
        "pool reports": (_one_page(pool_reports.forget_lapsed), _HOUR),
        "minute sums": (_one_page(minute_sums.forget_old), _HOUR),
        "handler sums": (_one_page(handler_sums.forget_old), _HOUR),
        "burials": (error_groups.ended_burials, _HOUR),
        "releases": (_one_page(sql.forget_old_releases), _HOUR),
        "turns": (_one_page(fetching.forget_old_turns), _HOUR),
        "cleared limits": (_one_page(overrides.forget_cleared), _HOUR),
        "tags": (tags.of_purged_jobs, _DAY),
        "checkpoints": (steps.of_ended_jobs, _DAY),
        "waits": (durable.orphaned_waits, _DAY),
        "children": (durable.orphaned_children, _DAY),
        "waiting workflows": (progress.fail_broken_runs(Status.WAITING), _DAY),
    }
    return {
        LimitCleaner(context.database): Role.TABLES,
        **{Cleaner(context, name, *each): Role.TABLES for name, each in shared.items()},
        **dict.fromkeys(_of_the_app(context), Role.APP),
    }


def _of_the_app(context: PoolContext) -> list[Service]:
    settings, handlers, found = context.settings, context.catalog.handlers.keys(), list[Service]()
    if age := settings.log_retention_days * _DAY:
        found.append(Cleaner(context, f"error groups:{digest(age)}", error_groups.old_groups(age), _HOUR))
    # An app with no jobs has lost none.
    queues = set(map(fold, context.options.queues)) if context.registry.own else set()
    for name, sweep in {**SWEEPS, "logs": retention.logs}.items():
        if age := (settings.log_retention_days if name == "logs" else settings.retention_days) * _DAY:
            scoped, interval = sweep(Scope(age, handlers, queues)), min(max(age / 10, 1), _MINUTE)
            whose = digest(age, sorted(handlers), sorted(queues))
            found.append(Cleaner(context, f"{name}:{whose}", scoped, interval))
    return found


def _one_page(chore: Callable[[Session], bool | None]) -> Sweep:
    """For a chore that needs no position. It returns true if there may be more."""

    def sweep(db: Session, _start: Row | None) -> Page:
        return Page(0, () if chore(db) else None)

    return sweep
