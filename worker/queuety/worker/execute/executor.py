"""Execute: where a slot's work runs. One slot runs on the worker's own thread, and several on others."""

import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from queue import SimpleQueue

from queuety.models import MAX_CONCURRENCY, OUR_THREADS
from queuety.pool.shared_state.pool import Wakeup
from queuety.worker.completer import Completer
from queuety.worker.execute.event_loop import Start, ThreadedEventLoop
from queuety.worker.execute.interrupter import Interrupter
from queuety.worker.execute.slots import Assignment, SlotRunner

log = logging.getLogger("queuety")

# Each thread that waits for the interpreter wakes once in every switch interval. At Python's 5 ms, a thousand
# of them would keep the cores busy with that alone, and none would get anything done.
_SWITCH_SECONDS_PER_THREAD = 5e-5


class Executor:
    """Runs the work before `start` returns, on the main thread, where the alarm reaches it."""

    def __init__(self, runner: SlotRunner) -> None:
        self.capacity = MAX_CONCURRENCY  # less once the system has refused a thread
        self._runner = runner
        self._ended: deque[Assignment] = deque()

    def start(self, assignments: Sequence[Assignment], meanwhile: Callable[[], None]) -> None:
        """`meanwhile` is work of the caller's that must not wait for the jobs, nor they for it."""
        meanwhile()
        for assignment in assignments:
            self._runner.run(assignment)
            self._ended.append(assignment)

    def take_ended(self) -> list[Assignment]:
        return [self._ended.popleft() for _ in range(len(self._ended))]

    def wait(self, seconds: float, wakeups: Collection[Wakeup]) -> None:
        """Until an assignment has ended, or one of `wakeups` is set."""
        if not self._ended:
            poll = select.poll()
            for wakeup in wakeups:
                poll.register(wakeup, select.POLLIN)
            poll.poll(seconds * 1000)

    def close(self) -> None:
        pass


class ConcurrentExecutor(Executor):
    """Runs it on threads, which are made as they are needed and then reused, or as a task on the loop."""

    def __init__(
        self, runner: SlotRunner, loop: ThreadedEventLoop, interrupter: Interrupter, completer: Completer
    ) -> None:
        super().__init__(runner)
        self._completer = completer
        self._loop = loop
        self._interrupter = interrupter
        self._queue: SimpleQueue[Assignment | None] = SimpleQueue()
        self._threads = 0
        self._on_threads: set[Assignment] = set()
        self._wakeup = Wakeup()
        self._waiting = False
        self._switch_interval = sys.getswitchinterval()

    def start(self, assignments: Sequence[Assignment], meanwhile: Callable[[], None]) -> None:
        if assignments:
            self._interrupter.watch(assignments)
        tasks: list[Start] = []
        for assignment in assignments:
            if assignment.needs_thread:
                self._on_threads.add(assignment)
                self._queue.put(assignment)
            else:
                tasks.append((partial(self._run_on_loop, assignment), self._runner.variables.copy()))
        if tasks:
            self._loop.start(tasks)
        self._add_threads()
        time.sleep(0)  # lets them begin
        meanwhile()

    def take_ended(self) -> list[Assignment]:
        ended = super().take_ended()
        self._on_threads.difference_update(ended)
        self._interrupter.forget(ended)
        return ended

    def wait(self, seconds: float, wakeups: Collection[Wakeup]) -> None:
        self._waiting = True
        super().wait(seconds, [*wakeups, self._wakeup])
        self._waiting = False
        self._wakeup.take()

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)
        self._interrupter.close()
        sys.setswitchinterval(self._switch_interval)
        if not self._interrupter.watching:  # or a job that ends would write to whatever file came next
            self._wakeup.close()

    def _add_threads(self) -> None:
        sys.setswitchinterval(max(self._switch_interval, len(self._on_threads) * _SWITCH_SECONDS_PER_THREAD))
        while self._threads < min(len(self._on_threads), self.capacity):
            try:
                threading.Thread(
                    target=self._serve, name=f"{OUR_THREADS}job-{self._threads}", daemon=True
                ).start()
            except RuntimeError as error:
                if not self._threads:
                    raise
                log.warning(
                    "this worker runs only %d jobs at once (%s); lower the concurrency", self._threads, error
                )
                self.capacity = self._threads
            else:
                self._threads += 1

    def _serve(self) -> None:
        while assignment := self._queue.get():
            try:
                self._runner.run(assignment)
                if len(assignment.results) > 1:
                    self._completer.save_prefetched(assignment)
            except BaseException:
                _abort()
            self._end(assignment)

    async def _run_on_loop(self, assignment: Assignment) -> None:
        try:
            await self._runner.run_on_loop(assignment)
        except BaseException:
            _abort()
        self._end(assignment)

    def _end(self, assignment: Assignment) -> None:
        self._ended.append(assignment)
        if self._waiting:
            self._waiting = False
            self._wakeup.set()


def _abort() -> None:
    """A slot whose runner has failed would stay claimed for ever. A crash has its jobs settled."""
    log.exception("process %d ends with an error", os.getpid())
    os._exit(1)
