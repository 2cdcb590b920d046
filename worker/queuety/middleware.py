"""The built-in middleware. Their state is in MySQL, so they hold across all processes and pods."""

from collections.abc import Callable
from typing import Any

from queuety import checks
from queuety.errors import LockHeld, RateLimitExceeded, Throttled
from queuety.jobs import context
from queuety.jobs.options import Middleware
from queuety.jobs.time_limits import Source
from queuety.limits.locks import UniqueJob, WithoutOverlapping
from queuety.limits.rates import RateLimited
from queuety.limits.throttles import ThrottlesExceptions
from queuety.models import Seconds

__all__ = [
    "LockHeld",
    "Middleware",
    "RateLimitExceeded",
    "RateLimited",
    "Throttled",
    "ThrottlesExceptions",
    "Timeout",
    "UniqueJob",
    "WithoutOverlapping",
]


class Timeout:
    """Raise `JobTimeout` in the job after `seconds`. It replaces `MAX_EXECUTION_TIME`, and may be nested."""

    def __init__(self, seconds: Seconds) -> None:
        self.seconds = checks.seconds("seconds of Timeout", seconds, positive=True)

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        with context.attempt().time_limits.limit(self.seconds, Source.MIDDLEWARE):
            return call_next(job)
