"""The one event loop of a worker, so that what a start hook connected still works in the jobs."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from queuety.models import OUR_THREADS
from queuety.worker.execute import thread_calls

P = ParamSpec("P")
T = TypeVar("T")

Start = tuple[Coroutine[Any, Any, None], contextvars.Context]

_scope: contextvars.ContextVar["TaskScope"] = contextvars.ContextVar("queuety_task_scope")


class TaskScope:
    """All that one attempt or hook has on the loop."""

    __slots__ = ("_interruption", "calls", "on_loop", "others", "task")

    def __init__(self) -> None:
        self.on_loop = False  # its code runs there now, and not in a thread of its own
        self.task: asyncio.Task[Any] | None = None
        self.others: WeakSet[asyncio.Task[Any]] | None = None  # the tasks that it has started
        self.calls: WeakSet[Future[Any]] | None = None  # and what it has handed to threads
        self._interruption: BaseException | None = None

    async def run(self, awaitable: Awaitable[T]) -> T:
        _scope.set(self)
        self.task = asyncio.current_task()
        try:
            return await awaitable
        except BaseException as error:
            self.task = None
            if self.calls and thread_calls.is_stop(error):
                await thread_calls.interrupt(list(self.calls))
            # Or they would go on after the attempt. After a success they may be a shared client's.
            if started := [task for task in list(self.others or ()) if task.cancel()]:
                await asyncio.wait(started)
            if self._interruption and isinstance(error, asyncio.CancelledError):
                raise self._interruption from error
            raise
        finally:
            self.task = self._interruption = None

    def cancel(self, error: BaseException) -> None:
        """On the loop's thread. `run` raises `error` in place of the cancellation."""
        if self.task:
            self._interruption = error
            self.task.cancel()

    def owns(self, task: asyncio.Task[Any]) -> bool:
        return task is self.task or task in (self.others or ())


class _Threads(thread_calls.InterruptibleThreads):
    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        if scope := _scope.get(None):
            scope.calls = scope.calls or WeakSet()
            scope.calls.add(future)
        return future


class _TaskFactory:
    """Notes each new task in its scope. It wraps a factory that the app has set."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        inner = self._inner
        task = inner(loop, coroutine, **options) if inner else asyncio.Task(coroutine, loop=loop, **options)
        if scope := _scope.get(None):
            scope.others = scope.others or WeakSet()
            scope.others.add(task)
        return task


class EventLoop:
    """Runs in the caller's thread, while the caller waits for something. It is made on first use."""

    def __init__(self, most_threads: int | None = None) -> None:
        self._most_threads = most_threads
        self._loop: asyncio.AbstractEventLoop | None = None

    def finish(self, scope: TaskScope, lock: AbstractContextManager[object], value: object) -> object:
        """Await the value, if it is awaitable. `lock` keeps interruptions off while the job moves over."""
        if value is None or not inspect.isawaitable(value):
            return value
        return self._wait(scope, lock, value)

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def _wait(
        self, scope: TaskScope, lock: AbstractContextManager[object], value: Awaitable[object]
    ) -> object:
        if self._loop is None or self._loop.is_closed():
            self._loop = self._new_loop()
        task = _create_task(self._loop, scope.run(value), contextvars.copy_context())
        try:
            return self._loop.run_until_complete(task)
        except BaseException:
            if task.cancel():  # the alarm struck while the loop was waiting
                self._loop.run_until_complete(asyncio.gather(task, return_exceptions=True))
            raise

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_Threads(self._most_threads, f"{OUR_THREADS}call"))
        return loop


class ThreadedEventLoop(EventLoop):
    """Runs in a thread of its own, for many jobs at once."""

    def __init__(self, concurrency: int) -> None:
        # asyncio's default of a few threads would make the jobs queue for `to_thread` and for DNS.
        super().__init__(most_threads=concurrency + 32)
        self.thread = threading.Thread(target=self._run, name=f"{OUR_THREADS}loop", daemon=True)
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False
        self._own = self._new_loop()
        self.thread.start()

    def start(self, starts: Iterable[Start]) -> None:
        self.call(self._create_tasks, starts)

    def call(self, function: Callable[..., object], *args: object) -> None:
        self._own.call_soon_threadsafe(function, *args, context=contextvars.Context())

    def cancel(self, scope: TaskScope, error: BaseException) -> None:
        # One turn later, when a task that has only just been made has begun.
        self.call(lambda: asyncio.get_running_loop().call_soon(scope.cancel, error))

    def current_task(self) -> asyncio.Task[Any] | None:
        return asyncio.current_task(self._own)

    def close(self) -> None:
        self.call(self._stop)
        self.thread.join(1)

    def _wait(
        self, scope: TaskScope, lock: AbstractContextManager[object], value: Awaitable[object]
    ) -> object:
        ended: SimpleQueue[tuple[object, BaseException | None]] = SimpleQueue()

        async def run() -> None:
            try:
                ended.put((await scope.run(value), None))
            except BaseException as error:
                ended.put((None, error))

        with lock:
            self.start([(run(), contextvars.copy_context())])
            scope.on_loop = True
        returned, error = ended.get()
        with lock:
            scope.on_loop = False
        if error:
            raise error
        return returned

    def _create_tasks(self, starts: Iterable[Start]) -> None:
        for coroutine, variables in starts:
            task = _create_task(asyncio.get_running_loop(), coroutine, variables)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _run(self) -> None:
        while not self._closing:
            # A job may stop the loop, or let SystemExit out of a task, and its neighbours must go on.
            with suppress(BaseException):
                self._own.run_forever()
        self._own.close()

    def _stop(self) -> None:
        self._closing = True
        self._own.stop()


def _create_task(
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T], variables: contextvars.Context
) -> asyncio.Task[T]:
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))
    return asyncio.Task(coroutine, loop=loop, context=variables)
