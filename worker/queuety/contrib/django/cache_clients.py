"""The cache clients of jobs. No two jobs have one at the same time, and each is closed after its job.

They are used again, since some backends, such as Redis's, keep their connection when they are closed.
"""

import logging
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.core.cache import BaseCache, caches

from queuety.worker.execute import thread_calls

log = logging.getLogger("queuety")

Unused = defaultdict[str, list[BaseCache]]  # by alias


class Borrowed:
    """The clients of one job. They go back when no context has this: a task may outlast its job."""

    def __init__(self) -> None:
        self.clients: list[BaseCache] = []
        self.unused: Unused = defaultdict(list)  # those of its tasks that have ended
        self.returns: list[weakref.finalize[[BaseCache], Borrowed]] = []

    def close(self) -> None:
        _close(self.clients)


class _Loan:
    """Kept beside a client, and so gone when no task or call of the job has that client any more."""


_borrowed: ContextVar[Borrowed | None] = ContextVar("queuety_borrowed_caches", default=None)


class CacheClients:
    def __init__(self) -> None:
        self._unused: Unused = defaultdict(list)
        caches.create_connection = self._lend  # type: ignore[method-assign]

    @contextmanager
    def lent_to(self, job: Borrowed) -> Iterator[None]:
        """In this context, in the place of the clients that it has inherited."""
        _forget()
        before = _borrowed.set(job)
        try:
            yield
        except BaseException as error:
            if thread_calls.is_stop(error):  # it may have left a reply for the next job to read
                for each in job.returns:
                    each.detach()
            raise
        finally:
            if job.clients:
                _forget()
            _borrowed.reset(before)

    def close(self, *, forget: bool) -> None:
        """Those of this context. No job may be running."""
        _close(caches.all(initialized_only=True))
        self._unused = defaultdict(list)
        if forget:
            _forget()

    def _lend(self, alias: str) -> BaseCache:
        create = type(caches).create_connection
        if (job := _borrowed.get()) is None:
            return create(caches, alias)
        if (client := _take(job.unused[alias])) is None:
            if (client := _take(self._unused[alias])) is None:
                client = create(caches, alias)
            job.clients.append(client)
            job.returns.append(weakref.finalize(job, self._unused[alias].append, client))
        setattr(_local(), f"loan of {alias}", loan := _Loan())
        weakref.finalize(loan, job.unused[alias].append, client)
        return client


def _take(unused: list[BaseCache]) -> BaseCache | None:
    try:
        return unused.pop()
    except IndexError:
        return None


def _local() -> Any:
    """Where Django keeps the clients. `caches.all` does not tell their aliases."""
    return vars(caches)["_connections"]


def _forget() -> None:
    for alias in caches:
        if hasattr(_local(), alias):
            del caches[alias]


def _close(clients: Iterable[BaseCache]) -> None:
    for client in clients:
        try:
            client.close()
        except Exception as error:  # the job's outcome stands
            log.warning("cannot close a %s: %r", type(client).__name__, error)
