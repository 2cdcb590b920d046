"""Retrying through failures, and making those known that need a person."""

import logging
import random
import time
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from queuety.db.server_errors import Withheld
from queuety.errors import DatabaseError, DatabaseUnavailable, QueuetyError

T = TypeVar("T")

log = logging.getLogger("queuety")

_LONGEST_PAUSE = 1.0
_SPARE_SECONDS = 2


class ProblemSink(Protocol):
    patience: float  # the seconds for which the server may withhold work before that is a problem

    def show(self, problem: str, seconds: float) -> bool:
        """Returns whether it is news."""


class Outage:
    """A run of failures: it spaces the retries out, and logs each cause once."""

    def __init__(self, problems: ProblemSink | None = None, peers: Iterable["Outage"] = ()) -> None:
        """A cause that one of its `peers` has just now is not logged again."""
        self._problems = problems
        self._peers = peers
        self._complaint: str | None = None
        self._logged = False
        self._first_at = self._last_at = 0.0
        self._pause = 0.0

    def note(self, error: Exception, place: str = "the worker") -> float:
        """Returns how long to wait before the next try. `place` is for an error that is none of ours."""
        expected = isinstance(error, QueuetyError)
        complaint = str(error) if expected else f"{place} raised {type(error).__name__}: {error}"
        now = time.monotonic()
        if self._complaint is None:
            self._first_at = self._last_at = now
        # A problem is shown until the next try has failed too, which may first wait for a lock.
        shown_for, self._last_at = now - self._last_at + _LONGEST_PAUSE + _SPARE_SECONDS, now
        if self._problems and self._needs_a_person(error, self._problems.patience):
            if self._problems.show(complaint, shown_for):
                log.error("%s (retrying)", complaint, exc_info=None if expected else error)
                self._logged = True
        elif all(complaint != each._complaint for each in (self, *self._peers)):
            log.warning("%s (retrying)", complaint)
            self._logged = True
        self._complaint = complaint
        self._pause = min(self._pause * 2 or 0.05, _LONGEST_PAUSE)
        return self._pause * random.uniform(0.5, 1)

    def end(self, news: str = "the database answers again") -> None:
        if self._logged:
            log.info("%s", news)
        self._complaint, self._logged, self._pause = None, False, 0

    def outlast(self, action: Callable[[], T], *, unless: tuple[type[DatabaseError], ...] = ()) -> T:
        while True:
            try:
                done = action()
            except unless:
                raise
            except DatabaseError as error:
                time.sleep(self.note(error))
            else:
                self.end()
                return done

    def _needs_a_person(self, error: Exception, patience: float) -> bool:
        if isinstance(error, Withheld):
            return self._last_at - self._first_at >= patience
        return not isinstance(error, DatabaseUnavailable)
