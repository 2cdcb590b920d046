"""ThrottlesExceptions: a circuit breaker that all workers share."""

from collections.abc import Callable
from typing import Any

from queuety import checks
from queuety.errors import Bury, Defer, JobCancelled, LockHeld, RateLimitExceeded, Throttled, UsageError
from queuety.jobs import context
from queuety.jobs.permits import ThrottleRule
from queuety.middleware.gated import Gated, Key, WhenBlocked
from queuety.models import Reason
from queuety.storage import throttles
from queuety.storage.lock_keys import LockKey

# Verdicts and refusals, which say nothing of the health of what the job calls.
_NOT_COUNTED = (Defer, Bury, JobCancelled, LockHeld, RateLimitExceeded, Throttled)


class ThrottlesExceptions(Gated):
    """A circuit breaker across all workers: stop starting a job that keeps raising exceptions.

    Args:
        max_attempts: How many exceptions stop it.
        decay_minutes: After this long with no new exception, jobs start again and the count is reset.
        key: Jobs with the same key share the count. The default is the job's name.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `Throttled`.
    """

    reason = Reason.THROTTLE

    def __init__(
        self,
        max_attempts: int = 10,
        decay_minutes: float = 10,
        key: Key | None = None,
        *,
        when_blocked: WhenBlocked = "defer",
    ) -> None:
        super().__init__(key, when_blocked)
        self.max_attempts = checks.whole("max_attempts of ThrottlesExceptions", max_attempts, 2**31)
        if not isinstance(decay_minutes, int | float) or not 0 < decay_minutes * 60 <= checks.MAX_SECONDS:
            raise UsageError(f"decay_minutes of ThrottlesExceptions must be above 0, not {decay_minutes!r}")
        self.decay_minutes = decay_minutes

    def rule(self, handler: str) -> ThrottleRule:
        key = LockKey.of_throttle(self._key_for(handler))
        return ThrottleRule(
            key.gate, handler, self._waits_by_lane, self._defers, None, key, self.max_attempts
        )

    def _call(self, job: Any, call_next: Callable[[Any], Any], rule: ThrottleRule) -> Any:
        attempt = context.attempt()
        del attempt.permits[rule]  # an outer middleware that calls again must ask again
        try:
            return call_next(job)
        except _NOT_COUNTED:
            raise
        except Exception:
            attempt.transact(lambda db: throttles.count_exception(db, rule.key, self.decay_minutes * 60))
            raise

    def _error(self, key: str) -> Throttled:
        return Throttled(f"{key} has raised {self.max_attempts} exceptions, and is throttled")
