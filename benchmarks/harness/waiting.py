"""Waiting on a condition, but not for ever."""

import time
from collections.abc import Callable


class BrokenRun(Exception):
    """The run went wrong, so its figures would mean nothing."""


def until(condition: Callable[[], object], what: str, *, seconds: float = 120, pause: float = 0.01) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BrokenRun(f"waited {seconds:g} s in vain for {what}")
        time.sleep(pause)
