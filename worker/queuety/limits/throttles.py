"""Throttles: no job starts while its key has raised too many exceptions."""

import time
from collections.abc import Mapping

from queuety.db.session import Session
from queuety.jobs.permits import Permit, ThrottleRule
from queuety.models import Claim
from queuety.storage import throttles

_GOOD_SECONDS = 0.25


class ThrottleLimiter:
    """For one transaction. It only reads, and so needs no gate."""

    def __init__(self, db: Session, demand: Mapping[ThrottleRule, int]) -> None:
        self._counted = {rule: throttles.counted(db, rule.key) for rule in demand}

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
