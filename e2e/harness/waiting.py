"""Waits on conditions. Deadlines are generous: they end a failed test, and measure nothing."""

import inspect
import time

POLL_SECONDS = 0.2


def until(condition, timeout=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout} s: {inspect.getsource(condition).strip()}")
        time.sleep(POLL_SECONDS)
    return value


def throughout(seconds, condition):
    """For what must not happen, which only time can show."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"stopped being true: {inspect.getsource(condition).strip()}"
        time.sleep(POLL_SECONDS)
