"""Readings of the backlog, by lane, at a cost that does not grow with it."""

import time
from collections.abc import Iterator, Sequence

from queuety.models import Closures, Priority, Profile, fold
from queuety.policy.scaling import Backlog, Lane, Running
from queuety.storage import dependants, gates, history, lane_counts, lanes, published, schedules
from queuety.storage.lanes import Position
from queuety.storage.session import PRECISELY_NOW, Session, later
from queuety.storage.statuses import PROCESSING

# Counts stop here, in each queue. Up to _EXACT ready rows are read one by one; past that the lanes are
# walked a page at a time, and those that fill a page share what is left of the cap.
CAP = 10_000
_EXACT = 500
_PAGE_ROWS = 200
_MOST_PAGES = 50
_NEWEST = 32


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
    ) -> None:
        self._served = tuple(served)
        self._php_workers = php_workers
        self._profile_window = profile_window
        self._profile_ttl = profile_ttl
        self._stale_timeout = stale_timeout
        self._profiles: dict[str, tuple[float, Profile]] = {}
        self._cursors: dict[tuple[str, int], Lane | None] = {}
        self._dependants_below: int | None = None

    def read(self, db: Session) -> Backlog:
        ready = tuple(lane for queue in self._served for lane in self._lanes(db, queue))
        claimed = running(db, self._stale_timeout)
        overdue, below = dependants.overdue(db, self._dependants_below)
        if not overdue:
            self._dependants_below = below
        served = set(map(fold, self._served))
        closures = gates.closures(db) if ready else Closures()
        return Backlog(
            queues=self._served,
            lanes=ready,
            running=claimed,
            paused=closures.paused_queues,
            closures=closures,
            paces=gates.paces(db) if ready else {},
            profiles=self._profiles_of(db, {fold(lane.handler) for lane in ready}),
            chores_due=bool(overdue)
            or self._recovers(db, [job for job in claimed if job.abandoned and fold(job.queue) in served]),
            schedules_due=schedules.due_in(db, self._served),
        )

    def _recovers(self, db: Session, abandoned: list[Running]) -> bool:
        """A Python worker leaves PHP's jobs to PHP. Until one publishes its handlers, any may be its own."""
        if not abandoned or self._php_workers or any(job.worker for job in abandoned):
            return bool(abandoned)
        known = published.handlers(db)
        return not known or any(fold(job.handler) in known for job in abandoned)

    def _lanes(self, db: Session, queue: str) -> list[Lane]:
        front = lane_counts.front(db, queue, _EXACT, php_workers=self._php_workers)
        found = {_key(priority, lane): lane for priority, lane in front.lanes}
        if sum(lane.ready for _, lane in front.lanes) < _EXACT:
            return list(found.values())
        walked: dict[_Key, Lane] = {}
        cut: list[_Key] = []
        unseen: dict[_Key, Lane] = {}
        # The front holds all the ready rows of each priority above its last.
        for priority in range(min(front.starts), min(Priority) - 1, -1):
            for lane, whole in self._walk(db, queue, priority, front.starts.get(priority)):
                walked[key := _key(priority, lane)] = lane
                if not whole:
                    cut.append(key)
            if self._cursors[queue, priority]:
                for head in lanes.newest(db, queue, priority, _NEWEST):
                    lane = Lane(queue, head.handler, 1, 0, True, head.limits, head.checked)
                    unseen[_key(priority, lane)] = lane
        share = max(CAP // max(len(cut), 1), _PAGE_ROWS)
        for key in cut:
            start = front.starts.get(priority := key[0])
            walked[key] = lane_counts.recounted(db, walked[key], priority, start=start, cap=share)
        return list((unseen | found | walked).values())

    def _walk(
        self, db: Session, queue: str, priority: int, start: Position | None
    ) -> Iterator[tuple[Lane, bool]]:
        """Each lane with ready rows, and whether the page held all of them."""
        cursor = self._cursors.get((queue, priority))
        for _ in range(_MOST_PAGES):
            page = lane_counts.page(db, queue, priority, start=start, after=cursor, count=_PAGE_ROWS)
            full = sum(stretch.rows for stretch in page) == _PAGE_ROWS
            for stretch in page:
                if ready := stretch.lane.ready:
                    yield stretch.lane, not (full and stretch is page[-1] and ready == stretch.rows)
            cursor = page[-1].lane if full else None
            if cursor is None:
                break
        self._cursors[queue, priority] = cursor

    def _profiles_of(self, db: Session, handlers: set[str]) -> dict[str, Profile]:
        now = time.monotonic()
        self._profiles = {name: kept for name, kept in self._profiles.items() if kept[0] > now}
        fresh = history.profiles(db, handlers - self._profiles.keys(), self._profile_window)
        self._profiles |= {name: (now + self._profile_ttl, profile) for name, profile in fresh.items()}
        return {name: profile for name, (_, profile) in self._profiles.items()}


_Key = tuple[int, str, str]


def _key(priority: int, lane: Lane) -> _Key:
    return priority, fold(lane.handler), fold(lane.limits.group or "")


def running(db: Session, stale_timeout: float) -> tuple[Running, ...]:
    rows = db.rows(
        "SELECT queue, handler, concurrency_group, owner, COUNT(*), COUNT(DISTINCT claim), SUM(cost_units),"
        " abandoned FROM (SELECT queue, handler, concurrency_group, cost_units,"
        "  IF(claim_attempt = attempts, claimed_by, NULL) AS owner,"
        "  IF(claim_attempt = attempts, claim_token, id) AS claim,"
        f"  IF(claim_attempt = attempts, COALESCE(w.lease_until <= {PRECISELY_NOW}, 1),"
        f"   {lanes.NOT_PHPS_OWN} AND COALESCE(reserved_at < {later(-stale_timeout)}, 1)) AS abandoned"
        f" FROM {db.tables.jobs} j FORCE INDEX (idx_status_completed)"
        f" LEFT JOIN {db.tables.workers} w ON w.name = j.claimed_by WHERE status = {PROCESSING}"
        ") claimed GROUP BY queue, handler, concurrency_group, owner, abandoned"
    )
    return tuple(
        Running(queue, handler, group, owner, jobs, children, int(cost), bool(abandoned))
        for queue, handler, group, owner, jobs, children, cost, abandoned in rows
    )
