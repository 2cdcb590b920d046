"""The built-in middleware. Their state is in MySQL, so they hold across all processes and pods."""

from queuety.errors import LockHeld, RateLimitExceeded, Throttled
from queuety.jobs.definition import Middleware
from queuety.middleware.overlap import WithoutOverlapping
from queuety.middleware.rate import RateLimited
from queuety.middleware.throttle import ThrottlesExceptions
from queuety.middleware.timeout import Timeout
from queuety.middleware.unique import UniqueJob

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
