"""One cheap read for the whole pool, which wakes a worker when a job has arrived."""

import time

from queuety.backoff import pause_in_turn, rest_after, watch_pause
from queuety.features.ordering import OrderKeyReleaser
from queuety.pool.context import PoolContext
from queuety.service import Service
from queuety.worker.fetch.queue_scanner import QueueScanner
from queuety.worker.fetch.sql import Readiness


class QueueWatcher(Service):
    interval = 0.025

    def __init__(self, context: PoolContext, order_keys: OrderKeyReleaser) -> None:
        self._context = context
        self._order_keys = order_keys
        self._queues = QueueScanner(context)
        self._last: Readiness | None = None
        self._active_at = time.monotonic()

    def step(self) -> None:
        shared, began = self._context.shared, time.monotonic()
        if not any(worker.listening for worker in shared.workers):
            shared.flags.quiet_until, self._last, self._active_at = 0, None, began
            return
        found = self._context.database.poll(self._queues.read)
        if found.has_marked_waiters:
            self._order_keys.release_marked()
            found = self._context.database.poll(self._queues.read)
        now = time.monotonic()
        if any(found.ready):
            # What is ready may be blocked. Workers then poll ever more slowly, until something changes.
            shared.flags.quiet_until = 0
            if found != self._last:
                self._active_at = now
                shared.flags.blocked_until = 0
                shared.wakeup.set()
        else:
            # Should the next read be late, the workers poll for themselves.
            shared.flags.quiet_until = (
                now + self.pause(now - began) + min(self._context.settings.worker_sleep, 1)
            )
        self._last = found

    def pause(self, seconds_taken: float) -> float:
        longest, flags = self._context.settings.worker_sleep, self._context.flags
        usual = watch_pause(time.monotonic() - self._active_at, flags.pools_alike, longest)
        in_turn = pause_in_turn(usual, flags.place_among_alike, flags.pools_alike, time.time())
        return max(in_turn, min(rest_after(seconds_taken), longest))
