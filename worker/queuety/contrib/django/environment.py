"""Each job is treated like a request: it has state and clients of its own, which are closed after it."""

import asyncio
import threading
from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar

from queuety.contrib.django import local_state, under_test
from queuety.contrib.django.cache_clients import Borrowed, CacheClients
from queuety.contrib.django.orm import OrmEnvironment
from queuety.jobs.context import Environment
from queuety.models import OUR_THREADS

_has_thread = ContextVar("queuety_has_thread", default=False)


class DjangoEnvironment(Environment):
    connects_jobs = True

    def __init__(self) -> None:
        self._orm = OrmEnvironment()
        self._caches = CacheClients()

    @contextmanager
    def on_thread(self) -> Iterator[None]:
        local_state.copy(only_values=_runs_beside_others())
        with self._orm.on_thread(), closing(borrowed := Borrowed()), self._own_caches(borrowed):
            entered = _has_thread.set(True)
            try:
                yield
            finally:
                _has_thread.reset(entered)

    def on_loop(self, job: Awaitable[object]) -> Awaitable[object]:
        return self._with_own_state(self._orm.on_loop(job))

    def close(self) -> None:
        """Close what the caller has opened, and all that jobs have left. No job may be running."""
        self._caches.close(forget=not _is_a_tests_own())
        self._orm.close()

    async def _with_own_state(self, job: Awaitable[object]) -> object:
        local_state.copy(only_values=not _has_thread.get())  # on its thread, all is the job's own already
        borrowed = Borrowed()
        try:
            with self._own_caches(borrowed):
                return await job
        finally:
            if borrowed.clients:
                await asyncio.to_thread(borrowed.close)

    def _own_caches(self, borrowed: Borrowed) -> AbstractContextManager[None]:
        return nullcontext() if _is_a_tests_own() else self._caches.lent_to(borrowed)


def _runs_beside_others() -> bool:
    return threading.current_thread().name.startswith(OUR_THREADS)


def _is_a_tests_own() -> bool:
    """There a job uses the test's cache clients, which the test may have patched."""
    return under_test.tests_run() and not _runs_beside_others()
