"""Turning due times into jobs. A worker ticks only the schedules in its own code."""

import difflib
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import msgspec

from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import DatabaseUnavailable, NewerRelease, NotFound
from queuety.features.schedules import Schedule, sql
from queuety.features.schedules.family import Content, Family, groups
from queuety.features.schedules.sql import Entry
from queuety.features.unique.sql import keys
from queuety.jobs import insertion
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, NewJob, fold
from queuety.service import Service

log = logging.getLogger("queuety")

_MOMENT = timedelta(seconds=1)


class Scheduler(Service):
    interval = 0.25

    def __init__(self, database: Database, schedules: Iterable[Schedule]) -> None:
        self._database = database
        self._contents = {each: Content.of_schedule(each) for each in schedules}
        self._registered: set[Schedule] = set()

    def step(self) -> None:
        if not self._contents:
            return
        due = self._database.run(lambda db: sql.dueness(db, [each.version for each in self._contents]))
        errors = []
        for schedule, content in self._contents.items():
            try:
                self._tick(schedule, content, due.get(schedule.version))
            except DatabaseUnavailable:
                raise
            except Exception as error:  # it may be this schedule's alone, so the others get their turn
                errors.append(error)
        if errors:
            raise errors[0]

    def _tick(self, schedule: Schedule, content: Content, due: bool | None) -> None:
        """`due` is None for a schedule that has no row."""
        if schedule not in self._registered or due is None:
            self._database.transact(partial(register, schedule=schedule, content=content))
            self._registered.add(schedule)
        if due:
            self._database.transact(partial(_fire, schedule=schedule, content=content))


def register(db: Session, schedule: Schedule, content: Content) -> None:
    """A new version takes over the pause and the last job of its schedule, and a time that is overdue."""
    now, family = utc_now(db), _lock_own(db, schedule, content)
    latest, paused = next(iter(family.entries), None), family.paused
    if latest:
        with suppress(NewerRelease):
            _warn_of_change(schedule, Content.of(latest).job, content.job)
        # The release of another name may have resumed only its own rows.
        paused = paused if fold(latest.name) == fold(schedule.name) else latest.paused
        if any(entry.paused != paused for entry in family.entries):
            sql.set_paused(db, family.names, paused)
    if alike := family.with_times_of(schedule):
        first = max(entry.next_at for entry in alike)
    else:
        first = schedule.recurrence.next_after(min(now, latest.next_at - _MOMENT) if latest else now)
    text = msgspec.json.encode(replace(content, aliases=family.aliases)).decode()
    entry = Entry(schedule.name, schedule.version, text, first, paused, family.last_at, family.last_job)
    sql.register(db, entry, content.job.queue)


def _warn_of_change(schedule: Schedule, was: NewJob, job: NewJob) -> None:
    is_same_job = was.handler == job.handler or fold(was.handler) in map(fold, schedule.job_names())
    if not is_same_job or was.queue != job.queue:
        log.warning(
            "the schedule %s was %s in %s, and is now %s in %s; if two apps have it, give one another name=",
            *(schedule.name, was.handler, was.queue, job.handler, job.queue),
        )


def _fire(db: Session, schedule: Schedule, content: Content) -> None:
    family = _lock_own(db, schedule, content)
    now, alike = utc_now(db), family.with_times_of(schedule)
    if not any(each.version == schedule.version and each.next_at <= now for each in alike):
        return
    if family.paused:
        sql.set_paused(db, family.names, True)  # the release of another name may have paused only its own
        return
    if not keys.are_free(db, content.job.unique_keys):
        return  # a caller's open transaction has one, so the next tick tries again
    due = max(entry.next_at for entry in alike)
    for entry in alike:
        sql.move(db, entry, due if due > now else schedule.recurrence.next_after(now, due))
    if due > now or (family.last_at and family.last_at >= due):
        return  # another version has made the job for this time
    if content.overlap == "skip" and table.status(db, family.last_job or 0) in UNFINISHED:
        return
    sql.note_job(db, family.names, insertion.insert(db, content.job), now)


def pause(db: Session, name: str) -> None:
    sql.set_paused(db, _lock(db, name).names, True)


def resume(db: Session, name: str) -> None:
    """The times that fell within the pause are not made up for."""
    now, family = utc_now(db), _lock(db, name)
    for entry in family.entries:
        if family.paused and entry.next_at <= now:
            sql.move(db, entry, Content.of(entry).recurrence.next_after(now, entry.next_at))
    sql.set_paused(db, family.names, False)


def run(db: Session, name: str) -> int:
    """Make its job now, whatever its times, its pause and its overlap."""
    family = _lock(db, name)
    job_id = insertion.insert(db, Content.of(family.entries[0]).job)
    sql.note_job(db, family.names, job_id, None)
    return job_id


def _lock_own(db: Session, schedule: Schedule, content: Content) -> Family:
    entries = sql.entries(db, [schedule.name, *content.aliases], lock=True)
    return Family.of(schedule.name, content.aliases, entries)


def _lock(db: Session, name: str) -> Family:
    """By any of its names, which only the rows can tell a caller that has no app."""
    renamed = groups(sql.entries(db, [name, *sql.names_with_aliases(db)]))
    if entries := sql.entries(db, {name, *renamed.get(fold(name), ())}, lock=True):
        return Family(entries)
    nearest = difflib.get_close_matches(name, [entry.name for entry in sql.entries(db)], 1)
    cure = f"did you mean {nearest[0]}?" if nearest else "start a worker that has it, or pass --app"
    raise NotFound(f"there is no schedule {name}; {cure}")
