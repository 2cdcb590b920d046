"""Going round the lanes behind blocked rows, a few pages in each fetch, so that the open ones take turns."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Cursor, Head, LanePart

PAGES = 12  # in one fetch

_LEAST_PAGE_ROWS = 32
_MOST_PAGE_ROWS = 2048
_PAGE_ROWS_A_JOB = 16
_PAGES_BEFORE_NEWEST = 2
_NEWEST = 32
_TRUST_FACTOR = 9  # so full scans take a tenth of the time


@dataclass(frozen=True, slots=True)
class _FullScan:
    """One that is under way."""

    cursor: Cursor | None = None
    seconds: float = 0


def page_rows(wanted: int) -> int:
    return min(max(wanted * _PAGE_ROWS_A_JOB, _LEAST_PAGE_ROWS), _MOST_PAGE_ROWS)


class LaneScanner:
    """For one queue. Each priority has a round of its own."""

    def __init__(self) -> None:
        self._cursors: dict[int, Cursor | None] = {}
        # Since the last claim: the priorities read from their start, and those read from start to end.
        self._begun: set[int] = set()
        self._lapped: set[int] = set()
        self._full_scans: dict[int, _FullScan] = {}
        self._blocked_until: dict[int, float] = {}
        self._page: list[LanePart] = []  # of the round, while the fetch claims from it

    def pages(
        self, db: Session, queue: str, priority: int, wanted: int, closed: Callable[[str], bool]
    ) -> Iterator[list[LanePart]]:
        """The next lanes with ready rows. All lanes of a `closed` handler are passed in one step."""
        rows = page_rows(wanted)
        for number in range(PAGES):
            if number == _PAGES_BEFORE_NEWEST:
                # What has just arrived is the likeliest to be open, and should not wait for a whole lap.
                self._page = []
                yield [LanePart(head, 1, 1) for head in lanes.newest(db, queue, priority, _NEWEST)]
            cursor = self._cursors.get(priority)
            if cursor is None:
                self._begun.add(priority)
            page = lanes.page(db, queue, priority, cursor, rows)
            if page:
                self._go_on_after(page[-1].head, whole_handler=closed(page[-1].head.handler))
            self._page = [part for part in page if part.ready]
            yield self._page
            if sum(part.rows for part in page) < rows:
                self._cursors[priority] = None
                if priority in self._begun:
                    self._lapped.add(priority)
                    return

    def full_scan(self, db: Session, queue: str, priority: int) -> Iterator[list[LanePart]]:
        """All lanes in large pages, until `is_blocked`. If the caller stops early, it starts anew."""
        scan, began = self._full_scans.pop(priority, _FullScan()), time.monotonic()
        cursor = scan.cursor
        for _ in range(PAGES):
            page = lanes.page(db, queue, priority, cursor, _MOST_PAGE_ROWS)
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
