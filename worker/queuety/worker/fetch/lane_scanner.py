"""Going round the lanes behind blocked rows, a few pages in each fetch, so that the open ones take turns."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Cursor, Head, LanePart
from queuety.limits.admission import Admission

PAGES = 12  # in one fetch

_LEAST_PAGE_ROWS = 32
_MOST_PAGE_ROWS = 2048
_PAGE_ROWS_A_JOB = 16
_PAGES_BEFORE_NEWEST = 2
_NEWEST = 32
_WALKS_TO_NEW_LANES = 8
_LEAST_HELD, _MOST_HELD = 32, 512
_TRUST_FACTOR = 9  # so full scans take a tenth of the time


@dataclass(frozen=True, slots=True)
class _FullScan:
    """One that is under way."""

    cursor: Cursor | None = None
    seconds: float = 0


def page_rows(wanted: int) -> int:
    return min(max(wanted * _PAGE_ROWS_A_JOB, _LEAST_PAGE_ROWS), _MOST_PAGE_ROWS)


class _PageReader:
    """After a lane that its group holds, it leaves out the next such lanes, and each time more of them."""

    def __init__(self, db: Session, queue: str, priority: int, admission: Admission) -> None:
        self._read = partial(lanes.page, db, queue, priority)
        self._admission = admission
        self._held = 0  # how many to ask for

    def read(self, cursor: Cursor | None, rows: int) -> list[LanePart]:
        if self._held and cursor and cursor.group and not cursor.whole_handler:
            cursor = replace(
                cursor, without=self._admission.held_after(cursor.handler, cursor.group, self._held)
            )
        page = self._read(cursor, rows)
        is_held = page and page[-1].is_cut and self._admission.is_held(page[-1].head)
        self._held = min(max(4 * self._held, _LEAST_HELD), _MOST_HELD) if is_held else 0
        return page


def _arrivals(
    db: Session, queue: str, priority: int, admission: Admission, *, new_lanes: bool
) -> list[LanePart]:
    """The first rows of the open lanes among the newest rows, and then those, in case the first have expired.

    With `new_lanes`, only of the lanes that have no older row.
    """
    newest = admission.screen(lanes.newest(db, queue, priority, _NEWEST))
    counts = Counter((head.handler, head.limits.group) for head in newest)
    lanes_of = {
        head: counts.pop(lane) for head in newest if (lane := (head.handler, head.limits.group)) in counts
    }
    fronts, ids = lanes.fronts(db, lanes_of), {head.id for head in newest}
    heads = [head for head in fronts if head.id in ids] if new_lanes else [*fronts, *newest]
    return [LanePart(head, 1, 1) for head in {head.id: head for head in heads}.values()]


class LaneScanner:
    """For one queue. Each priority has a round of its own."""

    def __init__(self) -> None:
        self._cursors: dict[int, Cursor | None] = {}
        # Since the last claim: the priorities read from their start, and those read from start to end.
        self._begun: set[int] = set()
        self._lapped: set[int] = set()
        self._full_scans: dict[int, _FullScan] = {}
        self._blocked_until: dict[int, float] = {}
        self._walks = 0
        self._page: list[LanePart] = []  # of the round, while the fetch claims from it

    def pages(
        self, db: Session, queue: str, priority: int, wanted: int, admission: Admission
    ) -> Iterator[list[LanePart]]:
        """The next lanes with ready rows. All lanes of a closed handler are passed in one step."""
        rows, reader = page_rows(wanted), _PageReader(db, queue, priority, admission)
        self._walks += 1
        for number in range(PAGES):
            # What has just arrived is the likeliest to be open, and should not wait for a whole lap.
            if number == _PAGES_BEFORE_NEWEST or (number == 0 and self._walks % _WALKS_TO_NEW_LANES == 0):
                self._page = []
                yield _arrivals(db, queue, priority, admission, new_lanes=number == 0)
            cursor = self._cursors.get(priority)
            if cursor is None:
                self._begun.add(priority)
            page = reader.read(cursor, rows)
            if page:
                last = page[-1].head
                self._go_on_after(last, whole_handler=not admission.open_type(queue, last.handler, None))
            self._page = [part for part in page if part.ready]
            yield self._page
            if sum(part.rows for part in page) < rows:
                self._cursors[priority] = None
                if priority in self._begun:
                    self._lapped.add(priority)
                    return

    def full_scan(
        self, db: Session, queue: str, priority: int, admission: Admission
    ) -> Iterator[list[LanePart]]:
        """All lanes in large pages, until `is_blocked`. If the caller stops early, it starts anew."""
        scan, began = self._full_scans.pop(priority, _FullScan()), time.monotonic()
        cursor, reader = scan.cursor, _PageReader(db, queue, priority, admission)
        for _ in range(PAGES):
            page = reader.read(cursor, _MOST_PAGE_ROWS)
            yield [part for part in page if part.ready]
            if sum(part.rows for part in page) < _MOST_PAGE_ROWS:
                now = time.monotonic()
                self._blocked_until[priority] = now + _TRUST_FACTOR * (scan.seconds + now - began)
                self._lapped.add(priority)
                return
            cursor = Cursor(page[-1].head.handler, page[-1].head.limits.group)
        self._full_scans[priority] = _FullScan(cursor, scan.seconds + time.monotonic() - began)

    def is_blocked(self, priority: int) -> bool:
        """Whether all of its lanes have been seen lately, so that later jobs may go first."""
        return priority in self._lapped or time.monotonic() < self._blocked_until.get(priority, 0)

    def stop(self, last: Head | None) -> None:
        """The fetch is full, after claiming `last` from this page. The lanes not yet served come next."""
        page = self._page
        served = [part.head for part in page if last and _is_same_lane(part.head, last)]
        if page and not served:
            first, group = page[0].head, page[0].head.limits.group
            self._cursors[first.priority] = Cursor(first.handler, group, group is None, before=True)
        elif served and served[0] is not page[-1].head:
            self._go_on_after(served[0])

    def has_lapped(self, priority: int) -> bool:
        return priority in self._lapped

    def start_over(self) -> None:
        self._begun.clear()
        self._lapped.clear()

    def _go_on_after(self, lane: Head, *, whole_handler: bool = False) -> None:
        self._cursors[lane.priority] = Cursor(lane.handler, lane.limits.group, whole_handler)


def _is_same_lane(one: Head, other: Head) -> bool:
    return (one.handler, one.limits.group) == (other.handler, other.limits.group)
