"""Nested time limits on the running job. They raise JobTimeout in it; a supervisor kills what stays."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from operator import attrgetter
from typing import NoReturn

from msgspec import Struct

from queuety.errors import JobCancelled, JobTimeout

KILL_GRACE_SECONDS = 5
CANCELLED = "the job was cancelled"

_DEADLINE = attrgetter("deadline")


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


class Limit(Struct, eq=False):
    source: Source
    seconds: float
    deadline: float
    raises: type[BaseException] | None = None  # in the job, in the place of JobTimeout
    grace: float = 0  # until the job is killed, if not the usual. With infinity the limit is soft.
    fired: bool = False

    @property
    def is_soft(self) -> bool:
        """The job may catch what it raises, go on, and succeed."""
        return self.grace == math.inf

    def error(self) -> JobTimeout:
        return JobTimeout(self.source.describe(self.seconds))

    def interruption(self) -> BaseException:
        return self.raises() if self.raises else self.error()


@contextmanager
def borrowed_alarm() -> Iterator[None]:
    """For time limits in a process that is not ours: whatever the caller had set is put back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler, timer = signal.getsignal(signal.SIGALRM), signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


class TimeLimits:
    """On the main thread the alarm enforces them. For any other, another thread calls `strike`."""

    def __init__(self, announce: Callable[[Limit | None], None], *, by_alarm: bool) -> None:
        """`announce` is told of the earliest hard limit in force whenever that changes."""
        self.announce = announce
        self._limits: list[Limit] = []
        self.passed: Limit | None = None  # the last to strike
        # Held while the limits change, so that no strike comes for a limit that has been lifted.
        self.lock = threading.RLock()
        self.interruptible = False  # true while the job's own code may be running
        self.cancelled: Callable[[], bool] = bool  # asked whenever the alarm rings
        self.was_cancelled = False  # the job has been told so, whatever it made of that
        self.cancel_raises: type[BaseException] = JobCancelled
        self._cancel_holders: set[object] = set()
        self.deliver: Callable[[BaseException], bool] = _raise  # what the alarm has for the job
        self.gets_signals = by_alarm and threading.current_thread() is threading.main_thread()
        if self.gets_signals:
            signal.signal(signal.SIGALRM, self._on_alarm)

    def limit(
        self,
        seconds: float,
        source: Source,
        raises: type[BaseException] | None = None,
        grace: float = 0,
    ) -> AbstractContextManager[None]:
        """A block that outlasts a hard limit raises JobTimeout, even if it swallowed that. 0 is no limit."""
        self.interruptible = True
        if not seconds:
            return nullcontext()
        return _Limited(self, Limit(source, seconds, time.monotonic() + seconds, raises, grace))

    def lift_soft(self) -> None:
        with self.lock:
            for limit in self._limits:
                limit.fired |= limit.is_soft

    def is_overdue(self, now: float) -> bool:
        return any(limit.deadline <= now and not limit.fired for limit in self._limits)

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, since, interruptible = self._limits, time.monotonic(), self.interruptible
        try:
            self.end()
            yield
        finally:
            self._restore(before, since, kept=[])
            self.interruptible = interruptible

    @property
    def is_cancellable(self) -> bool:
        return self.interruptible and not self._cancel_holders

    @property
    def seconds_left(self) -> float:
        return min(map(_DEADLINE, self._hard), default=math.inf) - time.monotonic()

    @property
    def _hard(self) -> list[Limit]:
        return [limit for limit in self._limits if not limit.is_soft]

    def hold_cancel(self, holder: object) -> None:
        """Until `let_cancel`, the job is not told that it has been cancelled. Its time limits still hold."""
        with self.lock:
            self._cancel_holders.add(holder)

    def let_cancel(self, holder: object) -> None:
        self._cancel_holders.discard(holder)

    def end(self) -> None:
        """From here on nothing more is raised in the job's thread."""
        with self.lock:
            self.interruptible = False
            if self._limits:
                self._enforce([])

    def require_time_left(self) -> None:
        """Also for code that has swallowed the exception, or has outlasted its attempt in a thread."""
        if late := [limit for limit in self._hard if limit.deadline <= time.monotonic()]:
            raise late[0].error()
        if self.passed and not self.interruptible:
            raise self.passed.error()

    def extend(self, seconds: float) -> None:
        """For time in which the job could not run."""
        with self.lock:
            for limit in self._limits:
                limit.deadline += 0 if limit.fired else seconds
            if self._limits:  # or it would take back what is announced for an attempt that has ended
                self._enforce(self._limits)

    def strike(self, now: float, deliver: Callable[[BaseException], bool]) -> None:
        """Interrupt the job once for each limit that has passed. `deliver` may say that it cannot yet."""
        with self.lock:
            if passed := [limit for limit in self._limits if not limit.fired and limit.deadline <= now]:
                for limit in passed:
                    limit.fired = True
                gravest = min(passed, key=attrgetter("is_soft"))
                if not gravest.is_soft:
                    self.passed = gravest
                self._enforce(self._limits)
                if not deliver(gravest.interruption()):
                    for limit in passed:
                        limit.fired = False

    def _restore(self, before: list[Limit], since: float, kept: list[Limit]) -> None:
        """The clock of each limit that was left out has stood still."""
        for limit in before:
            if limit not in kept:
                limit.deadline += time.monotonic() - since
        self._enforce(before)

    def _enforce(self, limits: list[Limit]) -> None:
        with self.lock:
            self._limits = limits
            self.announce(min(self._hard, key=_DEADLINE, default=None) if limits else None)
        if not self.gets_signals:
            return
        if pending := [limit.deadline for limit in limits if not limit.fired]:
            signal.setitimer(signal.ITIMER_REAL, min(max(min(pending) - time.monotonic(), 1e-6), 1e8))
        else:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_alarm(self, *_: object) -> None:
        if self.is_cancellable and self.cancelled():
            self.cancelled = bool  # once, so that the job can clean up
            self.was_cancelled = True
            self._enforce(self._limits)
            self.deliver(self.cancel_raises(CANCELLED))
        self.strike(time.monotonic(), self.deliver)
        self._enforce(self._limits)  # it rang early


class _Limited:
    """A class, since `@contextmanager` assigns to each exception, and a frozen one refuses that."""

    def __init__(self, limits: TimeLimits, limit: Limit) -> None:
        self._limits, self._limit = limits, limit
        self._before, self._since = limits._limits, time.monotonic()

    def __enter__(self) -> None:
        outer = (each for each in self._before if each.source is not Source.SETTING)
        try:
            self._limits._enforce([*outer, self._limit])
        except BaseException:  # it has struck already
            self._lift()
            raise

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._lift()
        if self._limit.is_soft:
            return
        if kind is None:
            if time.monotonic() >= self._limit.deadline:
                raise self._limit.error()
        elif (
            self._limit.fired
            and issubclass(kind, (Exception, SystemExit, self._limit.raises or ()))
            and not issubclass(kind, JobTimeout)
        ):
            raise self._limit.error() from error

    def _lift(self) -> None:
        self._limits._restore(self._before, self._since, kept=self._limits._limits)


def _raise(error: BaseException) -> NoReturn:
    raise error


class Interrupted(BaseException):
    """Raised in a job to stop it at no cost."""
