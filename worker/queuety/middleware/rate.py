"""RateLimited: a sliding window over the starts of all workers."""

from queuety import checks
from queuety.errors import RateLimitExceeded
from queuety.jobs.permits import RateRule
from queuety.middleware.gated import Gated, Key, WhenBlocked
from queuety.models import Pace, Reason, Seconds
from queuety.storage import gates


class RateLimited(Gated):
    """Limit how often jobs start, across all workers.

    Args:
        max: The most starts in any `window`.
        window: The length of the sliding window, in seconds or as a `timedelta`.
        key: Jobs with the same key and window share the limit. The default is the job's name.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `RateLimitExceeded`.
    """

    reason = Reason.RATE

    def __init__(
        self, max: int, window: Seconds, key: Key | None = None, *, when_blocked: WhenBlocked = "defer"
    ) -> None:
        super().__init__(key, when_blocked)
        self.max = checks.whole("max of RateLimited", max, 2**31)
        self.window = checks.seconds("window of RateLimited", window, positive=True)

    @property
    def pace(self) -> Pace | None:
        return Pace(self.max, self.window) if self.key is None and self.when_blocked != "skip" else None

    def rule(self, handler: str) -> RateRule:
        # One key may have several windows, such as a second and a day.
        gate = gates.for_key(Reason.RATE, f"{self.window}:{self._key_for(handler)}")
        pace = self.pace
        return RateRule(gate, handler, pace is not None, self._defers, pace, self.max, self.window)

    def _error(self, key: str) -> RateLimitExceeded:
        return RateLimitExceeded(f"{key} is at its limit of {self.max} starts in {self.window:g} s")
