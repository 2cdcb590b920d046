"""Timeout: a time limit on all that is inside it."""

from collections.abc import Callable
from typing import Any

from queuety import checks
from queuety.jobs import context
from queuety.jobs.time_limits import Source
from queuety.models import Seconds


class Timeout:
    """Raise `JobTimeout` in the job after `seconds`. It replaces `MAX_EXECUTION_TIME`, and may be nested."""

    def __init__(self, seconds: Seconds) -> None:
        self.seconds = checks.seconds("seconds of Timeout", seconds, positive=True)

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        with context.attempt().time_limits.limit(self.seconds, Source.MIDDLEWARE):
            return call_next(job)
