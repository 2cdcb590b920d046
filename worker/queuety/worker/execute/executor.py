"""Execute: where jobs run. One slot runs on the worker's own thread, and several on others.

When a prefetched job ends, its slot takes the next one by itself, and the worker's loop is not woken.
"""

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
from queuety.worker.execute.event_loop import Start, ThreadedEventLoop
from queuety.worker.execute.interrupter import Interrupter
from queuety.worker.execute.slots import Assignment, SlotRunner
from queuety.worker.slot_table import SlotTable

log = logging.getLogger("queuety")

# Each thread that waits for the interpreter wakes once in every switch interval. At Python's 5 ms, a thousand
# of them would keep the cores busy with that alone, and none would get anything done.
_SWITCH_SECONDS_PER_THREAD = 5e-5


class Executor:
    """Runs the work before `start` returns, on the main thread, where the alarm reaches it."""

    def __init__(self, runner: SlotRunner, slots: SlotTable) -> None:
        self.capacity = MAX_CONCURRENCY  # less once the system has refused a thread
        self._runner = runner
        self._slots = slots
        self._ended: deque[Assignment] = deque()
        self._is_due = False

    def start(self, assignments: Sequence[Assignment], meanwhile: Callable[[], None]) -> None:
        """`meanwhile` is work of the caller's that must not wait for the jobs, nor they for it."""
        meanwhile()
        following: Assignment | None
        for following in assignments:
            while assignment := following:
                self._runner.run(assignment)
                following = self._slots.pass_on(assignment)
                self._ended.append(assignment)
            self._is_due = True

    def take_ended(self) -> tuple[list[Assignment], bool]:
        """Also whether it is time to save them, with those that were taken before."""
        is_due, self._is_due = self._is_due, False
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        return ended, is_due or not all(assignment.passes_slot_on for assignment in ended)

    def wait(self, seconds: float, wakeups: Collection[Wakeup]) -> None:
        """Until it is time to save, or one of `wakeups` is set."""
        if not self._is_due:
            poll = select.poll()
            for wakeup in wakeups:
                poll.register(wakeup, select.POLLIN)
            poll.poll(seconds * 1000)
            self._is_due = True

    def close(self) -> None:
        pass


class ConcurrentExecutor(Executor):
    """Runs it on threads, which are made as they are needed and then reused, or as a task on the loop."""

    def __init__(
        self, runner: SlotRunner, slots: SlotTable, loop: ThreadedEventLoop, interrupter: Interrupter
    ) -> None:
        super().__init__(runner, slots)
        self._loop = loop
        self._interrupter = interrupter
        self._queue: SimpleQueue[Assignment | None] = SimpleQueue()
        self._threads = 0
        self._adding_threads = threading.Lock()
        self._on_threads: set[Assignment] = set()  # for each thread that is needed, its first
        self._wakeup = Wakeup()
        self._waiting = False
        self._switch_interval = sys.getswitchinterval()

    def start(self, assignments: Sequence[Assignment], meanwhile: Callable[[], None]) -> None:
        if assignments:
            self._interrupter.wake()
            self._launch(assignments)
            time.sleep(0)  # lets them begin
        meanwhile()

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
        if not self._slots.held:  # or a job that ends would write to whatever file came next
            self._wakeup.close()

    def _launch(self, assignments: Sequence[Assignment]) -> None:
        """From any thread."""
        tasks = []
        for assignment in assignments:
            if assignment.needs_thread or assignment.hook:
                self._on_threads.add(assignment)
                self._queue.put(assignment)
            else:
                tasks.append(self._as_task(assignment))
        if tasks:
            self._loop.start(tasks)
        with self._adding_threads:
            self._add_threads()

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
        try:
            while first := self._queue.get():
                assignment = first
                while True:
                    self._runner.run(assignment)
                    if not (following := self._slots.pass_on(assignment)) or not following.needs_thread:
                        break
                    self._end(assignment)
                    assignment = following
                self._on_threads.discard(first)
                if following:
                    self._launch([following])
                self._end(assignment)
        except BaseException:
            _abort()

    def _as_task(self, assignment: Assignment) -> Start:
        return partial(self._run_on_loop, assignment), self._runner.variables.copy()

    async def _run_on_loop(self, assignment: Assignment) -> None:
        try:
            await self._runner.run_on_loop(assignment)
            if (following := self._slots.pass_on(assignment)) and following.needs_thread:
                self._launch([following])
            elif following:
                self._loop.create_tasks([self._as_task(following)])
        except BaseException:
            _abort()
        self._end(assignment)

    def _end(self, assignment: Assignment) -> None:
        is_due = not assignment.passes_slot_on or self._slots.prefetch_is_low
        self._ended.append(assignment)
        if is_due:
            self._is_due = True
            if self._waiting:
                self._waiting = False
                self._wakeup.set()


def _abort() -> None:
    """A slot whose runner has failed would stay claimed for ever. A crash has its jobs settled."""
    log.exception("process %d ends with an error", os.getpid())
    os._exit(1)
