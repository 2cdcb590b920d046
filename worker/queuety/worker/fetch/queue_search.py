"""Finding the jobs of one queue that may start. There are three ways, each dearer than the last.

1. While the rows at the front keep being admitted, lock the next ones outright.
2. Otherwise read a window of rows with no lock, and lock those that may start.
3. If the window has too few of those, go from lane to lane, which reads no blocked backlog.

Jobs of a lower priority or a later queue wait until the third way has seen every lane.
Where the window shows a `fair` job, the lanes of its priority take turns first: see round_robin.py.
"""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby, islice

from queuety.db.session import Session
from queuety.jobs.sql import claims, lanes
from queuety.jobs.sql.lanes import Head, LanePart
from queuety.limits.admission import Admission
from queuety.models import Priority, Reason
from queuety.worker.fetch.claimer import SPARE_ROWS, Claimer
from queuety.worker.fetch.lane_scanner import LaneScanner
from queuety.worker.fetch.round_robin import PendingHandlers, RoundRobin
from queuety.worker.fetch.scan_position import ScanPosition

# A worker that has work goes by what it last found among the blocked lanes for this long.
_TRUST_SECONDS = 0.1


class FirstRows(Enum):
    """What a worker last found at the front of a queue."""

    MIXED = auto()
    OPEN = auto()
    AT_LIMIT = auto()  # one group or budget lets a job in for each that ends, and nothing else can start


@dataclass(slots=True)
class QueueMemory:
    """What a worker keeps of one queue from fetch to fetch."""

    name: str
    lanes: LaneScanner = field(default_factory=LaneScanner)
    handlers: PendingHandlers = field(default_factory=PendingHandlers)
    first_rows: FirstRows = FirstRows.MIXED
    first_rows_read_at: float = 0
    lapped_in_vain_at: float = 0


class QueueSearch:
    """For one queue, in one transaction."""

    def __init__(
        self,
        db: Session,
        queue: QueueMemory,
        scan_position: ScanPosition,
        admission: Admission,
        claimer: Claimer,
        *,
        is_last: bool,
    ) -> None:
        self.exhausted = False  # it has claimed the last ready row
        self.unfinished_for: float | None = None  # when to look again, if it has not seen every lane
        self.holds_back = False  # it may yet find a job, so later queues must wait
        self._is_last = is_last
        self._db = db
        self._queue = queue
        self._scan_position = scan_position
        self._admission = admission
        self._claimer = claimer
        self._earlier = len(claimer.work)

    @property
    def claimed(self) -> int:
        return sum(len(work.claims) for work in self._claimer.work[self._earlier :])

    def run(self) -> None:
        if self._queue.first_rows is FirstRows.MIXED or self._claimer.isolating or not self._claim_next():
            self._claim_by_window()
        self._scan_position.note_claimed(self.claimed)
        if self._scan_position.skips_rows and self.unfinished_for is None:
            self.unfinished_for = self._scan_position.seconds_left

    def _claim_next(self) -> bool:
        """Returns whether that is enough."""
        queue, claimer, at_limit = self._queue, self._claimer, self._queue.first_rows is FirstRows.AT_LIMIT
        if count := min(claimer.wanted, claimer.free.freed) if at_limit else claimer.wanted:
            if self._scan_position.has_run_out:
                self._read_window(1)  # with no lock, which passes dead rows far more quickly
            rows = self._scan_position.read(
                self._db,
                count,
                lambda start: claims.lock_next(self._db, queue.name, count, start),
                lambda r: r.head,
            )
            admitted = claimer.claim_locked(rows)
            if not (rows and admitted):
                queue.first_rows = FirstRows.MIXED
            if not admitted:
                return claimer.done
            self.exhausted = len(rows) < count
        if claimer.done or not at_limit:
            return True
        if trusted := time.monotonic() < queue.first_rows_read_at + _TRUST_SECONDS:
            self.unfinished_for = _TRUST_SECONDS
        return trusted

    def _claim_by_window(self) -> None:
        queue, claimer, before = self._queue, self._claimer, self.claimed
        size = claimer.wanted + SPARE_ROWS
        window = self._read_window(size)
        short = len(window) < size  # then nothing else is ready
        if fair := any(map(self._admission.takes_turns, {h.handler: h for h in window}.values())):
            self._claim_fairly(window)
        else:
            claimer.claim(window, len(window) if short else None, self._scan_position.start)
        from_front = self.claimed
        self.exhausted = short and from_front - before >= len(window)
        if not (short or claimer.done or claimer.isolating):
            self._claim_by_lanes(window[-1].priority)

        singly = from_front > 0 and len(claimer.work[-1].claims) == 1
        if fair:
            queue.first_rows = FirstRows.MIXED
        elif singly and not self._admission.has_passed_over:
            queue.first_rows = FirstRows.OPEN
        elif (
            (singly or queue.first_rows is FirstRows.AT_LIMIT)
            and not self.holds_back
            and self.claimed == from_front
            and self._at_limit(window)
        ):
            queue.first_rows, queue.first_rows_read_at = FirstRows.AT_LIMIT, time.monotonic()
        else:
            queue.first_rows = FirstRows.MIXED

    def _claim_fairly(self, window: list[Head]) -> None:
        """Other jobs that are older than every fair one still go first."""
        db, claimer, start = self._db, self._claimer, self._scan_position.start
        for priority, alike in groupby(window, lambda head: head.priority):
            heads = list(alike)
            older = next((n for n, head in enumerate(heads) if self._admission.takes_turns(head)), len(heads))
            claimer.claim(heads[:older], start=start)
            if heads[older:] and not claimer.done:
                handlers = self._queue.handlers.of(db, self._queue.name, priority)
                round_robin = RoundRobin(db, heads[older], start, self._admission, claimer)
                round_robin.run([*handlers, *(head.handler for head in heads)])
                # It reads only so many lanes, and no slot stays empty for fairness.
                claimed = {claim.id for work in claimer.work for claim in work.claims}
                claimer.claim([head for head in heads[older:] if head.id not in claimed], start=start)

    def _at_limit(self, window: list[Head]) -> bool:
        """Whether one group or budget, and nothing else, holds these rows back."""
        admission = self._admission
        if admission.met_expired:
            return False
        limited = admission.has_passed_over and admission.refusals <= {Reason.CONCURRENCY, Reason.BUDGET}
        return limited and len({(head.handler, head.limits.group) for head in window}) == 1

    def _claim_by_lanes(self, highest: int) -> None:
        queue, claimer, before, now = self._queue, self._claimer, self.claimed, time.monotonic()
        if (claimer.work or self._admission.busy_gates) and now < queue.lapped_in_vain_at + _TRUST_SECONDS:
            self.unfinished_for = _TRUST_SECONDS
            return
        # Few queues have the lowest, and each priority above another must be ruled out by a full scan.
        has_lowest = highest < Priority.LOW or lanes.newest(self._db, queue.name, Priority.BACKGROUND, 1)
        priorities = range(highest, (Priority.BACKGROUND if has_lowest else Priority.LOW) - 1, -1)
        for priority in priorities:
            for page in queue.lanes.pages(self._db, queue.name, priority, claimer.wanted, self._is_closed):
                self._claim_from(page)
                if claimer.done:
                    if claimer.last and any(part.head.id == claimer.last.id for part in page[:-1]):
                        queue.lanes.go_on_after(claimer.last)
                    return
            if (priority > priorities[-1] or not self._is_last) and not self._rule_out(priority):
                return
        if not all(map(queue.lanes.has_lapped, priorities)):
            self.unfinished_for = 0
        elif self.claimed == before:
            queue.lapped_in_vain_at = now

    def _rule_out(self, priority: int) -> bool:
        """Claim from the lanes that the round has not come to. Returns whether later jobs may go next."""
        scanner = self._queue.lanes
        if scanner.is_blocked(priority):
            return True
        for page in scanner.full_scan(self._db, self._queue.name, priority):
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
            claimer.claim(lanes.fronts(self._db, dict(islice(counts, most)), claimer.among))

    def _is_closed(self, handler: str) -> bool:
        return self._admission.open_type(self._queue.name, handler, None) is None

    def _read_window(self, size: int) -> list[Head]:
        return self._scan_position.read(
            self._db,
            size,
            lambda start: lanes.first(self._db, self._queue.name, size, start),
            lambda head: head,
        )
