"""Judging a release by its jobs: the canary's attempts, each against the nearest one of the old pods.

Attempts are compared in pairs that ended one after the other, so an outage counts against both sides alike.
If the release changes nothing, a pair with one failure is a toss of a fair coin, however often jobs fail.
A handler's score gains 1 where only the canary failed, and loses 3 where only an old pod did. So a fair
coin ever takes it to 10 with a chance of 1 in 440, however long the trial runs.

A canary that fails at once has failed a whole backlog before an old pod has ended one job, which is one pair.
So while it has completed no job of a handler, its repeated failures are paired too, in a tally of their own.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from queuety.models import fold
from queuety.scaling.sql.attempts import Attempt

STOPPING_SCORE = 10  # and 1 more each time that the number of failing handlers doubles
STOPPING_STREAK = 5  # of pairs from the first on, all of which only the canary has failed
PROVING_JOBS = 50
DAMNING_JOBS = 3  # of a handler that has never worked on the canary, when the time is up

_CREDIT = 3
_HARMLESS_SCORE = 1
_MOST_FAILED_JOBS = 10_000


@dataclass(frozen=True, slots=True)
class Tally:
    """Of one handler."""

    unpaired: Attempt | None = None
    pairs: int = 0
    completed: int = 0  # by the canary, in those pairs
    score: int = 0
    failure: Attempt | None = None  # the canary's latest of which an old pod did better

    def after(self, attempt: Attempt) -> "Tally":
        other = self.unpaired
        if other is None or other.on_canary == attempt.on_canary:
            return Tally(attempt, self.pairs, self.completed, self.score, self.failure)
        new, old = (attempt, other) if attempt.on_canary else (other, attempt)
        paired = replace(self, unpaired=None, pairs=self.pairs + 1)
        if new.error_class is None:
            credit = 0 if old.error_class is None else _CREDIT
            return replace(paired, completed=self.completed + 1, score=self.score - credit)
        return replace(paired, score=self.score + 1, failure=new) if old.error_class is None else paired


@dataclass(frozen=True, slots=True)
class Record:
    """Of a handler that the canary has never completed."""

    every_attempt: Tally = Tally()
    failed_jobs: int = 0
    failure: Attempt | None = None  # the canary's latest
    old_pods_fail: bool = False  # in any attempt since the canary's first failure, or in the last before

    def after(self, attempt: Attempt, *, is_first: bool) -> "Record":
        tally = self.every_attempt.after(attempt)
        if attempt.on_canary:
            return Record(tally, self.failed_jobs + is_first, attempt, self.old_pods_fail)
        have_failed = attempt.error_class is not None or bool(self.failure and self.old_pods_fail)
        return Record(tally, self.failed_jobs, self.failure, have_failed)


@dataclass(frozen=True)
class Evidence:
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # by folded handler
    records: Mapping[str, Record | None] = field(default_factory=dict)  # None once it has worked
    failed_jobs: frozenset[int] = frozenset()  # on the canary, which leaves them at their first attempt

    def after(self, attempts: Iterable[Attempt]) -> "Evidence":
        """Only a job's first failure counts, or one bad job could stop a release."""
        tallies, records, failed = dict(self.tallies), dict(self.records), set(self.failed_jobs)
        for attempt in attempts:
            handler, has_failed = fold(attempt.handler), attempt.error_class is not None
            is_repeat = has_failed and (attempt.number > 1 or attempt.job_id in failed)
            if has_failed and attempt.on_canary and len(failed) < _MOST_FAILED_JOBS:
                failed.add(attempt.job_id)
            if not is_repeat:
                tallies[handler] = tallies.get(handler, Tally()).after(attempt)
            record = records.get(handler, Record()) if has_failed or not attempt.on_canary else None
            records[handler] = record and record.after(attempt, is_first=not is_repeat)
        return Evidence(tallies, records, frozenset(failed))

    @property
    def completed(self) -> int:
        return sum(tally.completed for tally in self.tallies.values())

    def culprit(self) -> Attempt | None:
        """A failure of the handler that fails on the canary clearly more than on the old pods."""
        suspects = [tally for tally in self.tallies.values() if tally.failure]
        more = max(len(suspects).bit_length() - 1, 0)
        streak = STOPPING_STREAK + more
        suspects += (
            each.every_attempt for each in self.records.values() if each and each.failed_jobs >= streak
        )
        guilty = (
            tally
            for tally in suspects
            if tally.score >= STOPPING_SCORE + more or tally.score == tally.pairs >= streak
        )
        return max(guilty, key=lambda tally: tally.score, default=Tally()).failure

    def never_working(self) -> Attempt | None:
        """A failure of a handler that has only failed on the canary, with no sign that old pods fail."""
        records = (each for each in self.records.values() if each and not each.old_pods_fail)
        return next((each.failure for each in records if each.failed_jobs >= DAMNING_JOBS), None)

    def unproved(self, known: Container[str]) -> list[str]:
        """Of the handlers that have run lately and that the release has, those that are still in doubt."""
        return sorted(
            handler
            for handler, tally in self.tallies.items()
            if handler in known and (not tally.completed or tally.score > _HARMLESS_SCORE)
        )

    def proves(self, known: Container[str]) -> bool:
        return self.completed >= PROVING_JOBS and not self.unproved(known)
