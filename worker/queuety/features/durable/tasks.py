"""The waits of an async job that has several tasks.

A task that comes to a wait just blocks, so that the others go on. Once all are blocked, the job is cancelled
from its root and gives up its slot. Steps that have ended return one at a time, in the order of their ending,
so the same one wins a race in every run of the job.
"""

import heapq
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from queuety.features.durable.blocking import Blocked, how_blocked
from queuety.features.steps.checkpoints import Checkpoints
from queuety.jobs.time_limits import TimeLimits
from queuety.lazy import asyncio

if TYPE_CHECKING:
    Task = asyncio.Task[Any]
    Future = asyncio.Future[None]

log = logging.getLogger("queuety")

Place = tuple[int, float]  # in the order in which a job's steps have ended

_TURNS = 8  # of the loop: enough for a task's end to reach whoever awaits it, through `gather` and the like
_PAUSE_SECONDS = 0.02
_LOOK_SECONDS = 0.25
_MOST_PATIENCE_SECONDS = 60


def patience(time_limits: TimeLimits) -> float:
    """The seconds for which one task may hold the job up, which could otherwise last until its time limit."""
    return min(_MOST_PATIENCE_SECONDS, time_limits.seconds_left / 2)


class Tasks(Protocol):
    """Those of one attempt."""

    @property
    def task(self) -> "Task | None":
        """The one that runs the job's function."""

    def own_tasks(self) -> "list[Task]":
        """Those that it has started, apart from any that other jobs share."""

    def is_a_librarys(self, frame: FrameType | None) -> bool: ...

    def cancel(self, error: BaseException) -> None: ...


class WaitingTasks:
    def __init__(
        self,
        scope: Tasks,
        steps: Checkpoints,
        time_limits: TimeLimits,
        ending: Callable[[int], Place | None],
        look: Callable[[], Awaitable[None]],
        stop: Callable[[Iterable[int], bool], NoReturn],
    ) -> None:
        """`ending` says of a wait's number whether it has ended, and `look` brings that up to date."""
        self.beginning = asyncio.Lock()
        self._scope = scope
        self._steps = steps
        self._time_limits = time_limits
        self._ending = ending
        self._look = look
        self._stop = stop
        self._open: dict[Future, int] = {}
        self._ended: list[tuple[Place, int, int, Future]] = []  # a heap
        self._arrivals = count()
        self._news = asyncio.Event()
        self._watcher: Task | None = None

    def are_several(self) -> bool:
        """Not so on a loop that the job has made itself."""
        root, current = self._scope.task, asyncio.current_task()
        if not (root and current and root.get_loop() is current.get_loop()):
            return False
        return current is not root or any(not task.done() for task in self._scope.own_tasks())

    async def wait(self, number: int) -> None:
        self._open[future := self._new_future()] = number
        try:
            await future
        finally:
            self._open.pop(future, None)

    async def await_turn(self, place: Place) -> None:
        heapq.heappush(self._ended, (place, 0, next(self._arrivals), future := self._new_future()))
        await future

    async def abandon(self) -> None:
        self._cancel_all()
        if self._watcher:
            await self._watcher

    def _cancel_all(self) -> None:
        for future in (*self._open, *(future for *_, future in self._ended)):
            future.cancel()

    def _new_future(self) -> "Future":
        self._news.set()
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.Task(self._watch())
        return asyncio.get_running_loop().create_future()

    async def _watch(self) -> None:
        try:
            await self._serve()
        except BaseException as error:
            self._scope.cancel(error)
        self._cancel_all()

    async def _serve(self) -> None:
        looked_at, blocked, patient_until = time.monotonic(), None, self._end_of_patience()
        while self._scope.task and (self._open or self._ended):
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if self._steps.running or self._news.is_set():
                patient_until = self._end_of_patience()
            if self.beginning.locked():  # that step may have ended before the others
                async with self.beginning:
                    self._news.set()
            elif self._release_next():
                blocked, patient_until = None, self._end_of_patience()
            elif now := self._all_blocked():
                if now == blocked:  # so nothing is on its way from one task to another
                    self._stop(self._open.values(), min(now.values()) is Blocked.YES)
                blocked = now
            elif self._open and time.monotonic() > patient_until:
                log.warning("the job leaves to wait, though a task is still at work outside any step")
                self._stop(self._open.values(), False)
            elif self._open and time.monotonic() > looked_at + _LOOK_SECONDS:
                async with self.beginning:
                    await self._look()
                looked_at = time.monotonic()
                self._sort()
            elif self._open or self._ended:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PAUSE_SECONDS):
                        await self._news.wait()

    def _end_of_patience(self) -> float:
        return time.monotonic() + patience(self._time_limits)

    def _sort(self) -> None:
        self._news.clear()
        for future, number in list(self._open.items()):
            if place := self._ending(number):
                heapq.heappush(self._ended, (place, self._open.pop(future), next(self._arrivals), future))

    def _release_next(self) -> bool:
        if self._news.is_set():
            self._sort()
        # A step that is being saved has its place already.
        first_unsaved = min(self._steps.saving.values(), default=math.inf)
        while self._ended and self._ended[0][0][0] < first_unsaved:
            if not (future := heapq.heappop(self._ended)[-1]).done():
                future.set_result(None)
                return True
        return False

    def _all_blocked(self) -> dict[object, Blocked] | None:
        """By what each task awaits. None if any may go on by itself."""
        if self._steps.running or not (self._open and (root := self._scope.task)):
            return None
        tasks = {root, *(task for task in self._scope.own_tasks() if not task.done())}
        found: dict[object, Blocked] = {}
        for task in tasks:
            future = task._fut_waiter  # type: ignore[attr-defined]
            is_ours = future in self._open
            found[future] = (
                Blocked.YES if is_ours else how_blocked(task, future, tasks, self._scope.is_a_librarys)
            )
            if not found[future]:
                return None
        return found
