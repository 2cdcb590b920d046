"""Turning due times into jobs. A worker ticks only the schedules in its own code."""

import difflib
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import msgspec

from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import DatabaseUnavailable, NewerRelease, NotFound
from queuety.features.schedules import Overlap, Schedule, sql
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.sql import Entry
from queuety.features.unique.sql import keys
from queuety.jobs import insertion
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, NewJob
from queuety.service import Service

log = logging.getLogger("queuety")

_MOMENT = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Content:
    """What a row holds of its schedule, for commands that do not have the app."""

    job: NewJob
    recurrence: Recurrence
    overlap: Overlap

    @classmethod
    def of(cls, entry: Entry) -> "Content":
        try:
            return msgspec.json.decode(entry.content, type=cls)
        except msgspec.DecodeError:
            raise NewerRelease(f"the schedule {entry.name}") from None

    @classmethod
    def of_schedule(cls, schedule: Schedule) -> "Content":
        return cls(schedule.make_job(), schedule.recurrence, schedule.overlap)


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
    """A new version takes over the pause and the last job of its name, and a time that is overdue."""
    now, text = utc_now(db), msgspec.json.encode(content).decode()
    earlier = sql.entries(db, schedule.name, lock=True)
    shared = earlier[0] if earlier else Entry(schedule.name, "", text, now + _MOMENT, False, None, None)
    with suppress(NewerRelease):
        _warn_of_change(schedule.name, Content.of(shared).job, content.job)
    first = schedule.recurrence.next_after(min(now, shared.next_at - _MOMENT))
    entry = replace(shared, version=schedule.version, content=text, next_at=first)
    sql.register(db, entry, content.job.queue)


def _warn_of_change(name: str, was: NewJob, job: NewJob) -> None:
    if (was.handler, was.queue) != (job.handler, job.queue):
        log.warning(
            "the schedule %s was %s in %s, and is now %s in %s; if two apps have it, give one another name=",
            *(name, was.handler, was.queue, job.handler, job.queue),
        )


def _fire(db: Session, schedule: Schedule, content: Content) -> None:
    entries = sql.entries(db, schedule.name, lock=True)
    now = utc_now(db)
    for entry in entries:
        if entry.version != schedule.version or entry.paused or entry.next_at > now:
            continue
        if not keys.are_free(db, content.job.unique_keys):
            return  # a caller's open transaction has one, so the next tick tries again
        sql.move(db, entry, schedule.recurrence.next_after(now, entry.next_at))
        if entry.last_at and entry.last_at >= entry.next_at:
            return  # another version has made the job for this time
        if content.overlap == "skip" and table.status(db, entry.last_job or 0) in UNFINISHED:
            return
        sql.note_job(db, entry.name, insertion.insert(db, content.job), now)


def pause(db: Session, name: str) -> None:
    _lock(db, name)
    sql.set_paused(db, name, True)


def resume(db: Session, name: str) -> None:
    """The times that fell within the pause are not made up for."""
    now = utc_now(db)
    for entry in _lock(db, name):
        if entry.paused and entry.next_at <= now:
            sql.move(db, entry, Content.of(entry).recurrence.next_after(now, entry.next_at))
    sql.set_paused(db, name, False)


def run(db: Session, name: str) -> int:
    """Make its job now, whatever its times, its pause and its overlap."""
    job_id = insertion.insert(db, Content.of(_lock(db, name)[0]).job)
    sql.note_job(db, name, job_id, None)
    return job_id


def _lock(db: Session, name: str) -> list[Entry]:
    if entries := sql.entries(db, name, lock=True):
        return entries
    nearest = difflib.get_close_matches(name, [entry.name for entry in sql.entries(db)], 1)
    cure = f"did you mean {nearest[0]}?" if nearest else "start a worker that has it, or pass --app"
    raise NotFound(f"there is no schedule {name}; {cure}")
