"""Waits on conditions. The deadline ends a run that is stuck, and measures nothing."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.05


class Stuck(Exception):
    pass


def until(condition: Callable[[], T | None], what: str) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {_PATIENCE_SECONDS} s in vain until {what}")
        time.sleep(_POLL_SECONDS)
    return value
