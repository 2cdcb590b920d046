"""Turning the due times of stored schedules into jobs. A pool ticks those whose handlers it has."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial

from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import DatabaseUnavailable, NewerRelease
from queuety.features.encryption.keyring import KeyMissing
from queuety.features.schedules import in_code
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.scheduler import try_each
from queuety.features.schedules.stored import JobMaker, Stored, sql
from queuety.features.schedules.stored.sql import PAGE, Entry
from queuety.jobs import insertion
from queuety.jobs.registry import Registry
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, NewJob, collate
from queuety.service import Service

ShowProblem = Callable[[str, float], None]

_PROBLEM_SECONDS = 10


class StoredScheduler(Service):
    interval = 0.5

    def __init__(self, database: Database, registry: Registry, show_problem: ShowProblem) -> None:
        self._show_problem = show_problem
        self._database = database
        self._registry = registry
        self._handlers = [
            name for job in registry.own for name in job.names if registry.ticks_stored_schedules
        ]
        self._skipped = 0  # of the due ones, those that it could not move on, and now looks past

    def subjects(self, db: Session) -> list[str]:
        return [sql.any_due(db, 2 * self.interval)]

    def step(self) -> bool:
        return self._fire_page(None)

    def page_pause(self, seconds_taken: float) -> float:
        return 0

    def _fire_page(self, by: datetime | None) -> bool:
        """Returns whether there may be more."""
        skipped, self._skipped = self._skipped, 0
        if not self._handlers:
            return False
        names = self._database.run(partial(sql.due_names, handlers=self._handlers, by=by, skipped=skipped))
        if len(names) == PAGE:
            self._skipped = skipped + PAGE  # first, so that a page that fails holds up no other
        moved = self._fire_all(names) if names else 0
        self._skipped = max(self._skipped - moved, 0)
        return len(names) == PAGE

    def _fire_all(self, names: Sequence[str]) -> int:
        """An error may be one schedule's alone, so each then gets a transaction."""

        def fire(some: Sequence[str]) -> int:
            return self._database.transact(
                partial(_fire, registry=self._registry, names=some, show_problem=self._show_problem)
            )

        try:
            return fire(names)
        except DatabaseUnavailable:
            raise
        except Exception:
            return sum(try_each(fire, ([name] for name in names)))


class StoredSchedulePass(StoredScheduler):
    """For a flush: it fires all that were due at its start, however long that takes."""

    interval = 60

    def step(self) -> bool:
        began = self._database.run(utc_now)
        while self._fire_page(began):
            pass
        return False


def _fire(db: Session, registry: Registry, names: Collection[str], show_problem: ShowProblem) -> int:
    """Returns how many it has moved on."""
    entries, now, maker = sql.lock_due(db, names), utc_now(db), JobMaker(registry)
    shadowed = in_code.defined_among(db, registry, [entry.name for entry in entries])
    statuses = table.statuses(db, [entry.last_job for entry in entries if entry.last_job])
    next_by_cron = lru_cache(partial(Recurrence.next_after, now=now))
    moved: list[Entry] = []
    jobs: dict[str, NewJob] = {}
    for entry in entries:
        try:
            stored = Stored.decode(entry.name, entry.content)
            job, times = maker.job_of(stored), stored.recurrence
        except NewerRelease:
            continue
        except KeyMissing as error:
            show_problem(f"stored schedules of {entry.handler} wait, since {error}", _PROBLEM_SECONDS)
            continue
        if insertion.would_wait(db, job, registry.keyring):
            continue  # the next tick tries again
        if entry.asked_at:  # a due time then has the next tick
            jobs[entry.name] = job
            moved.append(replace(entry, queue=job.queue, asked_at=None))
            continue
        overlaps = stored.overlap == "skip" and statuses.get(entry.last_job or 0) in UNFINISHED
        if is_firing := not (overlaps or collate(entry.name) in shadowed):
            jobs[entry.name] = job
        next_at = next_by_cron(times) if times.cron else times.next_after(now, entry.next_at)
        moved.append(
            replace(entry, queue=job.queue, next_at=next_at, last_at=now if is_firing else entry.last_at)
        )
    job_ids = dict(zip(jobs, insertion.insert_each(db, list(jobs.values()), registry.keyring), strict=True))
    for entry in moved:
        sql.save(db, replace(entry, last_job=job_ids.get(entry.name, entry.last_job)))
    return len(moved)
