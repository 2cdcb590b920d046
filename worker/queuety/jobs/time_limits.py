"""Nested time limits on the running job. They raise JobTimeout in it; a supervisor kills what stays."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from queuety.errors import JobTimeout

KILL_GRACE_SECONDS = 5


class Source(IntEnum):
    SETTING = 1  # holds only while the job has no limit of its own
    OPTION = 2
    MIDDLEWARE = 3

    def describe(self, seconds: float) -> str:
        name = {
            Source.SETTING: "QUEUETY_MAX_EXECUTION_TIME",
            Source.OPTION: "its timeout option",
            Source.MIDDLEWARE: "its Timeout middleware",
        }[self]
        return f"the job ran past the time limit of {seconds:g} s set by {name}"


@dataclass(slots=True, eq=False)
class Limit:
    source: Source
    seconds: float
    deadline: float
    fired: bool = False

    def error(self) -> JobTimeout:
        return JobTimeout(self.source.describe(self.seconds))


class TimeLimits:
    def __init__(self, announce: Callable[[Limit | None], None]) -> None:
        """`announce` is told of the earliest limit in force whenever that changes."""
        self._announce = announce
        self._limits: list[Limit] = []
        self.passed: Limit | None = None  # the last to strike

    @contextmanager
    def limit(self, seconds: float, source: Source) -> Iterator[None]:
        """A block that outlasts its limit fails, even if it swallowed the exception. 0 is no limit."""
        if not seconds:
            yield
            return
        limit = Limit(source, seconds, time.monotonic() + seconds)
        with self._only([*(outer for outer in self._limits if outer.source is not Source.SETTING), limit]):
            try:
                yield
            except JobTimeout:
                raise
            except Exception as error:
                if limit.fired:
                    raise limit.error() from error
                raise
        if time.monotonic() >= limit.deadline:
            raise limit.error()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._only([]):
            yield

    @contextmanager
    def _only(self, limits: list[Limit]) -> Iterator[None]:
        """Put these limits in force. The clock of each one that they leave out stands still."""
        before, since = self._limits, time.monotonic()
        try:
            self._enforce(limits)
            yield
        finally:
            for limit in before:
                if limit not in limits:
                    limit.deadline += time.monotonic() - since
            self._enforce(before)

    def _enforce(self, limits: list[Limit]) -> None:
        self._limits = limits
        self._announce(min(limits, key=lambda limit: limit.deadline, default=None))
        if threading.current_thread() is not threading.main_thread():
            return  # no signal reaches this thread, so a limit is only found out at its end
        if pending := [limit.deadline for limit in limits if not limit.fired]:
            signal.signal(signal.SIGALRM, self._fire)  # each time, since a job may have put in its own
            signal.setitimer(signal.ITIMER_REAL, min(max(min(pending) - time.monotonic(), 1e-6), 1e8))
        else:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _fire(self, *_: object) -> None:
        now = time.monotonic()
        passed = [limit for limit in self._limits if not limit.fired and limit.deadline <= now]
        for limit in passed:
            limit.fired = True
        self._enforce(self._limits)
        if passed:
            self.passed = passed[0]
            raise passed[0].error()
