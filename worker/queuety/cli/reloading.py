"""Keeping a pool on the latest code. Each pool is a new process, so nothing of the old code lingers."""

import logging
import math
import os
import signal
import time
from collections.abc import Callable

from queuety.cli.children import Child
from queuety.cli.source_files import SourceFiles

log = logging.getLogger("queuety")

_PAUSE_SECONDS = 0.1


class Reloader:
    def __init__(self, start_pool: Callable[[], Child], *, may_overlap: bool) -> None:
        """If pools `may_overlap`, the new one starts while the old one finishes its running jobs."""
        self._start_pool = start_pool
        self._may_overlap = may_overlap
        self._sources = SourceFiles()
        self._current: Child | None = None
        self._draining: list[Child] = []
        self._wants_pool = True
        self._stop_signals = 0

    def run(self, max_time: float | None) -> int:
        """Until a signal, or until a pool ends in good order. Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        gives_up_at, status = time.monotonic() + (max_time or math.inf), None
        while not self._stop_signals and status != 0:
            self._follow_the_code()
            time.sleep(_PAUSE_SECONDS)
            if self._current and (status := self._current.exit_status) is not None:
                self._retire()
                if status:
                    log.error("the pool has stopped, and starts again when a file changes")
            if status and time.monotonic() >= gives_up_at:
                break
        self._retire()
        while self._drain():
            time.sleep(_PAUSE_SECONDS)
        return 1 if status and not self._stop_signals else 0

    def _follow_the_code(self) -> None:
        if changed := self._sources.changed():
            log.info("%s has changed; reloading", os.path.relpath(changed[0]))
            self._retire()
            self._wants_pool = True
        old_pools_remain = self._drain()
        if self._wants_pool and (self._may_overlap or not old_pools_remain):
            self._current, self._wants_pool = self._start_pool(), False

    def _retire(self) -> None:
        if self._current:
            self._draining.append(self._current)
            self._current = None

    def _drain(self) -> bool:
        """Returns whether any old pool is left."""
        for pool in list(self._draining):
            pool.stop(times=max(1, self._stop_signals))
            if pool.exit_status is not None:
                pool.close()
                self._draining.remove(pool)
        return bool(self._draining)

    def _note_signal(self, *_: object) -> None:
        self._stop_signals += 1
