"""Measuring the memory that a pool uses, for its worker row."""

import os
import time
from contextlib import suppress

import psutil

from queuety.limits.resources.memory import SystemMemory
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.workers import Status

_INTERVAL_SECONDS = 5
# The kernel walks a process's pages to tell its share, so a large pool is measured less often.
_MOST_SHARE_OF_TIME = 0.002


class MemoryMeter:
    """The container's memory where a cgroup limits it, and otherwise that of the pool's own processes."""

    def __init__(self, context: PoolContext, memory: SystemMemory) -> None:
        self.used: int | None = None
        self.limit: int | None = None
        self._context = context
        self._memory = memory
        self._due = 0.0

    def measure_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        began = time.thread_time()
        try:
            self.used, self.limit = self._measure()
        except OSError:  # the figures are only for show, and must not fail a heartbeat
            self.used = self.limit = None
        cost = time.thread_time() - began
        self._due = time.monotonic() + max(_INTERVAL_SECONDS, cost / _MOST_SHARE_OF_TIME)

    def _measure(self) -> tuple[int, int | None]:
        reading = self._memory.read()
        if reading.contained:
            return reading.total - reading.available, reading.total
        return sum(map(_share, self._pids())), None

    def _pids(self) -> list[int]:
        if not self._context.options.supervised:
            return [os.getpid()]
        workers = [worker.pid for worker in self._context.shared.having(Status.LIVE) if worker.pid]
        return [os.getppid(), os.getpid(), *workers]


def _share(pid: int) -> int:
    """A page that forked processes share counts once in the sum. Only Linux tells that."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return int(process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss)
    return 0
