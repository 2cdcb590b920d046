"""Giving the schedules in an app's code their rows. Those that have the right row already cost one read."""

import hashlib
import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import msgspec

from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import DatabaseUnavailable, NewerRelease
from queuety.features.encryption.keyring import KeyMissing, Keyring
from queuety.features.schedules import Schedule, sql
from queuety.features.schedules.family import Content, Family
from queuety.features.schedules.sql import PAGE, Entry
from queuety.models import NewJob, fold
from queuety.service import Service

log = logging.getLogger("queuety")

_MOMENT = timedelta(seconds=1)

Contents = Mapping[Schedule, Content]


def contents_of(schedules: Iterable[Schedule], keyring: Keyring) -> Contents:
    """With no key, it leaves out those of encrypted jobs."""
    found = {}
    for each in schedules:
        with suppress(KeyMissing):
            found[each] = Content.of_schedule(each, keyring)
    return found


def pages(contents: Contents) -> list[Contents]:
    items = list(contents.items())
    return [dict(items[start : start + PAGE]) for start in range(0, len(items), PAGE)]


class Registrar(Service):
    """Registers them as a pool starts. An app with many leaves a mark, which spares the next pool that."""

    interval = 3600

    def __init__(self, database: Database, contents: Contents) -> None:
        self._database = database
        self._contents = contents
        self._unregistered = deque(pages(contents))
        self._unchecked = pages(contents) if len(contents) > PAGE else []
        self._digest: str | None = None
        self._checked_since: datetime | None = None

    def step(self) -> bool:
        if self._unchecked and self._digest is None:
            self._look_for_mark()
        elif self._unregistered:
            self._unregistered.rotate(-1)  # first, so that a page that fails holds up no other
            register_apart(self._database, self._unregistered[-1])
            self._unregistered.pop()
        elif self._unchecked:
            self._database.run(self._check)
        return bool(self._unregistered or self._unchecked)

    def page_pause(self, seconds_taken: float) -> float:
        return seconds_taken

    def _look_for_mark(self) -> None:
        named = [(each.name, content) for each, content in self._contents.items()]
        digest = hashlib.sha256(msgspec.json.encode(named)).hexdigest()[:32]
        if self._database.run(lambda db: sql.is_marked(db, digest)):
            self._unregistered.clear()
            self._unchecked.clear()
        self._digest = digest

    def _check(self, db: Session) -> None:
        """Another release may have registered its own meanwhile. Any later registration voids the mark."""
        self._checked_since = self._checked_since or sql.last_registered_at(db)
        if _outdated(db, self._unchecked[-1]):
            self._unchecked.clear()
            return
        if len(self._unchecked) == 1:
            sql.mark(db, self._digest or "", self._checked_since)
        self._unchecked.pop()


def register_apart(database: Database, page: Contents) -> None:
    """An error may be one schedule's alone, so the others then get a transaction each."""
    try:
        database.transact(partial(register, page=page))
    except DatabaseUnavailable:
        raise
    except Exception:
        for schedule, content in page.items():
            with suppress(Exception):
                database.transact(partial(register, page={schedule: content}))
        raise


def register(db: Session, page: Contents) -> None:
    if outdated := _outdated(db, page):
        now = utc_now(db)
        for schedule, has_rows in outdated.items():
            family = lock(db, schedule, page[schedule]) if has_rows else Family((), page[schedule].aliases)
            _write(db, schedule, page[schedule], family, now)


def lock(db: Session, schedule: Schedule, content: Content, *, waits: bool = True) -> Family:
    entries = sql.entries(db, [schedule.name, *content.aliases], lock=True, waits=waits)
    return Family.of(schedule.name, content.aliases, entries)


def _outdated(db: Session, page: Contents) -> dict[Schedule, bool]:
    """Those whose latest row is not this one, each with whether it may have any rows."""
    names = {each: {fold(name) for name in (each.name, *page[each].aliases)} for each in page}
    entries = sql.entries(db, [name for each in page for name in (each.name, *page[each].aliases)])
    places = defaultdict(list)
    for place, entry in enumerate(entries):
        places[fold(entry.name)].append(place)
    # The server takes more names for equal than `fold` does, and only it can tell whose such a row is.
    has_strangers = not places.keys() <= set().union(*names.values())
    outdated = {}
    for schedule, content in page.items():
        own = [
            entries[place] for place in sorted(place for name in names[schedule] for place in places[name])
        ]
        if not _is_registered(schedule, content, own):
            outdated[schedule] = bool(own) or has_strangers
    return outdated


def _is_registered(schedule: Schedule, content: Content, entries: Sequence[Entry]) -> bool:
    family = Family.of(schedule.name, content.aliases, entries)
    latest = next(iter(family.entries), None)
    return (
        latest is not None
        and not latest.is_overtaken
        and (latest.version, latest.content) == (schedule.version, _text(content, family))
        and all(entry.paused == latest.paused for entry in family.entries)
    )


def _write(db: Session, schedule: Schedule, content: Content, family: Family, now: datetime) -> None:
    """A new version takes over the pause and the last job of its schedule, and a time that is overdue."""
    latest, paused = next(iter(family.entries), None), family.paused
    if latest:
        with suppress(NewerRelease):
            _warn_of_change(schedule, Content.of(latest).job, content.job)
        # The release of another name may have resumed only its own rows.
        paused = paused if fold(latest.name) == fold(schedule.name) else latest.paused
        if any(entry.paused != paused for entry in family.entries):
            sql.set_paused(db, family.entries, paused)
    if alike := family.with_times_of(schedule):
        first = max(entry.next_at for entry in alike)
    else:
        first = schedule.next_after(min(now, latest.next_at - _MOMENT) if latest else now)
    text = _text(content, family)
    entry = Entry(schedule.name, schedule.version, text, first, paused, family.last_at, family.last_job)
    sql.overtake(db, family.names - {schedule.name})
    sql.register(db, entry, content.job.queue)


def _text(content: Content, family: Family) -> str:
    return msgspec.json.encode(replace(content, aliases=family.aliases)).decode()


def _warn_of_change(schedule: Schedule, was: NewJob, job: NewJob) -> None:
    is_same_job = was.handler == job.handler or fold(was.handler) in map(fold, schedule.job_names())
    if not is_same_job or was.queue != job.queue:
        log.warning(
            "the schedule %s was %s in %s, and is now %s in %s; if two apps have it, give one another name=",
            *(schedule.name, was.handler, was.queue, job.handler, job.queue),
        )


class RowRestorer(Service):
    """Registers again a schedule whose row someone has deleted. It looks at one page each time."""

    interval = 5

    def __init__(self, database: Database, contents: Contents) -> None:
        self._database = database
        self._pages = deque(pages(contents))
        self._has_waited = False

    def step(self) -> None:
        if self._pages and self._has_waited:
            self._pages.rotate()
            page = self._pages[0]
            stored = self._database.run(lambda db: sql.dueness(db, [each.name for each in page]))
            if missing := {each: page[each] for each in page if each.version not in stored}:
                register_apart(self._database, missing)
        self._has_waited = True  # at the start it is the registrar's turn
