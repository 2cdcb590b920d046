"""Judging a release by its jobs: the canary's attempts, each against the nearest one of the old pods.

Attempts are compared in pairs that ended one after the other, so an outage counts against both sides alike.
If the release changes nothing, a pair with one failure is a toss of a fair coin, however often jobs fail.
A handler's score gains 1 where only the canary failed, and loses 3 where only an old pod did. So a fair
coin ever takes it to 10 with a chance of 1 in 440, however long the trial runs.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from queuety.models import fold
from queuety.scaling.sql.attempts import Attempt

STOPPING_SCORE = 10  # and 1 more each time that the number of failing handlers doubles
STOPPING_STREAK = 5  # of pairs from the first on, all of which only the canary has failed
PROVING_JOBS = 50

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


@dataclass(frozen=True)
class Evidence:
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # by folded handler
    failed_jobs: frozenset[int] = frozenset()  # on the canary, which leaves them at their first attempt

    def after(self, attempts: Iterable[Attempt]) -> "Evidence":
        """Only a job's first failure counts, or one bad job could stop a release."""
        tallies, failed = dict(self.tallies), set(self.failed_jobs)
        for attempt in attempts:
            if attempt.error_class is not None:
                if attempt.number > 1 or attempt.job_id in failed:
                    continue
                if attempt.on_canary and len(failed) < _MOST_FAILED_JOBS:
                    failed.add(attempt.job_id)
            handler = fold(attempt.handler)
            tallies[handler] = tallies.get(handler, Tally()).after(attempt)
        return Evidence(tallies, frozenset(failed))

    @property
    def completed(self) -> int:
        return sum(tally.completed for tally in self.tallies.values())

    def culprit(self) -> Tally | None:
        """The handler that fails on the canary clearly more than on the old pods, if there is one."""
        suspects = [tally for tally in self.tallies.values() if tally.failure]
        more = len(suspects).bit_length() - 1
        guilty = (
            tally
            for tally in suspects
            if tally.score >= STOPPING_SCORE + more or tally.score == tally.pairs >= STOPPING_STREAK + more
        )
        return max(guilty, key=lambda tally: tally.score, default=None)

    def unproved(self, known: Container[str]) -> list[str]:
        """Of the handlers that have run lately and that the release has, those that are still in doubt."""
        return sorted(
            handler
            for handler, tally in self.tallies.items()
            if handler in known and (not tally.completed or tally.score > _HARMLESS_SCORE)
        )

    def proves(self, known: Container[str]) -> bool:
        return self.completed >= PROVING_JOBS and not self.unproved(known)
