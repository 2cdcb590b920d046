"""What is wrong in a pool and needs a person, for its readiness, its metrics and `queuety status`."""

import ctypes
import time
from ctypes import c_char, c_double
from operator import attrgetter

from queuety.pool.shared_state import shared_array

_MOST_PROBLEMS = 16
_MOST_BYTES = 1000


class _Problem(ctypes.Structure):
    _fields_ = (("until", c_double), ("text", c_char * _MOST_BYTES))


class Problems:
    """Any process writes them. A problem lapses unless it is repeated, so none outlives its process."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._entries = list(shared_array(_Problem, _MOST_PROBLEMS))

    def show(self, problem: str, seconds: float) -> bool:
        """Returns whether it is news to the pool."""
        text = " ".join(problem.replace("\0", " ").split()).encode(errors="backslashreplace")[:_MOST_BYTES]
        now = time.monotonic()
        same = next((entry for entry in self._entries if entry.text == text), None)
        news = same is None or same.until < now
        entry = same or min(self._entries, key=attrgetter("until"))
        entry.until, entry.text = max(now + seconds, same.until if same else 0), text
        return news

    def current(self) -> list[str]:
        now = time.monotonic()
        return sorted({entry.text.decode(errors="ignore") for entry in self._entries if entry.until >= now})
