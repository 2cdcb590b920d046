"""When a worker stops claiming, and whether another takes its place at once."""

import logging
import sys

from queuety.limits.resources.memory import ProcessMemory
from queuety.models import Reason
from queuety.pool.context import Mode, PoolContext
from queuety.pool.shared_state.workers import Status, WorkerState
from queuety.settings import MB
from queuety.worker.execute.slots import SlotRunner
from queuety.worker.fetch.fetcher import Fetched

log = logging.getLogger("queuety")


class Lifetime:
    def __init__(
        self, context: PoolContext, worker: WorkerState, runner: SlotRunner, memory: ProcessMemory
    ) -> None:
        self.over = False
        self._context = context
        self._options = options = context.options
        self._worker = worker
        self._runner = runner
        self._memory = memory
        each_slot = context.settings.worker_max_jobs * options.recycles
        self._most_jobs = each_slot * options.concurrency or sys.maxsize

    @property
    def replaceable(self) -> bool:
        return bool(self._context.flags.room_for_leaver)

    def jobs_left(self, running: int) -> int:
        """How many more it may claim now."""
        self.over |= self._runner.told_to_stop() or bool(self._worker.stuck)
        if not self.over and self._worker.jobs_run and self._runner.overgrown():
            self._outgrow(running)
        allowed = (self._worker.allowance or sys.maxsize) - self._worker.jobs_taken
        left = min(self._most_jobs - self._worker.jobs_taken, allowed)
        if left <= 0 and not self.over:
            if not running or (self._options.replaces_children and self.replaceable):
                self._end(running)
            elif self._options.replaces_children:
                return min(self._options.concurrency, allowed)  # until the pool has room for another leaver
        return 0 if self.over else max(left, 0)

    def after(self, fetched: Fetched, running: int) -> None:
        """A fresh worker has room for the next job, and gives the container back what this one has kept."""
        kept = self._memory.growth > self._context.settings.resource_memory_headroom_mb * MB
        if Reason.WORKER_MEMORY in fetched.refusals:
            self._outgrow(running)
        elif fetched.meets_suspect:
            self.over = self._worker.resigned = True
        elif running:
            return
        elif Reason.SYSTEM_MEMORY in fetched.refusals:
            self.over |= bool(kept and self._worker.jobs_run and self._options.replaces_children)
        elif self._options.mode is not Mode.SERVE and fetched.unfinished_for is None:
            # The jobs of a worker that has just died may be about to come back.
            self.over = self._worker.exhausted = not any(self._context.shared.having(Status.DEAD))

    def _outgrow(self, running: int) -> None:
        if running > 1:
            log.info(
                "this worker has grown by %d MB with %d jobs running, and claims no more;"
                " if they need that much together, raise QUEUETY_WORKER_MAX_MEMORY",
                *(self._memory.growth // MB, running),
            )
        self._end(running)

    def _end(self, running: int) -> None:
        if not self._options.supervised:
            log.warning("this worker ends, at QUEUETY_WORKER_MAX_JOBS or QUEUETY_WORKER_MAX_MEMORY")
        self.over = True
        self._worker.resigned = (
            running > 0 and self._options.replaces_children and self._options.concurrency > 1
        )
