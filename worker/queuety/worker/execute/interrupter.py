"""Stopping one job among several, at its time limit or when its claim is gone, without a signal."""

import asyncio
import logging
import threading
import time
from functools import partial
from typing import Any

from queuety.jobs.time_limits import CANCELLED, Interrupted
from queuety.models import OUR_THREADS
from queuety.pool.shared_state.pool import PoolFlags
from queuety.pool.shared_state.workers import WorkerState
from queuety.worker.execute.event_loop import ThreadedEventLoop
from queuety.worker.execute.slots import Assignment
from queuety.worker.execute.task_scope import TaskScope
from queuety.worker.execute.thread_exceptions import raise_in

log = logging.getLogger("queuety")

_LOOK_SECONDS = 0.05
_BLOCKED_SECONDS = 0.2


class Interrupter:
    def __init__(
        self, worker: WorkerState, flags: PoolFlags, loop: ThreadedEventLoop, held: set[Assignment]
    ) -> None:
        """The worker's thread keeps `held` up to date."""
        self._held = held
        self._worker = worker
        self._flags = flags
        self._loop = loop
        self._interrupted: set[Assignment] = set()
        self._wanted = threading.Event()
        self._closing = False
        self._asked_loop_at: float | None = None  # None once the loop has answered
        self._task: asyncio.Task[Any] | None = None  # the one that the loop was running at the last look
        self._stalled_until: float | None = None
        threading.Thread(target=self._run, name=f"{OUR_THREADS}interrupter", daemon=True).start()

    def wake(self) -> None:
        self._worker.responsive_at = time.monotonic()
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()

    def _run(self) -> None:
        while not self._closing:
            self._wanted.clear()
            if not self._held:
                self._worker.loop_blocked = False
                self._wanted.wait()
            self._wanted.set()
            time.sleep(_LOOK_SECONDS)
            self._look(self._held.copy())

    def _look(self, assignments: set[Assignment]) -> None:
        now = self._worker.responsive_at = time.monotonic()
        blocker = self._look_at_loop(assignments, now)
        self._interrupted &= assignments
        for assignment in assignments:
            if not (current := assignment.current):
                continue
            state = assignment.state
            attempt, scope, thread = current
            overdue = attempt.time_limits.is_overdue(now)
            unwanted = self._flags.interrupting or state.lost_token == state.token
            if not (overdue or unwanted):
                continue
            deliver = partial(self._deliver, scope, thread, blocks_loop=scope is blocker)
            # A loop that is late may turn out to be blocked, and then the lost time is not this job's.
            if overdue and not (scope.on_loop and self._loop_is_late(now) and scope is not blocker):
                attempt.time_limits.strike(now, deliver)
            if unwanted and assignment not in self._interrupted:
                with attempt.time_limits.lock:
                    wanted = (attempt.time_limits.interruptible and self._flags.interrupting) or (
                        attempt.time_limits.is_cancellable and state.is_lost
                    )
                    cancel = attempt.time_limits.cancel_raises
                    if wanted and deliver(cancel(CANCELLED) if state.is_cancelled else Interrupted()):
                        self._interrupted.add(assignment)
                        attempt.time_limits.was_cancelled = state.is_cancelled
                        if state.is_lost and not state.lost_to_cancel:
                            log.warning(
                                "stopping the job: this worker no longer owns it",
                                extra={"job_id": attempt.claim.id},
                            )

    def _loop_is_late(self, now: float) -> bool:
        asked_at = self._asked_loop_at
        return asked_at is not None and 0 < now - asked_at <= _BLOCKED_SECONDS

    def _look_at_loop(self, assignments: set[Assignment], now: float) -> TaskScope | None:
        """Returns the job that blocks the loop, if one does. Meanwhile the others' clocks stand still."""
        on_loop = [(each, *at[:2]) for each in assignments if (at := each.current) and at[1].on_loop]
        asked_at, blocker = self._asked_loop_at, None
        if asked_at is None and (on_loop or any(not each.needs_thread for each in assignments)):
            self._asked_loop_at = now
            self._loop.call(setattr, self, "_asked_loop_at", None)
        task, self._task = self._task, self._loop.current_task()
        if asked_at is not None and now - asked_at > _BLOCKED_SECONDS and task and task is self._task:
            blocker = next((scope for _, _, scope in on_loop if scope.owns(task)), None)
        self._worker.loop_blocked = asked_at is not None and now - asked_at > _BLOCKED_SECONDS
        if blocker or self._stalled_until:
            for assignment in assignments:
                assignment.state.stalled = False
        if blocker and asked_at:
            for assignment, attempt, scope in on_loop:
                if scope is not blocker:
                    assignment.state.stalled = True
                    attempt.time_limits.extend(now - (self._stalled_until or asked_at))
        self._stalled_until = now if blocker else None
        return blocker

    def _deliver(self, scope: TaskScope, thread: int, error: BaseException, *, blocks_loop: bool) -> bool:
        if not scope.on_loop:
            return raise_in(thread, error)
        loop_thread = self._loop.thread.ident
        still_blocks = blocks_loop and self._runs_the_same_task()
        if still_blocks and loop_thread and not raise_in(loop_thread, error, self._runs_the_same_task):
            return False
        self._loop.cancel(scope, error)
        return True

    def _runs_the_same_task(self) -> bool:
        return self._loop.current_task() is self._task
