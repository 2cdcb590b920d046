"""Schedules as people are shown them, whether they are in code or stored, and those that need a person."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from queuety.db.session import Session, utc_now
from queuety.errors import NewerRelease
from queuety.features.schedules import in_code, sql
from queuety.features.schedules.family import Content, Family, families
from queuety.features.schedules.stored import Stored
from queuety.features.schedules.stored import sql as stored_sql
from queuety.features.schedules.stored.sql import OVERDUE_SECONDS
from queuety.jobs import payloads
from queuety.jobs.payloads import packing
from queuety.jobs.registry import Registry
from queuety.models import collate, fold
from queuety.scaling.sql.catalogs import current_catalogs
from queuety.wording import some_of

_MOST_PROBLEMS = 10


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A snapshot of a schedule. Times are in UTC.

    Attributes:
        name: The schedule's name.
        times: When it is due, in words.
        handler: The name of its job.
        queue: The queue that its job goes to.
        overlap: `allow` or `skip`.
        state: `active`, `paused` or `overdue`; `removed` for one that the code no longer has. A stored
            one is `unknown job` if no worker has its job, and `shadowed` if the code has taken its name.
        next_at: When it is next due, unless it will not run; or since when a `run` waits for a worker.
        last_at: When it last dispatched its job at a due time.
        last_job: The id of its latest job.
        is_stored: Whether it was set at run time, and is not in the code.
        payload: Its job's arguments, as plain JSON.
        cron: Its cron expression, or None.
        timezone: The time zone of that.
        every: Its interval in seconds, or None.
        is_paused: Whether it is paused, also where its state says something else.
        version: What tells it from another release's schedule of its name; None for a stored one.
    """

    name: str
    times: str
    handler: str
    queue: str
    overlap: str
    state: str
    next_at: datetime | None
    last_at: datetime | None
    last_job: int | None
    is_stored: bool = False
    payload: Any = None
    cron: str | None = None
    timezone: str = "UTC"
    every: float | None = None
    is_paused: bool = False
    version: str | None = None


class Listing:
    """For one reading, on a connection of ours."""

    def __init__(self, db: Session, registry: Registry) -> None:
        catalogs = current_catalogs(db)
        self._db = db
        self._registry = registry
        self._overdue_before = utc_now(db) - timedelta(seconds=OVERDUE_SECONDS)
        self._versions = in_code.versions(registry, catalogs)
        self._served = {fold(queue) for catalog in catalogs for queue in catalog.queues}
        self._handlers = {name for catalog in catalogs for name in catalog.handlers}

    def of_code(self, names: Collection[str]) -> list[ScheduleInfo]:
        """Under their latest names, which may be others."""
        if not names or not sql.entries(self._db, names):
            return []
        wanted = set(map(collate, names))
        found = families(sql.entries(self._db, [*names, *sql.names_with_aliases(self._db)]))
        return [
            info
            for family in found
            if not wanted.isdisjoint(map(collate, family.names))
            for info in self._of_family(family)
        ]

    def of_stored(self, entries: Sequence[stored_sql.Entry]) -> list[ScheduleInfo]:
        shadowed = in_code.defined_among(self._db, self._registry, [entry.name for entry in entries])
        return [self._of_entry(each, is_shadowed=collate(each.name) in shadowed) for each in entries]

    def problems(self) -> Iterator[str]:
        """A sentence for each of some, with the cure. One is for all that are overdue."""
        overdue = []
        for each in stored_sql.earliest(self._db):
            if self._is_unknown(each.handler):
                yield (
                    f"No worker knows the job {each.handler}, so its stored schedules do not run, such as"
                    f" {each.name}; register that name or an alias, or delete them"
                )
            elif each.is_overdue:
                overdue.append((each.name, each.handler))
        of_code = self.of_code(sql.overdue_names(self._db, OVERDUE_SECONDS))
        overdue += [(each.name, each.handler) for each in of_code if each.state == "overdue"]
        if overdue:
            names, handlers = (list(dict.fromkeys(column)) for column in zip(*overdue, strict=True))
            which = (
                f"Schedules such as {', '.join(names[:3])} are"
                if names[1:]
                else f"The schedule {names[0]} is"
            )
            yield f"{which} overdue; start a worker that can run {some_of(handlers)}"
        in_both = sql.names_also_stored(self._db)
        shadowed = in_code.defined_among(self._db, self._registry, in_both)
        for name in [name for name in in_both if collate(name) in shadowed][:_MOST_PROBLEMS]:
            yield f"The stored schedule {name} does not run, since the code defines that name; delete it"

    def _of_family(self, family: Family) -> Iterator[ScheduleInfo]:
        last, shown = (family.last_at, family.last_job), set()
        for entry in [each for each in family.entries if each.version in self._versions] or family.entries[
            :1
        ]:
            try:
                content = Content.of(entry)
            except NewerRelease:
                yield ScheduleInfo(entry.name, "?", "?", "?", "?", "newer release", None, *last)
                continue
            if content.recurrence in shown:  # under another of its names
                continue
            shown.add(content.recurrence)
            state = self._state(entry.next_at, is_paused=family.paused)
            if entry.version not in self._versions and fold(content.job.queue) in self._served:
                state = "removed"
            info = self._info(entry.name, content, content.job.queue, state, entry.next_at, last)
            yield replace(info, is_paused=family.paused, version=entry.version)

    def _of_entry(self, entry: stored_sql.Entry, *, is_shadowed: bool) -> ScheduleInfo:
        next_at, last = entry.asked_at or entry.next_at, (entry.last_at, entry.last_job)
        state = self._state(min(next_at, entry.next_at), is_paused=entry.paused)
        if not entry.paused and self._is_unknown(entry.handler):
            state = "unknown job"
        with suppress(NewerRelease):
            stored = Stored.decode(entry.name, entry.content)
            state = "shadowed" if is_shadowed else state
            info = self._info(entry.name, stored, entry.queue, state, next_at, last)
            if entry.is_only_a_run:
                return replace(info, times="once", cron=None, every=None)
            return replace(info, next_at=entry.asked_at or info.next_at, is_paused=entry.paused)
        return ScheduleInfo(
            entry.name, "?", entry.handler, entry.queue, "?", "newer release", None, *last, True
        )

    def _is_unknown(self, handler: str) -> bool:
        """With no worker, no pool and no app, nothing is known of any job."""
        if fold(handler) in self._handlers or self._registry.find(handler):
            return False
        return bool(self._handlers or self._registry.own)

    def _state(self, next_at: datetime, *, is_paused: bool) -> str:
        return "paused" if is_paused else "overdue" if next_at < self._overdue_before else "active"

    def _info(
        self,
        name: str,
        content: Content | Stored,
        queue: str,
        state: str,
        next_at: datetime,
        last: tuple[datetime | None, int | None],
    ) -> ScheduleInfo:
        job, times = content.job, content.recurrence
        payload = payloads.decode_value(
            packing.unpack(self._registry.keyring.shown(job.payload))[0], "payload"
        )
        return ScheduleInfo(
            *(name, str(times), job.handler, queue, content.overlap, state),
            *(next_at if state in ("active", "overdue") else None, *last),
            is_stored=isinstance(content, Stored),
            payload=payload,
            cron=times.cron,
            timezone=times.timezone,
            every=times.every,
        )
