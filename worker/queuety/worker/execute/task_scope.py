"""What an attempt has on the event loop, and which of that ends with it.

When a job fails, its own tasks are cancelled, as at the end of `asyncio.run`, or they would overlap its
retry. But a task that it has started may serve other jobs, as a client's DNS lookup does. That one goes on.
"""

import asyncio
import contextvars
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from types import FrameType
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from queuety.worker.execute import thread_calls

P = ParamSpec("P")
T = TypeVar("T")

Task = asyncio.Task[Any]

_INSTALLED = ("/site-packages/", "/dist-packages/")
_MAKERS_OF_TASKS = ("create_task", "ensure_future", "_ensure_future")

_scope: contextvars.ContextVar["TaskScope"] = contextvars.ContextVar("queuety_task_scope")


class _Origin:
    """Of one task. What a shared task starts is shared too."""

    __slots__ = ("is_shared", "parent")

    def __init__(self, parent: "_Origin | None", *, is_shared: bool) -> None:
        self.parent = parent
        self.is_shared = is_shared

    def is_spared(self) -> bool:
        origin: _Origin | None = self
        while origin and not origin.is_shared:
            origin = origin.parent
        return origin is not None


class TaskScope:
    """All that one attempt or hook has on the loop."""

    __slots__ = ("_calls", "_code", "_interruption", "_started", "calls_left", "on_loop", "task")

    def __init__(self, code: object = None) -> None:
        """`code` is the job's function or class."""
        self.on_loop = False  # its code runs there now, and not in a thread of its own
        self.task: Task | None = None
        self.calls_left: list[Future[Any]] = []  # what it had handed to threads, once it has ended
        self._code = code
        self._started: WeakKeyDictionary[Task, _Origin] | None = None
        self._calls: WeakKeyDictionary[Future[Any], weakref.ref[Task] | None] | None = None  # by their task
        self._interruption: BaseException | None = None

    async def run(self, awaitable: Awaitable[T]) -> T:
        _scope.set(self)
        self.task = asyncio.current_task()
        try:
            return await awaitable
        except BaseException as error:
            own, self.calls_left = self.own_tasks(), self._own_calls()
            self.task = None
            cancelled = [task for task in own if task.cancel()]
            if (is_stop := thread_calls.is_stop(error)) and self.calls_left:
                # A task that is in a step with an undo puts its cancellation off.
                await thread_calls.interrupt(
                    self._calls_apart_from(each for each in cancelled if not each.cancelling())
                )
            if cancelled:
                await asyncio.wait(cancelled)
            if not is_stop:  # after a stop they are among the leftovers
                await thread_calls.await_end(self.calls_left)
            if self._interruption is not None and issubclass(type(error), asyncio.CancelledError):
                raise self._interruption from error
            raise
        finally:
            if self._calls:
                self.calls_left = self._own_calls(*self.calls_left)
            self.task = self._interruption = None

    def cancel(self, error: BaseException) -> None:
        """On the loop's thread. `run` raises `error` in place of the cancellation."""
        if self.task:
            self._interruption = error
            self.task.cancel()

    def owns(self, task: Task) -> bool:
        return task is self.task or task in (self._started or ())

    def note_task(self, task: Task, parent: Task | None, maker: FrameType | None) -> None:
        """A library looks after the tasks that it makes, and `shield` says that one is to outlast its job."""
        started = self._started = self._started or WeakKeyDictionary()
        is_shared = self.is_a_librarys(maker) or not (parent is None or self.owns(parent))
        origin = started[task] = _Origin(started.get(parent) if parent else None, is_shared=is_shared)
        task.add_done_callback = partial(_add_done_callback, weakref.ref(task), origin)  # type: ignore[method-assign]

    def note_call(self, call: Future[Any], task: Task | None) -> None:
        self._calls = self._calls or WeakKeyDictionary()
        self._calls[call] = None if task in (None, self.task) else weakref.ref(task)

    def is_a_librarys(self, maker: FrameType | None) -> bool:
        while maker and maker.f_code.co_name in _MAKERS_OF_TASKS and _package(maker) == "asyncio":
            maker = maker.f_back
        if maker is None or not any(folder in maker.f_code.co_filename for folder in _INSTALLED):
            return False
        return _package(maker) != str(getattr(self._code, "__module__", "")).partition(".")[0]

    def own_tasks(self) -> list[Task]:
        started = list(self._started.items()) if self._started else []
        for task, origin in started:
            # `_callbacks` is the only sign of who awaits a task.
            waiters = (
                variables.get(_scope, self) for _, variables in getattr(task, "_callbacks", None) or ()
            )
            origin.is_shared |= any(waiter is not self for waiter in waiters)
        return [task for task, origin in started if not origin.is_spared()]

    def _calls_apart_from(self, tasks: Iterable[Task]) -> list[Future[Any]]:
        left_out, calls = set(tasks), self._calls.items() if self._calls else ()
        theirs = {call for call, task in calls if task and task() in left_out}
        return [call for call in self.calls_left if call not in theirs]

    def _own_calls(self, *known: Future[Any]) -> list[Future[Any]]:
        """All but those that a spared task still waits for."""

        def is_awaited(task: Task | None) -> bool:
            origin = task and self._started and self._started.get(task)
            return bool(task and not task.done() and (not origin or origin.is_spared()))

        calls = self._calls.items() if self._calls else ()
        return list({*known, *(call for call, task in calls if not (task and is_awaited(task())))})


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _add_done_callback(task: weakref.ref[Task], origin: _Origin, callback: Any, **options: Any) -> None:
    """Asyncio keeps no record that a task has been shielded, but `shield` gives it a callback."""
    origin.is_shared |= getattr(callback, "__qualname__", "").startswith("shield.")
    if (alive := task()) is not None:
        type(alive).add_done_callback(alive, callback, **options)


class TaskFactory:
    """Notes each new task in its scope. It wraps a factory that the app has set."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        inner = self._inner
        task = inner(loop, coroutine, **options) if inner else asyncio.Task(coroutine, loop=loop, **options)
        if scope := _scope.get(None):
            scope.note_task(task, asyncio.current_task(loop), sys._getframe(1))
        return task


class Threads(thread_calls.InterruptibleThreads):
    """The loop's default executor. It notes each call in its scope."""

    def __init__(self, loop: asyncio.AbstractEventLoop, most: int | None, name: str) -> None:
        super().__init__(most, name)
        self._loop = weakref.ref(loop)

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        if scope := _scope.get(None):
            scope.note_call(future, asyncio.current_task(self._loop()))
        return future
