"""What our app and the scenarios that drive it agree on."""

from queuety.middleware import (
    RateLimited,
)

HANDLERS = 50
SATURATED = {"ten_in_two_seconds": RateLimited(10, 2), "hundred_a_second": RateLimited(100, 1)}
UNREACHED = {
    "million_a_second": RateLimited(1_000_000, 1),
    "million_an_hour": RateLimited(1_000_000, 3600),
}

CALLBACK_NUMBER = -1  # by which the journal knows the callback of a batch
SCHEDULES = 10_000
GROUP_RATE = RateLimited(3, 20)  # for each group; the last release imports this too
