"""The one event loop of a worker, so that what a start hook connected still works in the jobs."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from queuety.models import OUR_THREADS
from queuety.worker.execute.task_scope import TaskFactory, TaskScope, Threads

T = TypeVar("T")

Start = tuple[Callable[[], Coroutine[Any, Any, None]], contextvars.Context]
Ended = tuple[object, BaseException | None]  # what was returned, or raised

_UNATTENDED_SECONDS = 0.02


class EventLoop:
    """Runs in the caller's thread, while the caller waits for something. It is made on first use.

    In between, a thread stands in for the caller, once a hook or a job has left something on the loop.
    """

    def __init__(self, most_threads: int | None = None) -> None:
        self._most_threads = most_threads
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing = threading.Event()
        self._stand_in: threading.Thread | None = None
        self._turn = threading.Lock()  # held by the thread that runs the loop
        self._caller_waits = False

    def finish(self, scope: TaskScope, lock: AbstractContextManager[object], value: object) -> object:
        """Await the value, if it is awaitable. `lock` keeps interruptions off while the job moves over."""
        if value is None or not inspect.isawaitable(value):
            return value
        return _unboxed(self._wait(scope, lock, value, contextvars.copy_context()))

    def call_hook(self, hook: Callable[[], object], variables: contextvars.Context) -> None:
        """What it sets in the `variables` stays there, whether it is plain or async."""
        if inspect.isawaitable(value := variables.run(hook)):
            _unboxed(self._wait(TaskScope(hook), nullcontext(), value, variables))
            self._keep_running()

    def interrupt(self, scope: TaskScope, error: BaseException) -> bool:
        """From a signal's handler, which runs in the middle of any task, and not only of the job's."""
        loop = self._loop
        if loop and scope.task and (task := asyncio.current_task(loop)) is not scope.task:
            loop.call_soon_threadsafe(scope.cancel, error)
            if not (task and scope.owns(task)):
                return True
        raise error

    def close(self) -> None:
        self._closing.set()
        if self._loop:
            self._dismiss_stand_in(self._loop)
            if self._turn.acquire(timeout=1):  # or a task blocks it
                self._loop.close()

    def _wait(
        self,
        scope: TaskScope,
        lock: AbstractContextManager[object],
        value: Awaitable[object],
        variables: contextvars.Context,
    ) -> Ended:
        if self._loop is None or self._loop.is_closed():
            self._loop = self._new_loop()
        try:
            self._dismiss_stand_in(loop := self._loop)
            with self._turn:
                task = _create_task(loop, _boxed(scope, value), variables)
                try:
                    return _run_until_done(loop, task)
                except BaseException:
                    if task.cancel():  # the alarm struck while the loop was waiting
                        _run_until_done(loop, asyncio.gather(task, return_exceptions=True))
                    raise
        finally:
            self._caller_waits = False
            if not self._stand_in and asyncio.all_tasks(self._loop):
                self._keep_running()

    def _keep_running(self) -> None:
        if not self._stand_in:
            self._stand_in = threading.Thread(target=self._run, name=f"{OUR_THREADS}loop", daemon=True)
            self._stand_in.start()

    def _run(self) -> None:
        """It lets a moment pass first, so that jobs which follow each other closely pay for no hand-over."""
        while not self._closing.wait(_UNATTENDED_SECONDS):
            if not self._caller_waits:
                with self._turn, suppress(BaseException):
                    if self._loop and not self._caller_waits:
                        self._loop.run_forever()

    def _dismiss_stand_in(self, loop: asyncio.AbstractEventLoop) -> None:
        def stop() -> None:
            if threading.current_thread() is self._stand_in:
                loop.stop()

        self._caller_waits = True
        if self._turn.locked():
            loop.call_soon_threadsafe(stop)

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(Threads(loop, self._most_threads, f"{OUR_THREADS}call"))
        return loop


class ThreadedEventLoop(EventLoop):
    """Runs in a thread of its own, for many jobs at once."""

    def __init__(self, concurrency: int) -> None:
        # asyncio's default of a few threads would make the jobs queue for `to_thread` and for DNS.
        super().__init__(most_threads=concurrency + 32)
        self._tasks: set[asyncio.Task[None]] = set()
        self._own = self._new_loop()
        self.thread = self._stand_in = threading.Thread(
            target=self._run, name=f"{OUR_THREADS}loop", daemon=True
        )
        self.thread.start()

    def start(self, starts: Iterable[Start]) -> None:
        self.call(self.create_tasks, starts)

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
        self,
        scope: TaskScope,
        lock: AbstractContextManager[object],
        value: Awaitable[object],
        variables: contextvars.Context,
    ) -> Ended:
        ended: SimpleQueue[Ended] = SimpleQueue()

        async def run() -> None:
            # Once this task has left the variables, since the caller may enter them next.
            self._own.call_soon(ended.put, await _boxed(scope, value))

        with lock:
            self.start([(run, variables)])
            scope.on_loop = True
        outcome = ended.get()
        with lock:
            scope.on_loop = False
        return outcome

    def create_tasks(self, starts: Iterable[Start]) -> None:
        """`start` for a caller on the loop."""
        for start in starts:
            task = _create_task(asyncio.get_running_loop(), start[0](), start[1])
            self._tasks.add(task)
            task.add_done_callback(partial(self._forget, start), context=contextvars.Context())

    def _forget(self, start: Start, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():  # before it had begun, by a job that cancels all tasks
            self.create_tasks([start])

    def _run(self) -> None:
        while not self._closing.is_set():
            # A job may stop the loop, or let SystemExit out of a task, and its neighbours must go on.
            with suppress(BaseException):
                self._own.run_forever()
        self._own.close()

    def _stop(self) -> None:
        self._closing.set()
        self._own.stop()


async def _boxed(scope: TaskScope, value: Awaitable[object]) -> Ended:
    """So that no odd error of the app's passes through asyncio's own code."""
    try:
        return await scope.run(value), None
    except BaseException as error:
        return None, error


def _unboxed(ended: Ended) -> object:
    returned, error = ended
    if error is not None:
        raise error
    return returned


def _run_until_done(loop: asyncio.AbstractEventLoop, future: asyncio.Future[T]) -> T:
    while True:
        with suppress(SystemExit):  # out of some other task. Whoever awaits that one gets it.
            return loop.run_until_complete(future)


def _create_task(
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T], variables: contextvars.Context
) -> asyncio.Task[T]:
    if not isinstance(factory := loop.get_task_factory(), TaskFactory):
        loop.set_task_factory(TaskFactory(factory))
    return asyncio.Task(coroutine, loop=loop, context=variables)
