"""Where a queue's ready rows begin, so that a fetch need not read past what lies before them.

That is the index entries of jobs that have run, until the server purges them, and the rows of a dispatch that
is not yet committed. A ready row can still turn up before the scan position, so it runs out soon.
"""

import time
from collections.abc import Sequence

from queuety.backoff import rest_after
from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Head, Start
from queuety.pool.shared_state.pool import QueueState

# A read is slow when it takes this much longer than two round trips.
_SLOW_SECONDS = 0.01
_SLOW_SECONDS_A_ROW = 0.00005
_CHECKING_SECONDS = 1


class ScanPosition:
    """For one look at a queue. The pool's workers share it, from a slow read until the next full one."""

    def __init__(self, state: QueueState) -> None:
        self._state = state
        self.start = self._shared_start()
        self.skips_rows = self.start is not None
        if self.has_run_out(state):
            state.position_until = time.monotonic() + _CHECKING_SECONDS  # this worker checks it for all

    @staticmethod
    def has_run_out(state: QueueState) -> bool:
        """Whether the next read is from the queue's start, where the last one was slow."""
        return bool(0 < state.position_until <= time.monotonic())

    @property
    def seconds_left(self) -> float:
        return max(float(self._state.position_until) - time.monotonic(), 0)

    def note(self, db: Session, heads: Sequence[Head], took: float) -> None:
        """After a read of the first ready rows from `start`."""
        state = self._state
        slow = took > 2 * db.round_trip + _SLOW_SECONDS + _SLOW_SECONDS_A_ROW * len(heads)
        if not (slow or self.start):
            state.position_until = 0
            return
        if heads:
            state.priority, (state.ready_at, state.job_id) = heads[0].priority, heads[0].position
        elif slow:
            state.priority, (state.ready_at, state.job_id) = 0, lanes.position_ago(db, took + 1)
        if not self.start:
            state.position_until = time.monotonic() + rest_after(took)
        self.start = self._shared_start()

    def _shared_start(self) -> Start | None:
        state = self._state
        return Start(state.priority, (state.ready_at, state.job_id)) if self.seconds_left else None
