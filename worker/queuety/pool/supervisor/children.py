"""The children that run jobs: how many there should be, starting them, and what follows when one ends."""

import logging
import math
import time
from dataclasses import dataclass

from queuety.backoff import replacement_delay
from queuety.limits.resources.memory import SystemMemory
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance.crashes import describe_exit
from queuety.pool.shared_state.workers import Status, Verdict, WorkerState
from queuety.pool.supervisor.processes import Processes
from queuety.settings import MB
from queuety.worker import process

log = logging.getLogger("queuety")

# A child that lasts this long has shown that crashing is not all it does.
_STEADY_SECONDS = 30
_LEAST_CHILD_BYTES = 32 * MB


@dataclass(slots=True)
class Child:
    pid: int
    state: WorkerState
    born_at: float
    waited_for_at: float = 0  # when a job that is not stuck was last seen to run beside one that is
    subprocess_bytes: tuple[int, int] = (0, 0)  # the worker's `rests` when they were measured, and how many


class Children:
    def __init__(self, context: PoolContext, processes: Processes, memory: SystemMemory) -> None:
        self.living: dict[int, Child] = {}
        self.failure: str | None = None
        self._context = context
        self._processes = processes
        self._memory = memory
        self._crashes = 0
        self._next_start = 0.0
        self._size = context.options.least
        self._ended = False
        self._jobs_taken = 0  # by the children that have ended
        self._exhausted = (
            False  # until a worker that was still finishing its jobs ends: they may have made more
        )

    @property
    def done(self) -> bool:
        """No more will be started."""
        return (
            self._ended or self._exhausted or self._jobs_taken >= (self._context.options.max_jobs or math.inf)
        )

    def adjust(self) -> None:
        """Start or retire children, towards the size that is wanted."""
        options, flags = self._context.options, self._context.flags
        if self.done or flags.draining or not flags.open:
            return
        current = [child for child in self.living.values() if not child.state.replaced]
        staying = [child for child in current if not child.state.leaving]
        wanted = asked = max(flags.wanted, options.least)
        if wanted > self._size:
            wanted = min(wanted, self._size + self._affordable(staying))
        flags.lacks_memory_to_grow = wanted < asked
        if wanted != self._size:
            log.info("the pool goes from %d to %d workers", self._size, wanted)
            self._size = wanted
        for child in [child for child in staying if not child.state.busy][: max(len(staying) - wanted, 0)]:
            child.state.leaving = True
        flags.room_for_leaver = len(self.living) - len(current) < options.most_leavers
        if time.monotonic() >= self._next_start:
            lacking = min(wanted - len(current), wanted + options.most_leavers - len(self.living))
            free = [n for n, state in enumerate(self._context.shared.workers) if state.status == Status.FREE]
            for number, place in enumerate(free[: max(lacking, 0)]):
                if (allowance := self._allowance(options.most - len(current) - number)) != 0:
                    self._start(place, allowance or 0)

    def kill(self, child: Child, verdict: Verdict) -> None:
        if child.state.verdict == Verdict.NONE:
            child.state.verdict = verdict
            self._processes.kill(child.pid)

    def bury(self, pid: int, exit_code: int) -> None:
        child = self.living.pop(pid)
        state, options = child.state, self._context.options
        held = state.claims()
        unjudged = state.verdict == Verdict.NONE
        crashed = unjudged and (exit_code != 0 or any(claim.is_running for claim in held))
        if crashed:
            log.warning("worker %d %s", pid, describe_exit(exit_code))
        if (unjudged and not crashed) or time.monotonic() - child.born_at > _STEADY_SECONDS:
            self._crashes = 0
        self._crashes += crashed
        self._next_start = time.monotonic() + replacement_delay(self._crashes, in_job=bool(held))
        self._exhausted = state.exhausted
        self._jobs_taken += state.jobs_taken
        self._ended |= not options.replaces_children
        goes_on = options.mode is Mode.SERVE and (options.waits_for_a_start or self._context.flags.ready)
        if crashed and not held and not goes_on:
            self._ended = True
            self.failure = f"the worker {describe_exit(exit_code)} outside any job; see its log"

        state.exit_code, state.ended_at, state.listening = exit_code, time.monotonic(), False
        if held:
            state.status = Status.DEAD
        else:
            state.clear()

    def _affordable(self, staying: list[Child]) -> int:
        """How many more children fit, if each of them and each idle one grew to its limit."""
        settings = self._context.settings
        if not settings.watches_system_memory:
            return self._context.options.most
        spare = self._memory.read().available - settings.resource_system_memory_headroom_mb * MB
        unproven = self._size - sum(child.state.busy > 0 for child in staying)
        return max(spare // max(settings.worker_max_memory * MB, _LEAST_CHILD_BYTES) - unproven, 0)

    def _allowance(self, places_left: int) -> int | None:
        """A new child's part of --max-jobs. Each has its own, so that together they never pass it."""
        if (most := self._context.options.max_jobs) is None:
            return None
        states = [child.state for child in self.living.values()]
        promised = sum(state.jobs_taken if state.resigned else state.allowance for state in states)
        return math.ceil(max(most - self._jobs_taken - promised, 0) / max(places_left, 1))

    def _start(self, place: int, allowance: int) -> None:
        state = self._context.shared.workers[place]
        state.status, state.allowance = Status.LIVE, allowance

        def work() -> None:
            process.work(self._context, place)
            self._context.database.close()

        try:
            pid = self._processes.fork(work, lambda: setattr(state, "leaving", True))
        except OSError as error:
            log.error("cannot start a worker: %s", error)
            self._next_start = time.monotonic() + 1
            state.clear()
        else:
            state.pid = pid
            self.living[pid] = Child(pid, state, time.monotonic())
