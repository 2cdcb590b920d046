"""Work that keeps failing is tried less and less often, and its cause is told."""

import logging
import time
from collections.abc import Iterator
from http import HTTPStatus

from queuety_operator.kube.cluster import ApiError
from queuety_operator.planning.observation import Problem
from queuety_operator.planning.spec import PoolName

log = logging.getLogger("queuety.operator")

FIRST_PAUSE = 1.0
# Losing a race for an object is ordinary, and the next try mostly wins.
FIRST_PAUSE_AFTER_RACE = 0.1
LONGEST_PAUSE = 10.0
LASTING_SECONDS = 3.0

_CURES: dict[int | None, str] = {
    HTTPStatus.UNAUTHORIZED: "Check the operator's ServiceAccount.",
    HTTPStatus.FORBIDDEN: "Check that the chart's roles are installed, and the cluster's admission rules.",
    HTTPStatus.NOT_FOUND: "Check that the chart's CRD is installed, and any proxy before the API server.",
    HTTPStatus.CONFLICT: "Look for another controller or a webhook that changes this object.",
}


class Pauses:
    """Without end, and from the start each time that it is iterated."""

    def __init__(self, first: float = FIRST_PAUSE) -> None:
        self._first = first

    def __iter__(self) -> Iterator[float]:
        pause = self._first
        while True:
            yield pause
            pause = min(2 * pause, LONGEST_PAUSE)


class Failures:
    """The failures in a row of one kind of work for one pool."""

    def __init__(self, pool: PoolName, work: str) -> None:
        self._pool = pool
        self._work = work
        self._pauses: Iterator[float] | None = None
        self._since = self._retry_at = 0.0
        self._logged: Problem | None = None

    @property
    def pause(self) -> float:
        """What is left of the time until the next try."""
        return max(self._retry_at - time.monotonic(), 0)

    def note(self, error: Exception) -> Problem | None:
        """Returns the cause once the failures have lasted."""
        now, raced = time.monotonic(), isinstance(error, ApiError) and error.outdated
        if self._pauses is None:
            self._pauses, self._since = iter(Pauses(FIRST_PAUSE_AFTER_RACE if raced else FIRST_PAUSE)), now
        self._retry_at = now + next(self._pauses)
        problem, lasting = _problem(error), now - self._since >= LASTING_SECONDS
        if problem != self._logged and (lasting or not raced):
            self._logged = problem
            trace = None if isinstance(error, ApiError) else error
            log.error("%s: %s fails. %s", self._pool, self._work, problem.message, exc_info=trace)
        return problem if lasting else None

    def clear(self) -> None:
        if self._logged:
            log.info("%s: %s works again.", self._pool, self._work)
        self._pauses = self._logged = None
        self._retry_at = 0.0


def _problem(error: Exception) -> Problem:
    if not isinstance(error, ApiError):
        # Not its text, which may hold anything: more people read a pool than the operator's log.
        return Problem("OperatorFailed", f"The operator raised {type(error).__name__}; see its log.")
    answer = f" with {error.status}" if error.status else ""
    cure = _CURES.get(error.status, "Check the API server and its webhooks.")
    return Problem("ApiFailing", f"{error.request} failed{answer}: {str(error).rstrip('.')}. {cure}")
