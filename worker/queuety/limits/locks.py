"""Locks: one running job for each key."""

import math
from collections.abc import Mapping

from queuety.db.session import Session
from queuety.jobs.permits import LockRule, Permit
from queuety.models import Claim
from queuety.storage import locks
from queuety.storage.locks import Holder, Wanted

# Freeing a lock wakes those who wait for it, so this only bounds the harm of a lost wake-up.
_WAIT_SECONDS = 60
# PHP tells nobody when it frees a lock, so lanes that wait for one of its own are tried this often.
_PHP_WAIT_SECONDS = 1

_UNTIL_SETTLED = Permit(math.inf)


class LockLimiter:
    """For one transaction, which holds the gates."""

    def __init__(self, db: Session, demand: Mapping[LockRule, int]) -> None:
        self._db = db
        self._holders = locks.holders(db, [rule.key for rule in demand])
        self._granted: list[tuple[LockRule, Claim]] = []
        self._wanted: list[Wanted] = []
        self._refused: list[tuple[LockRule, Claim]] = []

    def wait(self, rule: LockRule, claim: Claim) -> float | None:
        holder = self._holders.get(rule.gate)
        if holder is None or holder.token == claim.token:
            return None
        return _PHP_WAIT_SECONDS if holder.token is None and rule.closes_lanes else _WAIT_SECONDS

    def grant(self, rule: LockRule, claim: Claim, earlier: Permit | None) -> Permit:
        if rule.gate not in self._holders:
            self._holders[rule.gate] = Holder(rule.key.usual, claim.token)
            self._wanted.append(Wanted(rule.key, claim.id, claim.token, rule.hold_seconds))
        self._granted.append((rule, claim))
        return _UNTIL_SETTLED

    def refuse(self, rule: LockRule, claim: Claim) -> None:
        self._refused.append((rule, claim))

    def save(self) -> Mapping[tuple[str, int], float]:
        """Returns the wait for each gate and token that lost its lock to PHP, which takes no gate."""
        if self._wanted:
            self._holders |= locks.acquire(self._db, self._wanted)
        lost, kept = {}, []
        for rule, claim in self._granted:
            if (wait := self.wait(rule, claim)) is None:
                kept.append((rule, claim))
            else:
                lost[rule.gate, claim.token] = wait
                self.refuse(rule, claim)
        locks.wait_for(self._db, self._waiters(self._refused))
        locks.stop_waiting(self._db, self._waiters(kept))
        return lost

    def _waiters(self, jobs: list[tuple[LockRule, Claim]]) -> list[tuple[Holder, int]]:
        return [(self._holders[r.gate], claim.id) for r, claim in jobs if r.defers and not r.closes_lanes]
