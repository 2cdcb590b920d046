"""Waiting on conditions. A deadline ends a run that is stuck, and measures nothing."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# A condition that is dear to check, as with kubectl, is checked less often.
_LEAST_PAUSE, _MOST_PAUSE, _PAUSE_FACTOR = 0.02, 0.2, 10


class Stuck(AssertionError):
    pass


def until(
    condition: Callable[[], T | None], what: str = "", *, timeout: float = 90, pause: float | None = None
) -> T:
    """Returns the condition's first true value. `what` names it in the error, in the place of its code."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise Stuck(f"waited {timeout:g} s in vain until {what or _code_of(condition)}")
        time.sleep(pause or _pause_after(began))


def eventually(condition: Callable[[], T | None], timeout: float = 30) -> T:
    """`until`, with less patience, for what needs no cluster."""
    return until(condition, timeout=timeout)


def throughout(seconds: float, condition: Callable[[], object]) -> None:
    """For what must not happen, which only time can show."""
    deadline = time.monotonic() + seconds
    while (began := time.monotonic()) < deadline:
        if not condition():
            raise AssertionError(f"stopped being true: {_code_of(condition)}")
        time.sleep(_pause_after(began))


def _pause_after(began: float) -> float:
    return min(max((time.monotonic() - began) * _PAUSE_FACTOR, _LEAST_PAUSE), _MOST_PAUSE)


def _code_of(condition: Callable[[], object]) -> str:
    return inspect.getsource(condition).strip() if hasattr(condition, "__code__") else repr(condition)
