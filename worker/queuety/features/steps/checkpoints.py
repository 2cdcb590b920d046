"""What one attempt knows of the work that its job has done so far, and how it adds to that."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent import futures
from concurrent.futures import Future
from typing import Any, Protocol

import msgspec

from queuety import checks
from queuety.errors import PayloadError, Unstorable, UsageError
from queuety.jobs import payloads
from queuety.jobs.payloads import arrival
from queuety.jobs.time_limits import TimeLimits
from queuety.models import CHECKPOINT, Claim

MAX_BYTES = 1024 * 1024  # of a checkpoint, and of all the names and values of `once` together

_WAIT_SECONDS = 0.25


class HandedBack(BaseException):
    """Raised at a checkpoint to end the attempt at no cost. `except Exception` lets it by."""


def is_only(error: BaseException, kind: type[BaseException]) -> bool:
    """A task group wraps what a checkpoint raises in one of its tasks."""
    return error.split(kind)[1] is None if isinstance(error, BaseExceptionGroup) else isinstance(error, kind)


class Store(Protocol):
    def save(self, claim: Claim, name: str, text: str) -> Future[None]:
        """The future raises what should stop the job, if the claim has ended."""

    def wants_jobs_back(self) -> bool: ...


class Checkpoints:
    def __init__(self, claim: Claim, store: Store, time_limits: TimeLimits) -> None:
        self._claim = claim
        self._store = store
        self._time_limits = time_limits
        self._values = dict(claim.checkpoints or {})
        self._once_bytes = sum(len(name) + len(text) for name, text in self._values.items() if name)
        self._lock = threading.Lock()
        # By step, for a job whose threads or tasks come to one at the same time.
        self._thread_locks: dict[str, threading.RLock] = {}
        self._task_locks: dict[str, asyncio.Lock] = {}

    def value(self, name: str) -> Any:
        """Each call gives a copy, as a later attempt would get it."""
        return msgspec.json.decode(self._values.get(name, "null"))

    def checkpoint(self, value: object) -> None:
        self._save(CHECKPOINT, _encode(value, "checkpoint"))
        self._leave_if_wanted()

    async def acheckpoint(self, value: object) -> None:
        await self._asave(CHECKPOINT, _encode(value, "checkpoint"))
        self._leave_if_wanted()

    def once(self, name: str, function: Callable[[], object]) -> Any:
        with self._thread_locks.setdefault(name := _step_name(name, function), threading.RLock()):
            if name not in self._values:
                if inspect.isawaitable(value := function()):
                    if inspect.iscoroutine(value):
                        value.close()
                    raise UsageError(f"the function of step {name} is async; use `await job.aonce(...)`")
                self._save(name, self._step_value(name, value))
        return self.value(name)

    async def aonce(self, name: str, function: Callable[[], Awaitable[object] | object]) -> Any:
        async with self._task_locks.setdefault(name := _step_name(name, function), asyncio.Lock()):
            if name not in self._values:
                if inspect.isawaitable(value := function()):
                    value = await value
                await self._asave(name, self._step_value(name, value))
        return self.value(name)

    def _step_value(self, name: str, value: object) -> str:
        text = _encode(value, f"value of step {name}")
        with self._lock:
            if (size := self._once_bytes + len(name) + len(text)) > MAX_BYTES:
                raise Unstorable(
                    f"with step {name}, the job's steps would keep {size:,} bytes, past the limit of"
                    f" {MAX_BYTES:,}; return less from them, and use checkpoint() for a long loop"
                )
            self._once_bytes = size
        return text

    def _save(self, name: str, text: str) -> None:
        """In an outage the job waits here, and its clock stands still."""
        saving = self._store.save(self._claim, name, text)
        while not futures.wait([saving], _WAIT_SECONDS).done:
            self._time_limits.extend(_WAIT_SECONDS)
        saving.result()
        self._values[name] = text

    async def _asave(self, name: str, text: str) -> None:
        saving = self._store.save(self._claim, name, text)
        waiting = asyncio.wrap_future(saving)
        waiting.add_done_callback(asyncio.Future.exception)  # or asyncio logs it, if this task is cancelled
        while not saving.done():
            if not (await asyncio.wait([waiting], timeout=_WAIT_SECONDS))[0]:
                self._time_limits.extend(_WAIT_SECONDS)
        saving.result()
        self._values[name] = text

    def _leave_if_wanted(self) -> None:
        if self._store.wants_jobs_back():
            raise HandedBack


def _step_name(name: str, function: object) -> str:
    if not callable(function):
        raise UsageError("once() takes a function, and not what it returns; write `lambda: ...`")
    return checks.name("the name of a step", name, 191)


def _encode(value: object, noun: str) -> str:
    """What does not fit buries the job: another attempt would repeat the work, and do no better."""
    try:
        text = payloads.encode_value(value, noun, MAX_BYTES)
        arrival.require_equal(value, msgspec.json.decode(text), annotated=False)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    except arrival.Changed as change:
        raise Unstorable(
            f"the {noun}: {change.cause}; it is read as plain JSON, so convert it first"
        ) from None
    return text
