"""Runs our plain code for an async caller, without blocking its event loop."""

import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from queuety.db.callers_connection import AsyncConnection, is_async
from queuety.lazy import asyncio

T = TypeVar("T")

_Statement = Callable[[], Awaitable[Any]]

# The connection of an atomic job, which uses it on the loop. If that is a plain one, we never yield with it:
# another job could block the loop on a row that it holds.
on_the_loop: contextvars.ContextVar[Any] = contextvars.ContextVar("queuety_on_the_loop", default=None)


async def run(work: Callable[[Any], T], connection: Any = None) -> T:
    """Call `work` on a thread, with the caller's connection in a form that the thread can use."""
    if connection is None:
        return await asyncio.to_thread(work, None)
    if connection is on_the_loop.get() and not is_async(connection):
        with loop_hidden():
            return work(connection)
    if hasattr(connection, "in_atomic_block"):  # Django's, which belongs to a thread
        with loop_hidden():
            if connection.in_atomic_block:  # this thread's: the loop was started inside `atomic()`
                return work(connection)
        done: T = await sys.modules["asgiref.sync"].sync_to_async(work)(connection)
        return done
    return await _Call(work, connection).result()


@contextmanager
def loop_hidden() -> Iterator[None]:
    """Hide the running loop, which a blocking call stops anyway. Django's ORM refuses to work beside one.

    These are the functions that asyncio exports for other implementations of loops and tasks.
    """
    with ExitStack() as stack:
        if loop := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(loop, task)
                stack.callback(asyncio._enter_task, loop, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, loop)
        yield


class _Call(Generic[T]):
    """Work on a caller's connection.

    It has a thread of its own, since it may wait for a lock whose holder needs a thread to go on. The
    statements of an async connection are awaited by the calling task, as if it had written them.
    """

    def __init__(self, work: Callable[[Any], T], connection: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._work = work
        self._connection = AsyncConnection(connection, self._in_task) if is_async(connection) else connection
        self._requests: asyncio.Queue[tuple[_Statement, Future[Any]] | None] = asyncio.Queue()
        self._outcome: Future[T] = Future()

    async def result(self) -> T:
        """A cancellation during a statement is the driver's to handle, and ends the work.

        One before the first sends none. One between statements waits for the last, so that the connection
        is never left with half of them, nor in use by the thread.
        """
        variables = contextvars.copy_context()
        threading.Thread(target=variables.run, args=(self._on_thread,), daemon=True).start()
        cancellation, has_begun = None, False
        while True:
            try:
                request = await self._requests.get()
            except asyncio.CancelledError as error:
                cancellation = error
                continue
            if request is None:
                break
            statement, reply = request
            if cancellation and not has_begun:
                reply.set_exception(cancellation)
                continue
            has_begun = True
            try:
                reply.set_result(await statement())
            except BaseException as error:
                reply.set_exception(error)
        if cancellation:
            raise cancellation
        return self._outcome.result()

    def _on_thread(self) -> None:
        try:
            self._outcome.set_result(self._work(self._connection))
        except BaseException as error:
            self._outcome.set_exception(error)
        self._loop.call_soon_threadsafe(self._requests.put_nowait, None)

    def _in_task(self, statement: _Statement) -> Any:
        reply: Future[Any] = Future()
        self._loop.call_soon_threadsafe(self._requests.put_nowait, (statement, reply))
        return reply.result()
