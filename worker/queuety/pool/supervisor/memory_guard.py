"""Measuring what the workers' jobs take, and killing one before the container runs out of memory."""

import time
from contextlib import suppress

import psutil

from queuety.limits.resources.memory import SystemMemory
from queuety.pool.shared_state.workers import Verdict
from queuety.pool.supervisor.children import Child, Children
from queuety.settings import MB, Settings

_CALM_SECONDS = 0.1
_ALERT_SECONDS = 0.01
# Finding subprocesses means reading the whole process table.
_SUBPROCESS_SECONDS = 1
# A job that runs alone endangers only the supervisor, so it may come closer to the limit.
_LEAST_MARGIN = 6 * MB


class MemoryGuard:
    def __init__(self, children: Children, settings: Settings, memory: SystemMemory) -> None:
        self._children = children
        self._settings = settings
        self._memory = memory
        self._subprocesses_due = 0.0

    def patrol(self) -> float:
        """Returns how soon to come again."""
        now = time.monotonic()
        running = [child for child in self._children.living.values() if child.state.busy]
        if not running:
            return _CALM_SECONDS
        if thorough := now >= self._subprocesses_due:
            self._subprocesses_due = now + _SUBPROCESS_SECONDS
        for child in running:
            starts = (
                [claim.started_at for claim in child.state.claims() if claim.runs_code] if thorough else ()
            )
            _measure(child, with_subprocesses=any(now - start > _CALM_SECONDS for start in starts))
        return self._guard(running) if self._settings.watches_system_memory else _CALM_SECONDS

    def _guard(self, running: list[Child]) -> float:
        """Under cgroup v2 the kernel would kill the whole container. Better one worker, and by us."""
        reading = self._memory.read()
        if not reading.contained:
            return _CALM_SECONDS
        alone = sum(child.state.busy for child in running) <= 1
        margin = max(
            0 if alone else self._settings.resource_system_memory_headroom_mb * MB // 2, _LEAST_MARGIN
        )
        relief_coming = any(child.state.verdict for child in self._children.living.values())
        if reading.available < margin and not relief_coming:
            for child in running:
                _measure(child, with_subprocesses=True)
            culprit = max(running, key=lambda child: child.state.growth)
            if culprit.state.growth > margin:  # or the memory is held by something that no kill would free
                self._children.kill(culprit, Verdict.MEMORY_ALONE if alone else Verdict.MEMORY)
        return _ALERT_SECONDS if reading.available < max(reading.total // 4, 8 * margin) else _CALM_SECONDS


def _measure(child: Child, *, with_subprocesses: bool) -> None:
    """Nothing tells which of a process's jobs holds its memory, so each is put down for an equal share."""
    worker = child.state
    if worker.verdict:
        return  # it is dying, and the figure that it was killed for must stay
    rests, running = worker.rests, [(claim, claim.token) for claim in worker.claims() if claim.is_running]
    with suppress(psutil.Error):
        process = psutil.Process(child.pid)
        if with_subprocesses:
            child.subprocess_bytes = rests, sum(map(_own_memory, process.children(recursive=True)))
        measured_at, subprocesses = child.subprocess_bytes
        grown = process.memory_info().rss - worker.rss_at_rest + (subprocesses if measured_at == rests else 0)
        if worker.rests == rests:
            worker.grown, worker.grown_since = max(grown, 0), rests
            share = grown // max(worker.most_busy, 1)
            for claim, token in running:
                if claim.token == token:
                    claim.grown, claim.grown_token = max(share, claim.growth), token


def _own_memory(process: psutil.Process) -> int:
    """Unshared, since a forked process shows all of its parent's pages in its RSS."""
    with suppress(psutil.Error):
        return int(process.memory_full_info().uss)
    return 0
