"""Each job is treated like a request: it has state and clients of its own, which are closed after it."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from django.core.cache import BaseCache, caches

from queuety.contrib.django import local_state, under_test
from queuety.contrib.django.orm import OrmEnvironment
from queuety.jobs.context import Environment
from queuety.models import OUR_THREADS
from queuety.worker.execute import thread_calls

log = logging.getLogger("queuety")

Clients = Mapping[str, BaseCache]  # by alias

_has_thread = ContextVar("queuety_has_thread", default=False)


class DjangoEnvironment(Environment):
    """A thread uses its cache clients again, as under WSGI. An async job has new ones, as under ASGI."""

    def __init__(self) -> None:
        self._orm = OrmEnvironment()
        self._kept = threading.local()

    @contextmanager
    def on_thread(self) -> Iterator[None]:
        local_state.copy(only_values=_runs_beside_others())
        _use(vars(self._kept).pop("clients", {}))
        with self._orm.on_thread():
            entered, is_sound = _has_thread.set(True), True
            try:
                yield
            except BaseException as error:
                is_sound = not thread_calls.is_stop(error)  # or a reply may be left for the next job to read
                raise
            finally:
                _has_thread.reset(entered)
                _close(clients := _clients())
                self._kept.clients = clients if is_sound else {}

    def on_loop(self, job: Awaitable[object]) -> Awaitable[object]:
        return _with_own_state(self._orm.on_loop(job))

    def close(self) -> None:
        """Close what the caller has opened, and all that jobs have left. No job may be running."""
        _close(_clients())
        _use({})  # some backends keep their connection when they are closed
        self._kept = threading.local()
        self._orm.close()


async def _with_own_state(job: Awaitable[object]) -> object:
    local_state.copy(only_values=not _has_thread.get())  # on its thread, all is the job's own already
    _use({})
    try:
        return await job
    finally:
        if clients := _clients():
            await asyncio.to_thread(_close, clients)


def _runs_beside_others() -> bool:
    return threading.current_thread().name.startswith(OUR_THREADS)


def _clients() -> Clients:
    return {alias: caches[alias] for alias in caches if hasattr(caches._connections, alias)}  # type: ignore[attr-defined]


def _use(clients: Clients) -> None:
    """In the place of those that the context has inherited, unless they are a test's, and may be patched."""
    if under_test.tests_run() and not _runs_beside_others():
        return
    for alias in _clients():
        del caches[alias]
    for alias, client in clients.items():
        caches[alias] = client


def _close(clients: Clients) -> None:
    for alias, client in clients.items():
        try:
            client.close()
        except Exception as error:  # the job's outcome stands
            log.warning("cannot close the cache %r: %r", alias, error)
