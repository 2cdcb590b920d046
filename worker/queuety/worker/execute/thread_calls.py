"""The calls that an async job hands to threads. When the job is stopped, they are stopped too.

Otherwise one would go on to commit its transaction, after its attempt had been counted as failed.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from queuety.errors import JobCancelled, JobTimeout
from queuety.jobs.time_limits import Interrupted
from queuety.worker.execute.thread_exceptions import raise_in

P = ParamSpec("P")
T = TypeVar("T")

OUR_CALL = "queuety_call"  # an attribute of each future of these threads, whose job is known

_LOOK_SECONDS = 0.005


class _Call:
    thread: int | None = None  # while it runs

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        try:
            self.thread = threading.get_ident()
            return function(*args, **kwargs)
        finally:
            self.thread = None

    def interrupt(self) -> bool:
        thread = self.thread
        return thread is not None and raise_in(thread, Interrupted(), lambda: self.thread is not None)


class InterruptibleThreads(ThreadPoolExecutor):
    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit((call := _Call()).run, function, *args, **kwargs)
        setattr(future, OUR_CALL, call)
        return future


def is_stop(error: BaseException) -> bool:
    """Whether it stops a job from outside, and so may strike anywhere."""
    return issubclass(type(error), JobTimeout | JobCancelled) or not issubclass(type(error), Exception)


async def interrupt(calls: Iterable[Future[Any]]) -> None:
    """Returns when each has been told to stop, or has ended."""
    left = [future for future in calls if not future.cancel()]
    while left := [future for future in left if not (future.done() or getattr(future, OUR_CALL).interrupt())]:
        await asyncio.sleep(_LOOK_SECONDS)


async def await_end(calls: Iterable[Future[Any]]) -> None:
    left = [future for future in calls if not future.cancel()]
    while left := [future for future in left if not future.done()]:
        await asyncio.sleep(_LOOK_SECONDS)
