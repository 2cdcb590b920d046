"""Throttles: no job starts while its key has raised too many exceptions."""

import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

from queuety import checks
from queuety.db.session import Session
from queuety.errors import Bury, Defer, JobCancelled, LockHeld, RateLimitExceeded, Throttled, UsageError
from queuety.features import canary
from queuety.jobs import context
from queuety.limits.gated import Gated, Key, WhenBlocked
from queuety.limits.locks.sql import LockKey
from queuety.limits.rules import Limiter, Permit, Rule
from queuety.limits.throttles import sql
from queuety.models import Claim, Reason

_GOOD_SECONDS = 0.25
# Verdicts and refusals, which say nothing of the health of what the job calls.
_NOT_COUNTED = (Defer, Bury, JobCancelled, LockHeld, RateLimitExceeded, Throttled)


class ThrottleRule(Rule, frozen=True):
    key: LockKey
    most: int

    needs_gate: ClassVar[bool] = False

    @staticmethod
    def limiter(db: Session, demand: Mapping[Any, int]) -> Limiter:
        return ThrottleLimiter(db, demand)


class ThrottleLimiter:
    """For one transaction. It only reads, and so needs no gate."""

    def __init__(self, db: Session, demand: Mapping[ThrottleRule, int]) -> None:
        self._counted = {rule: sql.counted(db, rule.key) for rule in demand}

    def wait(self, rule: ThrottleRule, claim: Claim) -> float | None:
        exceptions, seconds_left = self._counted[rule]
        return None if exceptions < rule.most else seconds_left

    def grant(self, rule: ThrottleRule, claim: Claim, earlier: Permit | None) -> Permit:
        allowance = 2 * earlier.allowance if earlier else _GOOD_SECONDS
        return Permit(time.monotonic() + allowance, allowance)

    def refuse(self, rule: ThrottleRule, claim: Claim) -> None:
        """Nothing is kept for a job that waits."""

    def save(self) -> Mapping[tuple[str, int], float]:
        return {}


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
        except Exception as error:
            # The fault may be its release's, and would stop the old pods too.
            if _counts(error) and not canary.is_canary(attempt.worker):
                attempt.transact(lambda db: sql.count_exception(db, rule.key, self.decay_minutes * 60))
            raise

    def _error(self, key: str) -> Throttled:
        return Throttled(f"{key} has raised {self.max_attempts} exceptions, and is throttled")


def _counts(error: Exception) -> bool:
    if issubclass(type(error), ExceptionGroup):
        return any(map(_counts, cast(ExceptionGroup[Exception], error).exceptions))
    return not issubclass(type(error), _NOT_COUNTED)
