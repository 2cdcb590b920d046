"""Waiting for jobs to end. All of a process's waiters share one poll."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from queuety import checks
from queuety.backoff import poll_pause
from queuety.db.database import Database
from queuety.errors import DatabaseUnavailable, JobCancelled, JobFailed, NotFound, UsageError
from queuety.features.encryption.keyring import Keyring
from queuety.jobs import context
from queuety.jobs.sql import details
from queuety.jobs.sql.details import Ending
from queuety.lazy import asyncio
from queuety.models import JobStatus, Seconds

_LONGEST_PAUSE = 0.25
_FIRST_LOOK_SECONDS = 1  # that a waiter is given beyond its timeout, so that even 0 gets an answer


class _Waiter(Struct, eq=False):
    job_id: int
    timeout: float | None
    since: float = msgspec.field(default_factory=time.monotonic)
    result: Future[str | None] = msgspec.field(default_factory=Future)

    @property
    def patience(self) -> float | None:
        return None if self.timeout is None else self.timeout + _FIRST_LOOK_SECONDS


class Results:
    """Each result is JSON packed with its types, or None where the job has completed without storing one."""

    def __init__(self, database: Callable[[], Database], keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._pollers: dict[int, _Poller] = {}  # by process, since a fork copies no thread

    def wait(self, job_id: int, timeout: Seconds | None) -> str | None:
        with self._waiting(job_id, timeout) as waiter:
            stored = waiter.result.result(waiter.patience)
        return stored and self._keyring.decrypt(stored)

    async def wait_async(self, job_id: int, timeout: Seconds | None) -> str | None:
        with self._waiting(job_id, timeout) as waiter:
            async with asyncio.timeout(waiter.patience):
                stored = await asyncio.wrap_future(waiter.result)
        return stored and self._keyring.decrypt(stored)

    @contextmanager
    def _waiting(self, job_id: int, timeout: Seconds | None) -> Iterator[_Waiter]:
        if context.attempt_if_any():
            raise UsageError(
                "a job may not wait for another, which may need its slot; use current_job().call(),"
                " after=, or app.jobs.get(id).result"
            )
        waiter = _Waiter(checks.job_id(job_id), None if timeout is None else checks.delay("timeout", timeout))
        self._database()  # its errors are the caller's
        poller = self._pollers.setdefault(os.getpid(), _Poller(self._database))
        poller.add(waiter)
        try:
            yield waiter
        except TimeoutError:
            cause = f": {poller.outage}" if poller.outage else f"; `queuety inspect {job_id}` says why"
            raise TimeoutError(f"job {job_id} has not ended within {waiter.timeout:g} s{cause}") from None
        finally:
            poller.remove(waiter)


class _Poller:
    """Has a thread for as long as anyone waits."""

    def __init__(self, database: Callable[[], Database]) -> None:
        self.outage: DatabaseUnavailable | None = None
        self._database = database
        self._waiters: set[_Waiter] = set()
        self._lock = threading.Lock()
        self._polling = False
        self._news = threading.Event()

    def add(self, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters.add(waiter)
            self._news.set()
            if not self._polling:
                threading.Thread(target=self._run, name="queuety-results", daemon=True).start()
                self._polling = True

    def remove(self, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters.discard(waiter)

    def _run(self) -> None:
        while waiters := self._take():
            self._look(waiters)
            now = time.monotonic()
            deadlines = (each.since + each.timeout - now for each in waiters if each.timeout is not None)
            pause = min([poll_pause(now - max(each.since for each in waiters), _LONGEST_PAUSE), *deadlines])
            time.sleep(least := poll_pause(0, _LONGEST_PAUSE))  # however many come, this bounds the reads
            self._news.wait(max(pause - least, 0))

    def _take(self) -> list[_Waiter]:
        with self._lock:
            self._news.clear()
            self._polling = bool(self._waiters)
            return list(self._waiters)

    def _look(self, waiters: list[_Waiter]) -> None:
        began, endings = time.monotonic(), {}
        try:
            endings = self._database().run(lambda db: details.endings(db, {each.job_id for each in waiters}))
            self.outage = None
        except DatabaseUnavailable as error:
            self.outage = error
        except Exception as error:
            for waiter in waiters:
                self._answer(waiter, error)
        for waiter in waiters:
            if waiter.job_id in endings:
                self._answer(waiter, _outcome(waiter.job_id, endings[waiter.job_id]))
            elif waiter.timeout is not None and began >= waiter.since + waiter.timeout:
                self._answer(waiter, TimeoutError())

    def _answer(self, waiter: _Waiter, answer: str | Exception | None) -> None:
        self.remove(waiter)
        with suppress(InvalidStateError):  # its task has been cancelled
            if isinstance(answer, Exception):
                waiter.result.set_exception(answer)
            else:
                waiter.result.set_result(answer)


def _outcome(job_id: int, ending: Ending | None) -> str | Exception | None:
    if ending is None:
        return no_such_job(job_id)
    if ending.status == JobStatus.COMPLETED:
        return ending.result
    if ending.status == JobStatus.CANCELLED:
        return JobCancelled(f"job {job_id} was cancelled{f': {ending.error}' if ending.error else ''}")
    return JobFailed(f"job {job_id} was buried: {ending.error}")


def no_such_job(job_id: int) -> NotFound:
    return NotFound(f"there is no job {job_id}; it may have been purged, or not be committed yet")
