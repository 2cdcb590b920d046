"""The ORM's connections around each job, cleaned up as Django does around each request.

A connection belongs to a thread. A plain job uses those of its own thread. An async job's ORM calls go
through `sync_to_async`, and it is lent a thread for them, so that no other job's query holds it up.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from queuety.contrib.django.idle_connections import IdleConnections
from queuety.db.primary import Moves
from queuety.jobs.context import Environment
from queuety.worker.execute import thread_calls

log = logging.getLogger("queuety")

P = ParamSpec("P")
T = TypeVar("T")

Connections = Sequence[BaseDatabaseWrapper]

# A job that is stopped waits for the threads that it has started, but not for those with this prefix.
_OUR_THREADS = "queuety-"
_MOVES = "_queuety_moves"


class OrmEnvironment(Environment):
    def __init__(self) -> None:
        self._idle = IdleConnections()
        self._free_threads: list[_OrmThread] = []

    @contextmanager
    def on_thread(self) -> Iterator[None]:
        self._idle.take()
        joined = _in_transactions()  # a TestCase's, which a clean-up would end
        _drop_stale(but=joined)
        _tidy(but=joined)
        interrupted = False
        try:
            yield
        except BaseException as error:
            interrupted = thread_calls.is_stop(error)
            raise
        finally:
            kept = _tidy(but=joined, interrupted=interrupted)
            if kept and threading.current_thread().name.startswith(_OUR_THREADS):
                self._idle.put(kept)

    def on_loop(self, job: Awaitable[object]) -> Awaitable[object]:
        """The job joins the transactions of the thread that waits for it: a TestCase's, or a middleware's."""
        return self._with_thread(job, _in_transactions())

    def close(self) -> None:
        """Close all but a transaction of the caller's. No job may be running."""
        while self._free_threads:
            self._free_threads.pop().shutdown()
        self._idle.close()
        for connection in _opened():
            if not connection.in_atomic_block:
                _discard(connection)

    async def _with_thread(self, job: Awaitable[object], joined: Connections) -> object:
        try:
            thread = self._free_threads.pop()
        except IndexError:
            thread = _OrmThread(self._idle)
        thread.lend(joined)
        try:
            return await job
        except BaseException as error:
            if thread_calls.is_stop(error):
                await thread.interrupt()
            raise
        finally:
            # After a cancellation this also waits for the call that was running, so no retry overlaps it.
            await thread.take_back()
            self._free_threads.append(thread)


class _OrmThread(thread_calls.InterruptibleThreads):
    """Where `sync_to_async` runs the calls of one job after another. One that makes none costs nothing."""

    def __init__(self, idle: IdleConnections) -> None:
        super().__init__(1, f"{_OUR_THREADS}orm")
        self._idle = idle
        self._joined: Connections = ()
        self._is_used = self._is_interrupted = False
        self._calls: WeakSet[Future[Any]] = WeakSet()
        self._context = ThreadSensitiveContext()

    def lend(self, joined: Connections) -> None:
        """To the current task. Entering the context would start a thread, and connect, for each job."""
        self._joined = joined
        SyncToAsync.context_to_thread_executor[self._context] = self
        SyncToAsync.thread_sensitive_context.set(self._context)
        if asyncio.get_running_loop() not in AsyncToSync.loop_thread_executors:
            # Or a worker that an async test runs would send the calls to the thread that it blocks.
            AsyncToSync.executors.current = None

    async def interrupt(self) -> None:
        if calls := [call for call in self._calls if not call.done()]:
            self._is_interrupted = True
            await thread_calls.interrupt(calls)

    async def take_back(self) -> None:
        if self._is_used:
            self._is_used = False
            await asyncio.shield(asyncio.wrap_future(super().submit(self._end, self._joined)))

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if not self._is_used:
            self._is_used = True
            super().submit(self._begin, self._joined)
        self._calls.add(call := super().submit(function, *args, **kwargs))
        return call

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        SyncToAsync.context_to_thread_executor.pop(self._context, None)
        super().shutdown(wait, cancel_futures=cancel_futures)

    def _begin(self, joined: Connections) -> None:
        self._idle.take()
        _drop_stale()
        _tidy()
        for connection in joined:
            _discard(connections[connection.alias])
            connection.inc_thread_sharing()
            connections[connection.alias] = connection

    def _end(self, joined: Connections) -> None:
        for connection in joined:
            del connections[connection.alias]
            connection.dec_thread_sharing()
        self._idle.put(_tidy(interrupted=self._is_interrupted))
        self._is_interrupted = False


def _opened() -> Connections:
    return [each for each in connections.all(initialized_only=True) if each.connection is not None]


def _in_transactions() -> Connections:
    return [each for each in _opened() if each.in_atomic_block]


def _drop_stale(*, but: Connections = ()) -> None:
    """Those from before the primary last moved. A job that only reads would never notice."""
    if not ((moves := Moves.of_worker) and moves.count):
        return
    for connection in _opened():
        if (
            connection.vendor == "mysql"
            and vars(connection).get(_MOVES) != moves.count
            and connection not in but
        ):
            _discard(connection)
            vars(connection)[_MOVES] = moves.count


def _tidy(*, but: Connections = (), interrupted: bool = False) -> Connections:
    """Close what is broken or past CONN_MAX_AGE, and return the rest. An interruption may strike anywhere."""
    kept = []
    for connection in _opened():
        if connection in but:
            continue
        if not interrupted and (connection.in_atomic_block or not connection.autocommit):
            log.warning("the job left a transaction open on %r, which is rolled back", connection.alias)
        if interrupted or connection.in_atomic_block:
            _discard(connection)
            continue
        connection.queries_log.clear()  # under DEBUG it would fill up
        # A worker may be idle for longer than the server waits, so it needs CONN_HEALTH_CHECKS.
        connection.health_check_enabled = True
        with suppress(Exception):  # Django forgets a connection even if closing it fails
            connection.close_if_unusable_or_obsolete()
        if connection.connection is not None:
            kept.append(connection)
    return kept


def _discard(connection: BaseDatabaseWrapper) -> None:
    """Closing rolls back, but Django would then wait for the end of an `atomic` block that never comes."""
    connection.in_atomic_block = False
    with suppress(Exception):
        connection.close()
