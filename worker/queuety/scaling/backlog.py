"""Readings of the backlog, by lane, at a cost that does not grow with it."""

import time
from collections.abc import Iterator, Mapping, Sequence

from queuety.db.server_errors import Denied
from queuety.db.session import Session
from queuety.features.batches.sql import batches
from queuety.features.dependencies import sql as dependants
from queuety.features.ordering import sql as order_keys
from queuety.features.schedules import sql as schedules
from queuety.features.schedules.stored import sql as stored_schedules
from queuety.jobs.sql import logs, outbox
from queuety.jobs.sql.lanes import Position
from queuety.limits.group_state import GroupStates
from queuety.limits.sql import gates, group_states
from queuety.models import Closures, Priority, Profile, distinct, fold
from queuety.scaling.rule import Backlog, DueSchedule, Lane, Running
from queuety.scaling.sql import catalogs, counts, lane_counts
from queuety.scaling.sql.counts import COUNTED, running
from queuety.scaling.sql.lane_counts import LaneCount, LaneCounter

# Up to so many ready rows are read one by one. Past that the lanes are walked a page at a time, and those
# that fill a page share what is left of COUNTED.
_EXACT = 500
_PAGE_ROWS = 200
_MOST_PAGES = 50
# A brief reading has so many for all queues. Each walk may take half of what is left, and always a few.
_BRIEF_PAGES, _LEAST_PAGES = 40, 3
_NEWEST = 32
_MOST_UPCOMING = 2000

_Key = tuple[int, str, str]  # of a lane in one queue


class BacklogReader:
    """Reads some queues again and again. It keeps profiles, and its place among too many lanes."""

    def __init__(
        self,
        served: Sequence[str],
        *,
        php_workers: bool = False,
        profile_window: float = 3600,
        profile_ttl: float = 30,
        stale_timeout: float = 600,
        brief: bool = False,
    ) -> None:
        self._brief = brief
        self._pages_left = _BRIEF_PAGES
        self._served = distinct(served)
        self._php_workers = php_workers
        self._profile_window = profile_window
        self._profile_ttl = profile_ttl
        self._stale_timeout = stale_timeout
        self._profiles: dict[str, tuple[float, Profile]] = {}
        self._cursors: dict[tuple[str, int], Lane | None] = {}
        self._sifted_to: dict[tuple[str, _Key], Position] = {}  # in lanes that begin with many expired rows
        self._dependants_below: int | None = None
        self._batches_after = 0
        self._marked_after = 0
        self._keys_after: int | None = None

    def read(self, db: Session, lead: float = 0) -> Backlog:
        """`lead` is how many seconds it looks ahead, for delayed jobs and schedules."""
        present = counts.present(db, self._served, lead)
        ready = self._ready(counter := LaneCounter(db))
        in_order = self._next_in_order(db) if present.order_keys else []
        served = set(map(fold, self._served))
        ready += tuple(lane for lane in in_order or () if lane.ready and fold(lane.queue) in served)
        ahead = self._served if lead and present.upcoming else ()
        upcoming = [each for queue in ahead for each in counter.upcoming(queue, lead, _MOST_UPCOMING)]
        every_lane = (*ready, *(lane for lane, _ in upcoming))
        claimed = running(db, self._stale_timeout)
        handlers = {fold(lane.handler) for lane in every_lane}
        handlers.update(fold(job.handler) for job in claimed if upcoming and fold(job.queue) in served)
        overdue, below = dependants.overdue(db, self._dependants_below) if present.dependants else ({}, None)
        if not overdue:
            self._dependants_below = below
        closures = gates.closures(db) if every_lane else Closures()
        return Backlog(
            queues=self._served,
            lanes=ready,
            running=claimed,
            paused=closures.paused_queues,
            closures=closures,
            group_states=_group_states(db, every_lane),
            paces=gates.paces(db) if every_lane else {},
            profiles=self._profiles_of(db, handlers),
            chores_due=bool(overdue)
            or in_order is None
            or (present.batches and self._has_stalled_batch(db))
            or (present.outbox and self._has_outbox_entry(db))
            or self._recovers(db, [job for job in claimed if job.abandoned and fold(job.queue) in served]),
            schedules_due=schedules.due_in(db, self._served, lead) if present.schedules else frozenset(),
            stored_due=_stored_due(db, lead) if present.stored_schedules else (),
            upcoming=tuple(lane for lane, _ in upcoming),
            upcoming_seconds=max((seconds for _, seconds in upcoming), default=0),
        )

    def _recovers(self, db: Session, abandoned: list[Running]) -> bool:
        """A Python worker leaves PHP's jobs to PHP. Until one publishes its handlers, any may be its own."""
        if not abandoned or self._php_workers or any(job.worker for job in abandoned):
            return bool(abandoned)
        known = catalogs.handlers(db)
        return not known or any(fold(job.handler) in known for job in abandoned)

    def _has_stalled_batch(self, db: Session) -> bool:
        try:
            stalled, following = batches.stalled(db, self._batches_after)
        except Denied:  # the operator scales without this grant
            return False
        if set(map(fold, self._served)).isdisjoint(map(fold, stalled.values())):
            self._batches_after = following
            return False
        return True

    def _has_outbox_entry(self, db: Session) -> bool:
        try:
            return outbox.needs_worker(db, self._served)
        except Denied:  # the operator scales without this grant
            return False

    def _next_in_order(self, db: Session) -> list[Lane] | None:
        """It stays on a page of keys until none of them waits for a worker."""
        try:
            marked = order_keys.marked(db, self._marked_after)
            stalled, following = order_keys.stalled(db, self._keys_after, or_expired=True)
        except Denied:  # the operator scales without this grant
            return []
        keys = {*marked.values(), *stalled}
        found = lane_counts.if_ready(db, order_keys.next_jobs(db, keys)) if keys else []
        served = set(map(fold, self._served))
        if found is not None and not any(lane.ready and fold(lane.queue) in served for lane in found):
            self._marked_after = max(marked) if len(marked) == order_keys.PAGE else 0
            self._keys_after = following
        return found

    def _ready(self, counter: LaneCounter) -> tuple[Lane, ...]:
        sifted_to, self._sifted_to, self._pages_left = self._sifted_to, {}, _BRIEF_PAGES
        return tuple(
            lane for queue in self._served for lane in self._lanes(counter, queue, sifted_to) if lane.ready
        )

    def _lanes(
        self, counter: LaneCounter, queue: str, sifted_to: Mapping[tuple[str, _Key], Position]
    ) -> list[Lane]:
        front = counter.front(queue, _EXACT, php_workers=self._php_workers)
        found = {_key(priority, lane): lane for priority, lane in front.lanes}
        if front.rows < _EXACT:
            return list(found.values())
        walked: dict[_Key, Lane] = {}
        cut: dict[_Key, bool] = {}  # whether it has expired rows
        unseen: dict[_Key, Lane] = {}
        # The front holds all the ready rows of each priority above its last.
        for priority in range(min(front.starts), min(Priority) - 1, -1):
            for part, whole in self._walk(counter, queue, priority, front.starts.get(priority)):
                walked[key := _key(priority, part.lane)] = part.lane
                if not whole:
                    cut[key] = part.lane.ready < part.due
            if self._cursors[queue, priority] or any(cut.values()):
                unseen |= {_key(priority, lane): lane for lane in counter.newest(queue, priority, _NEWEST)}
        share = max(COUNTED // max(len(cut), 1), _PAGE_ROWS)
        for key, has_expired_rows in cut.items():
            start = front.starts.get(priority := key[0])
            if not has_expired_rows:
                walked[key] = counter.recounted(walked[key], priority, start=start, cap=share)
                continue
            # Each reading goes further past the expired rows, and stays where it has found others.
            start = sifted_to.get((queue, key), start)
            walked[key], last = counter.sifted(walked[key], priority, start=start, cap=share)
            if onwards := start if walked[key].ready else last:
                self._sifted_to[queue, key] = onwards
        counted = {key: lane for key, lane in (found | walked).items() if lane.ready}
        return list((unseen | counted).values())

    def _walk(
        self, counter: LaneCounter, queue: str, priority: int, start: Position | None
    ) -> Iterator[tuple[LaneCount, bool]]:
        """Each lane with rows that are due, and whether the page held all of them."""
        cursor = self._cursors.get((queue, priority))
        for _ in range(max(self._pages_left // 2, _LEAST_PAGES) if self._brief else _MOST_PAGES):
            self._pages_left -= 1
            page = counter.page(queue, priority, start=start, after=cursor, count=_PAGE_ROWS)
            full = sum(part.rows for part in page) == _PAGE_ROWS
            for part in page:
                if part.due:
                    yield part, not (full and part is page[-1] and part.due == part.rows)
            cursor = page[-1].lane if full else None
            if cursor is None:
                break
        self._cursors[queue, priority] = cursor

    def _profiles_of(self, db: Session, handlers: set[str]) -> dict[str, Profile]:
        now = time.monotonic()
        self._profiles = {name: kept for name, kept in self._profiles.items() if kept[0] > now}
        fresh = logs.profiles(db, handlers - self._profiles.keys(), self._profile_window)
        self._profiles |= {name: (now + self._profile_ttl, profile) for name, profile in fresh.items()}
        return {name: profile for name, (_, profile) in self._profiles.items()}


def _group_states(db: Session, lanes: Sequence[Lane]) -> GroupStates:
    """Another program's row may leave its group to the job's definition, which is not known here."""
    groups = {lane.limits.group for lane in lanes if lane.limits.group}
    may_have_others = any(not (lane.limits.group or lane.checked) for lane in lanes)
    try:
        return group_states.read(db, groups, or_any=may_have_others)
    except Denied:  # the operator scales without this grant
        return GroupStates()


def _stored_due(db: Session, lead: float) -> tuple[DueSchedule, ...]:
    try:
        found = stored_schedules.due(db, lead)
    except Denied:  # the operator scales without this grant
        return ()
    return tuple({DueSchedule(each.handler, each.queue, bool(each.is_overdue)) for each in found})


def _key(priority: int, lane: Lane) -> _Key:
    return priority, fold(lane.handler), fold(lane.limits.group or "")
