"""Turning due times into jobs. A worker ticks only the schedules in its own code."""

from collections.abc import Callable, Container, Iterable
from typing import TypeVar

from queuety.db.callers_connection import CallerSession, with_uncommitted
from queuety.db.database import Database
from queuety.db.server_errors import Withheld
from queuety.db.session import Row, Session, utc_now
from queuety.errors import DatabaseUnavailable
from queuety.features.encryption.keyring import Keyring
from queuety.features.schedules import Schedule, registration, sql
from queuety.features.schedules.family import Content, Family, groups
from queuety.features.schedules.registration import Contents
from queuety.jobs import insertion
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, fold
from queuety.service import Service

T = TypeVar("T")
R = TypeVar("R")


class Scheduler(Service):
    interval = 0.25

    def __init__(self, database: Database, contents: Contents, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._by_version = {each.version: (each, content) for each, content in contents.items()}
        self._before: Row | None = None
        self._has_moved = False

    def step(self) -> bool:
        due, is_crowded = self._database.run(self._read)
        own = dict(self._by_version[each] for each in due if each in self._by_version)
        self._has_moved = _fire_each(self._database, own, self._keyring)
        return is_crowded and (self._has_moved or self._before is not None)

    def page_pause(self, seconds_taken: float) -> float:
        return 0 if self._has_moved else self.interval

    def _read(self, db: Session) -> tuple[list[str], bool]:
        """The latest due versions, and a page of older ones: paused and removed schedules stay due."""
        latest, following = sql.due(db, None)
        if following is None:
            self._before = None
            return latest, False
        older, self._before = sql.due(db, self._before or following)
        return [*older, *(each for each in latest if each not in older)], True


class SchedulePass(Service):
    """For a flush: it registers every schedule and fires those that are due, however long that takes."""

    interval = 60

    def __init__(self, database: Database, contents: Contents, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._contents = contents

    def step(self) -> None:
        try_each(self._pass, registration.pages(self._contents))

    def _pass(self, page: Contents) -> None:
        try:
            registration.register_apart(self._database, page)
        finally:
            dueness = self._database.run(lambda db: sql.dueness(db, [each.name for each in page]))
            due = {each: page[each] for each in page if dueness.get(each.version)}
            _fire_each(self._database, due, self._keyring)


def _fire_each(database: Database, contents: Contents, keyring: Keyring) -> bool:
    def fire(schedule: Schedule) -> bool:
        return database.transact(lambda db: _fire(db, schedule, contents[schedule], keyring))

    return any(try_each(fire, contents))


def try_each(action: Callable[[T], R], subjects: Iterable[T]) -> list[R]:
    """An error may be one schedule's alone, so the others get their turn before it is raised."""
    done, errors = [], []
    for subject in subjects:
        try:
            done.append(action(subject))
        except DatabaseUnavailable:
            raise
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return done


def _fire(db: Session, schedule: Schedule, content: Content, keyring: Keyring) -> bool:
    """Returns whether it has moved the schedule on."""
    try:
        family = registration.lock(db, schedule, content, waits=False)
    except Withheld:  # by a pool that may be frozen, so the next tick tries again
        return False
    now, alike = utc_now(db), family.with_times_of(schedule)
    if not any(each.version == schedule.version and each.next_at <= now for each in alike):
        return False
    if family.paused:
        sql.set_paused(db, family.entries, True)  # the release of another name may have paused only its own
        return False
    if insertion.would_wait(db, content.job, keyring):
        return False  # the next tick tries again
    due = max(entry.next_at for entry in alike)
    for entry in alike:
        sql.move(db, entry, due if due > now else schedule.next_after(now, due))
    if due > now or (family.last_at and family.last_at >= due):
        return True  # another version has made the job for this time
    if not schedule.runs_at(due):
        return True
    if content.overlap != "skip" or table.status(db, family.last_job or 0) not in UNFINISHED:
        sql.note_job(db, family.entries, insertion.insert(db, content.job, keyring), now)
    return True


def pause(db: Session, family: Family) -> None:
    sql.set_paused(db, family.entries, True)


def resume(db: Session, family: Family) -> None:
    now = utc_now(db)
    for entry in family.entries:
        if family.paused and entry.next_at <= now:
            sql.move(db, entry, Content.of(entry).recurrence.next_after(now, entry.next_at))
    sql.set_paused(db, family.entries, False)


def run(db: Session, family: Family, keyring: Keyring, versions: Container[str]) -> int:
    """While two releases have it, it runs that of these `versions`, or else the later one."""
    entry = next((each for each in family.entries if each.version in versions), family.entries[0])
    job_id = insertion.insert(db, Content.of(entry).job, keyring)
    sql.note_job(db, family.entries, job_id, None)
    return job_id


def lock(db: Session, name: str) -> Family | None:
    """By any of its names, which only the rows can tell a caller that has no app."""

    def rows(own: Session, *, lock: bool = False) -> list[sql.Entry]:
        renamed = groups(sql.entries(own, [name, *sql.names_with_aliases(own)]))
        return sql.entries(own, {name, *renamed.get(fold(name), ())}, lock=lock)

    if not isinstance(db, CallerSession):
        entries = rows(db, lock=True)
    else:  # a new version needs the locks of these, so none is added until the transaction ends
        sql.hold(db, db.database().run(rows))
        entries = with_uncommitted(db, rows)
    return Family(entries) if entries else None
