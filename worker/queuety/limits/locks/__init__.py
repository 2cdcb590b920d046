"""Locks: one running job for each key. The lock belongs to the claim: whatever settles the job frees it."""

import math
from collections.abc import Mapping
from typing import Any

from queuety import checks
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import LockHeld
from queuety.jobs.feature import Concerned, SettleStep
from queuety.jobs.sql import stopping
from queuety.jobs.sql.rows import JobRow
from queuety.limits.gated import Gated, Key, WhenBlocked
from queuety.limits.locks import sql
from queuety.limits.locks.sql import Holder, LockKey, Wanted
from queuety.limits.rules import Limiter, Permit, Rule
from queuety.models import Claim, Pace, Reason, Seconds
from queuety.service import Service

# Freeing a lock wakes those who wait for it, so this only bounds the harm of a lost wake-up.
_WAIT_SECONDS = 60
# PHP tells nobody when it frees a lock, so lanes that wait for one of its own are tried this often.
_PHP_WAIT_SECONDS = 1

_NEVER = math.inf  # the wait of a job that nothing counts on

_UNTIL_SETTLED = Permit(math.inf)


class LockRule(Rule, frozen=True):
    key: LockKey
    hold_seconds: float | None
    defers_needed: bool  # those that something counts on, though other jobs are skipped

    @staticmethod
    def limiter(db: Session, demand: Mapping[Any, int]) -> Limiter:
        return LockLimiter(db, demand)


class LockLimiter:
    """For one transaction, which holds the gates."""

    def __init__(self, db: Session, demand: Mapping[LockRule, int]) -> None:
        self._db = db
        self._holders = sql.holders(db, [rule.key for rule in demand])
        self._granted: list[tuple[LockRule, Claim]] = []
        self._wanted: list[Wanted] = []
        self._refused: list[tuple[LockRule, Claim]] = []
        self._needless: set[tuple[LockRule, int]] = set()

    def wait(self, rule: LockRule, claim: Claim) -> float | None:
        holder = self._holders.get(rule.gate)
        if holder is None or holder.token == claim.token:
            return None
        if rule.defers_needed and not (claim.is_counted_on or sql.is_needed(self._db, claim, holder)):
            self._needless.add((rule, claim.id))
            return _NEVER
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
            self._holders |= sql.acquire(self._db, self._wanted)
        lost, kept = {}, []
        for rule, claim in self._granted:
            if (wait := self.wait(rule, claim)) is None:
                kept.append((rule, claim))
            else:
                lost[rule.gate, claim.token] = wait
                self.refuse(rule, claim)
        sql.wait_for(self._db, self._waiters(self._refused))
        sql.stop_waiting(self._db, self._waiters(kept))
        return lost

    def _waiters(self, jobs: list[tuple[LockRule, Claim]]) -> list[tuple[Holder, int]]:
        return [
            (self._holders[rule.gate], claim.id)
            for rule, claim in jobs
            if (rule.defers and not rule.closes_lanes)
            or (rule.defers_needed and (rule, claim.id) not in self._needless)
        ]


class Locking(Gated):
    reason = Reason.LOCK
    release_after: float | None = None

    def __init__(self, key: Key | None, when_blocked: WhenBlocked | None) -> None:
        super().__init__(key, "skip" if when_blocked is None else when_blocked)
        self._defers_needed = when_blocked is None

    def _when_blocked(self, wait: float) -> WhenBlocked:
        return "defer" if self._defers_needed and wait != _NEVER else self.when_blocked

    @property
    def pace(self) -> Pace | None:
        return Pace(1) if self._waits_by_lane else None

    def rule(self, handler: str) -> LockRule:
        key = LockKey.of_lock(self._key_for(handler))
        return LockRule(
            key.gate,
            handler,
            self._waits_by_lane,
            self._defers,
            self.pace,
            key,
            self.release_after,
            self._defers_needed,
        )

    def _error(self, key: str) -> LockHeld:
        return LockHeld(f"another job holds the lock {key}")


class UniqueJob(Locking):
    """Run one job at a time for each key. The lock lasts until the job ends or is recovered.

    Args:
        key: Jobs with the same key exclude each other. The default is the job's name.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `LockHeld`. By default a job is
            skipped, unless something counts on it, such as its batch, its workflow or its order key.
    """

    def __init__(self, key: Key | None = None, *, when_blocked: WhenBlocked | None = None) -> None:
        super().__init__(key, when_blocked)


class WithoutOverlapping(Locking):
    """Run one job at a time for each key, with a lock that expires if its holder dies.

    Args:
        key: Jobs with the same key exclude each other.
        release_after: How many seconds the lock lasts after its holder was last alive.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `LockHeld`. By default a job is
            skipped, unless something counts on it, such as its batch, its workflow or its order key.
    """

    def __init__(
        self, key: Key, release_after: Seconds = 300, *, when_blocked: WhenBlocked | None = None
    ) -> None:
        super().__init__(key, when_blocked)
        self.release_after = checks.seconds(
            "release_after of WithoutOverlapping", release_after, positive=True
        )


def _release(db: Session, jobs: Concerned) -> None:
    """One that was ended from outside keeps its locks until it has stopped, and so does its earlier run."""
    ids = {each.job.id for each, _ in jobs}
    unsuccessful = [each.job.id for each, _ in jobs if not each.outcome.succeeded]
    if kept := unsuccessful and stopping.among(db, unsuccessful):
        sql.release_lapsed(db, kept)
    if others := ids.difference(kept):
        sql.release(db, others)


SETTLE = SettleStep(sql.may_hold_any, _release, stopped=sql.release_lapsed)


def explain(db: Session, job: JobRow) -> str | None:
    if not (lock := sql.awaited_by(db, job.id)):
        return None
    return f"It waits for the lock {lock[0]}, which {f'job {lock[1]}' if lock[1] else 'PHP'} holds."


class LockReleaser(Service):
    """Frees the locks that have lapsed, and wakes the waiters that no settlement has woken."""

    interval = 0.5

    def __init__(self, database: Database) -> None:
        self._database = database
        self._after = ""

    def subjects(self, db: Session) -> list[str]:
        return sql.any_in_use(db)

    def step(self) -> None:
        def release(db: Session) -> str:
            sql.release_lapsed(db)
            return sql.wake_forgotten(db, self._after)

        self._after = self._database.transact(release)
