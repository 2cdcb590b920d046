"""The waits of an async job that has several tasks.

A task that comes to a wait just blocks, so that the others go on. Once all are blocked, the job is cancelled
from its root and gives up its slot. Waits that have ended return one at a time, in the order of their ending,
so the same one wins a race in every run of the job.
"""

import heapq
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from enum import IntEnum
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from queuety.features.steps.checkpoints import Checkpoints
from queuety.lazy import asyncio

if TYPE_CHECKING:
    Task = asyncio.Task[Any]

_TURNS = 8  # of the loop: enough for a task's end to reach whoever awaits it, through `gather` and the like
_PAUSE_SECONDS = 0.02
_LOOK_SECONDS = 0.25
_JOINING = {("asyncio.taskgroups", "__aexit__"), ("asyncio.tasks", "_wait")}
_SIGNALLING = ("asyncio.locks", "asyncio.queues")


class Tasks(Protocol):
    """Those of one attempt."""

    @property
    def task(self) -> "Task | None":
        """The one that runs the job's function."""

    def own_tasks(self) -> "list[Task]":
        """Those that it has started, apart from any that other jobs share."""

    def is_a_librarys(self, frame: FrameType | None) -> bool: ...

    def cancel(self, error: BaseException) -> None: ...


class _Blocked(IntEnum):
    NO = 0
    MAYBE = 1  # on a lock or a queue, which may be another job's
    YES = 2


class WaitingTasks:
    def __init__(
        self,
        scope: Tasks,
        steps: Checkpoints,
        ending: Callable[[int], tuple[int, float] | None],
        look: Callable[[], Awaitable[None]],
        stop: Callable[[Iterable[int], bool], NoReturn],
    ) -> None:
        """`ending` gives a wait's `ended` by its number, and `look` brings that up to date."""
        self.beginning = asyncio.Lock()
        self._scope = scope
        self._steps = steps
        self._ending = ending
        self._look = look
        self._stop = stop
        self._open: dict[asyncio.Future[None], int] = {}
        self._ended: list[tuple[tuple[int, float], int, int, asyncio.Future[None]]] = []  # a heap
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
        future = asyncio.get_running_loop().create_future()
        self._open[future] = number
        self._news.set()
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.Task(self._watch())  # past the loop's factory, so it is none of the job's
        try:
            await future
        finally:
            self._open.pop(future, None)

    async def _watch(self) -> None:
        try:
            await self._serve()
        except BaseException as error:
            self._scope.cancel(error)
        else:  # the job has returned, and has left these behind
            for future in (*self._open, *(future for *_, future in self._ended)):
                future.cancel()

    async def _serve(self) -> None:
        looked_at, blocked = time.monotonic(), None
        while self._scope.task and (self._open or self._ended):
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if self.beginning.locked():  # that step may have ended before the others
                async with self.beginning:
                    self._news.set()
            elif self._release_next():
                blocked = None
            elif now := self._all_blocked():
                if now == blocked:  # so nothing is on its way from one task to another
                    self._stop(self._open.values(), min(now.values()) is _Blocked.YES)
                blocked = now
            elif time.monotonic() > looked_at + _LOOK_SECONDS:
                async with self.beginning:
                    await self._look()
                looked_at = time.monotonic()
                self._news.set()
            else:
                timer = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._news.set)
                await self._news.wait()
                timer.cancel()

    def _release_next(self) -> bool:
        if self._news.is_set():
            self._news.clear()
            for future, number in list(self._open.items()):
                if ended := self._ending(number):
                    heapq.heappush(self._ended, (ended, self._open.pop(future), next(self._arrivals), future))
        while self._ended:
            if not (future := heapq.heappop(self._ended)[-1]).done():
                future.set_result(None)
                return True
        return False

    def _all_blocked(self) -> dict[object, _Blocked] | None:
        """By what each task awaits. None if any may go on by itself."""
        if self._steps.running or not (self._open and (root := self._scope.task)):
            return None
        tasks = {root, *(task for task in self._scope.own_tasks() if not task.done())}
        found: dict[object, _Blocked] = {}
        for task in tasks:
            future = task._fut_waiter  # type: ignore[attr-defined]
            found[future] = self._is_blocked(task, future, tasks)
            if not found[future]:
                return None
        return found

    def _is_blocked(self, task: "Task", future: Any, tasks: "set[Task]") -> _Blocked:
        """Asyncio has no word for what a task waits for, but its stack shows it."""
        if future is None or future.done():
            return _Blocked.NO
        parts = getattr(future, "_children", [future])  # those of `gather`
        if future in self._open or all(part in tasks or part.done() for part in parts):
            return _Blocked.YES
        frames = list(_frames(task.get_coro()))
        caller = next(
            (frame for frame in reversed(frames) if not _module(frame).startswith("asyncio.")), None
        )
        if not frames or self._scope.is_a_librarys(caller):
            return _Blocked.NO
        if (_module(last := frames[-1]), last.f_code.co_name) in _JOINING:
            awaited = last.f_locals.get("fs", ())
            return _Blocked(_Blocked.YES * all(each in tasks or each.done() for each in awaited))
        return (
            _Blocked.MAYBE
            if _module(last) in _SIGNALLING or last.f_code.co_name == "wait_for"
            else _Blocked.NO
        )


def _frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
