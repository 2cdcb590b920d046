"""Finding the jobs of one queue that may start. There are three ways, each dearer than the last.

1. While the rows at the front keep being admitted, lock the next ones outright.
2. Otherwise read a window of rows with no lock, and lock those that may start.
3. If the window has too few of those, go from lane to lane, which reads no blocked backlog.

Jobs of a lower priority or a later queue wait until the third way has seen every lane.
Where the window shows a `fair` job, the lanes of its priority take turns first: see round_robin.py.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, islice

from queuety.db.session import DeferredRows, Session
from queuety.jobs.sql import claims, lanes
from queuety.jobs.sql.claims import Candidate
from queuety.jobs.sql.lanes import Head, LanePart
from queuety.limits.admission import Admission
from queuety.models import Priority
from queuety.pool.shared_state.pool import QueueState
from queuety.worker.fetch.claimer import SPARE_ROWS, Claimer
from queuety.worker.fetch.lane_scanner import LaneScanner
from queuety.worker.fetch.round_robin import PendingHandlers, RoundRobin
from queuety.worker.fetch.scan_position import ScanPosition


@dataclass(slots=True, eq=False)
class QueueMemory:
    """What a worker keeps of one queue from fetch to fetch."""

    name: str
    state: QueueState
    is_last: bool
    lanes: LaneScanner = field(default_factory=LaneScanner)
    handlers: PendingHandlers = field(default_factory=PendingHandlers)
    is_open: bool = False  # the last search claimed jobs, and passed over none


class QueueSearch:
    """For one queue, in one transaction. Its first read shares the round trip of the next statement."""

    def __init__(self, db: Session, queue: QueueMemory, admission: Admission, claimer: Claimer) -> None:
        self.queue = queue
        self.exhausted = False  # it has claimed the last ready row
        self.unfinished_for: float | None = None  # when to look again, if it has not seen every lane
        self.holds_back = False  # it may yet find a job, so later queues must wait
        self._db = db
        self._position = ScanPosition(queue.state)
        self._admission = admission
        self._claimer = claimer
        self._count = 0  # of the rows that the last read has asked for
        self._locked = self._window = None
        if queue.is_open and not claimer.isolating:
            self._locked = self._lock_next()
        else:
            self._window = self._read_window()
        queue.is_open = False  # in case it is not run

    def run(self) -> None:
        if not (self._locked and self._claim_locked(*self._locked())):
            self._claim_by_window(self._window or self._read_window())
        if self._position.skips_rows and self.unfinished_for is None:
            self.unfinished_for = self._position.seconds_left

    def _claim_locked(self, rows: list[Candidate], seconds: float) -> bool:
        """Returns whether that is enough."""
        claimer, before = self._claimer, len(self._claimer.work)
        self._position.note(self._db, heads := [row.head for row in rows], seconds)
        if self._has_fair(heads):
            return False
        if is_short := len(rows) < self._count:
            claimer.leave_shares(len(rows))
        if rows and not claimer.claim_locked(rows, heads):
            return False
        self.exhausted = is_short and len(claimer.work) - before == len(rows)
        self.queue.is_open = bool(rows)
        return True

    def _lock_next(self) -> Callable[[], tuple[list[Candidate], float]]:
        claimer, start = self._claimer, self._position.start
        self._count = claimer.wanted
        return claims.lock_next(
            self._db, self.queue.name, self._count, start, prefetching=claimer.prefetching
        )

    def _read_window(self) -> DeferredRows:
        self._count = self._claimer.slots + SPARE_ROWS
        return lanes.first(self._db, self.queue.name, self._count, self._position.start)

    def _claim_by_window(self, read: DeferredRows) -> None:
        claimer, before = self._claimer, len(self._claimer.work)
        window = lanes.heads(self.queue.name, read.get())
        self._position.note(self._db, window, read.seconds)
        if is_short := len(window) < self._count:  # then nothing else is ready
            claimer.leave_shares(len(window))
        if is_fair := self._has_fair(window):
            self._claim_fairly(window)
        else:
            claimer.claim(window)
        self.exhausted = is_short and len(claimer.work) - before >= len(window)
        is_plain = not (is_short or is_fair or claimer.isolating or self._admission.has_passed_over)
        if is_plain and not claimer.slots:
            claimer.end_prefetch()  # the next fetch locks those rows outright
        # Otherwise other workers were claiming the window's rows, and the next ones lie behind them.
        goes_on = is_plain and not (claimer.done or self._admission.met_group_or_budget)
        if goes_on and self._claim_locked(*self._lock_next()()):
            return
        if not (is_short or claimer.done or claimer.isolating):
            self._claim_by_lanes(window[-1].priority)
        self.queue.is_open = len(claimer.work) > before and not (is_fair or self._admission.has_passed_over)

    def _has_fair(self, heads: list[Head]) -> bool:
        return any(map(self._admission.takes_turns, {head.handler: head for head in heads}.values()))

    def _claim_fairly(self, window: list[Head]) -> None:
        """Other jobs that are older than every fair one still go first."""
        db, claimer = self._db, self._claimer
        for priority, alike in groupby(window, lambda head: head.priority):
            heads = list(alike)
            older = next((n for n, head in enumerate(heads) if self._admission.takes_turns(head)), len(heads))
            claimer.claim(heads[:older])
            if heads[older:] and not claimer.done:
                handlers = self.queue.handlers.of(db, self.queue.name, priority)
                round_robin = RoundRobin(db, heads[older], self._admission, claimer)
                round_robin.run([*handlers, *(head.handler for head in heads)])
                # It reads only so many lanes, and no slot stays empty for fairness.
                claimed = {work.claim.id for work in claimer.work}
                claimer.claim([head for head in heads[older:] if head.id not in claimed])

    def _claim_by_lanes(self, highest: int) -> None:
        queue, claimer = self.queue, self._claimer
        # Few queues have the lowest, and each priority above another must be ruled out by a full scan.
        has_lowest = highest < Priority.LOW or lanes.newest(self._db, queue.name, Priority.BACKGROUND, 1)
        priorities = range(highest, (Priority.BACKGROUND if has_lowest else Priority.LOW) - 1, -1)
        for priority in priorities:
            for page in queue.lanes.pages(self._db, queue.name, priority, claimer.slots, self._admission):
                earlier = claimer.last
                self._claim_from(page)
                if claimer.done:
                    queue.lanes.stop(None if claimer.last is earlier else claimer.last)
                    return
            if (priority > priorities[-1] or not queue.is_last) and not self._rule_out(priority):
                return
        if not all(map(queue.lanes.has_lapped, priorities)):
            self.unfinished_for = 0

    def _rule_out(self, priority: int) -> bool:
        """Claim from the lanes that the round has not come to. Returns whether later jobs may go next."""
        scanner = self.queue.lanes
        if scanner.is_blocked(priority):
            return True
        for page in scanner.full_scan(self._db, self.queue.name, priority, self._admission):
            self._claim_from(page)
            if self._claimer.done:
                return False
        if not scanner.is_blocked(priority):
            self.holds_back, self.unfinished_for = True, 0
        return not self.holds_back

    def _claim_from(self, page: list[LanePart]) -> None:
        """First one job from each lane, and then more from those that have more."""
        claimer = self._claimer
        claimer.claim([part.head for part in page])
        if not claimer.done:
            most = claimer.wanted + SPARE_ROWS
            rooms = ((each.head, self._admission.room(each.head)) for each in page if each.ready > 1)
            counts = ((head, int(min(room, most))) for head, room in rooms if room > 0)
            claimer.claim_fronts(dict(islice(counts, most)))
