"""Where a queue's ready rows begin, so that a fetch need not read past what lies before them.

That is the index entries of jobs that have run, until the server purges them, and the rows of a dispatch that
is not yet committed. A ready row can still turn up before the scan position, so it runs out soon.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from queuety.backoff import rest_after
from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Head, Start
from queuety.pool.shared_state.pool import QueueState

T = TypeVar("T")

# A pool keeps a scan position once it has claimed so many jobs from a queue in a row, or after a slow read.
_BUSY_JOBS = 200
_BUSY_SECONDS = 0.05
# A read is slow when it takes this much longer than two round trips.
_SLOW_SECONDS = 0.01
_SLOW_SECONDS_A_ROW = 0.0001
_CHECKING_SECONDS = 1


class ScanPosition:
    """For one look at a queue. The pool's workers share it."""

    def __init__(self, state: QueueState) -> None:
        self._state = state
        self.start = self._shared_start()
        self.skips_rows = self.start is not None
        self.has_run_out = bool(state.position_until) and not self.start
        if self.has_run_out:
            state.position_until = time.monotonic() + _CHECKING_SECONDS  # this worker checks it for all

    @property
    def seconds_left(self) -> float:
        return max(float(self._state.position_until) - time.monotonic(), 0)

    def read(
        self,
        db: Session,
        count: int,
        rows_from: Callable[[Start | None], list[T]],
        head_of: Callable[[T], Head],
    ) -> list[T]:
        """The first `count` ready rows, as `rows_from` reads them."""
        state, began = self._state, time.monotonic()
        rows = rows_from(self.start)
        took = time.monotonic() - began
        slow = took > 2 * db.round_trip + _SLOW_SECONDS + _SLOW_SECONDS_A_ROW * len(rows)
        if len(rows) < count:
            state.claimed_in_a_row = 0
        if not self.start:
            state.slow = slow
        if not (state.slow or state.claimed_in_a_row >= _BUSY_JOBS):
            state.position_until = 0
            return rows
        if rows:
            first = head_of(rows[0])
            state.priority, (state.ready_at, state.job_id) = first.priority, first.position
        elif slow:
            state.priority, (state.ready_at, state.job_id) = 0, lanes.position_ago(db, took + 1)
        if not self.start:
            state.position_until = time.monotonic() + max(rest_after(took), _BUSY_SECONDS)
        self.start = self._shared_start()
        return rows

    def note_claimed(self, jobs: int) -> None:
        state = self._state
        state.claimed_in_a_row += jobs
        if not (jobs or state.slow):
            state.position_until = 0

    def _shared_start(self) -> Start | None:
        state = self._state
        return Start(state.priority, (state.ready_at, state.job_id)) if self.seconds_left else None
