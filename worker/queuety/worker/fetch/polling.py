"""When a worker with a free slot looks for jobs."""

import random
import time

from queuety.backoff import poll_pause, rest_after
from queuety.models import Reason
from queuety.pool.context import PoolContext
from queuety.worker.fetch.fetcher import Fetched

_SAME_FOR_ALL = {Reason.CONCURRENCY, Reason.BUDGET, Reason.RATE, Reason.PAUSED}
_LONGEST_POLL_GAP_SECONDS = 0.25


class Polling:
    """While the pool's one read finds the queues empty, a worker does not poll, and waits to be woken.

    Workers that have found only jobs held back by a group or a budget poll one at a time. What one of them
    cannot claim the others cannot either, and their polls would take the CPU from those that have work.
    """

    def __init__(self, context: PoolContext) -> None:
        self._flags = context.flags
        self._longest = context.settings.worker_sleep
        self._active_at = self._began = time.monotonic()
        self._longest_gap = min(self._longest, _LONGEST_POLL_GAP_SECONDS)
        self._blocked = False
        self.wake()

    @property
    def seconds_left(self) -> float:
        due = self._due if self._insists else max(self._due, self._flags.quiet_until)
        if self._blocked:
            due = max(due, self._flags.blocked_until)
        return max(float(due) - time.monotonic(), 0)

    def wake(self) -> None:
        self._due, self._insists = 0.0, True
        self._active_at = time.monotonic()

    def pause(self, seconds: float) -> None:
        self._due, self._insists = time.monotonic() + seconds, True

    def before(self) -> None:
        self._began = time.monotonic()
        if self._blocked:
            self._flags.blocked_until = self._began + self._longest_gap

    def after(self, fetched: Fetched) -> None:
        now = time.monotonic()
        in_vain = not fetched.work and fetched.unfinished_for != 0
        blocked = in_vain and fetched.met_group_or_budget and fetched.refusals <= _SAME_FOR_ALL
        if blocked:
            self._flags.blocked_until = now + min(rest_after(now - self._began), self._longest_gap)
        elif self._blocked:
            self._flags.blocked_until = 0
        self._blocked = blocked
        if fetched.work:
            self._active_at = now
        if fetched.more:
            self.pause(0)
        elif Reason.SYSTEM_MEMORY in fetched.refusals:
            self.pause(random.uniform(0.05, 0.25))  # or two that stood back for each other would meet again
        else:
            pause = min(poll_pause(now - self._active_at, self._longest), fetched.reopens_in)
            self.pause(pause if fetched.unfinished_for is None else min(pause, fetched.unfinished_for))
            self._insists = False
