"""What our app and the scenarios that drive it agree on."""

from queuety.middleware import (
    Middleware,
    RateLimited,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    WithoutOverlapping,
)

HANDLERS = 50
MANY_HANDLERS = 500
SATURATED = {"ten_in_two_seconds": RateLimited(10, 2), "hundred_a_second": RateLimited(100, 1)}
# Set so that none ever refuses a job of a lone worker.
BUILT_INS: dict[str, Middleware] = {
    "Timeout": Timeout(60),
    "ThrottlesExceptions": ThrottlesExceptions(),
    "UniqueJob": UniqueJob(),
    "WithoutOverlapping": WithoutOverlapping("key"),
    "RateLimited": RateLimited(1_000_000, 1),
}
UNREACHED = {
    "million_a_second": RateLimited(1_000_000, 1),
    "million_an_hour": RateLimited(1_000_000, 3600),
}

CALLBACK_NUMBER = -1  # by which the journal knows the callback of a batch
SCHEDULES = 10_000
