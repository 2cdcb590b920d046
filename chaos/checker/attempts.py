"""Every repeated run and every spent attempt is explained, and only a claim's own result settles it.

A fault explains only what it struck: a claim that its victim held while it lasted. No fault of the
database explains anything, and neither does SIGTERM, or another job that hangs.
"""

import math
from collections import Counter
from dataclasses import dataclass

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Death, Processes
from chaos.records import Claim, Ending, Evidence, Fault, Run

FAILURE = "the job's failure"
TIME_LIMIT = "its time limit"
HAND_BACK = "a hand-back at a checkpoint"


@dataclass(frozen=True, slots=True)
class Explained:
    """A claim that ended without completing its job, and why."""

    claim: Claim
    run: Run | None
    cause: str


class Audit:
    def __init__(self, evidence: Evidence, processes: Processes) -> None:
        self.violations: list[Violation] = []
        self.explained: list[Explained] = []
        self.repeats: Counter[str] = Counter()
        self.spent: Counter[str] = Counter()
        self._processes = processes
        self._deaths_paid_for: set[Death] = set()
        self._losses_paid_for: set[tuple[Fault, str]] = set()
        self._single_attempt = {job.id for job in evidence.jobs if job.max_attempts == 1}
        self._last_start = {run.job: run.started for run in sorted(evidence.runs, key=lambda r: r.started)}

        runs = self._run_of_each_claim(evidence)
        for claim in evidence.claims:
            self._judge(claim, runs.get((claim.job, claim.token)))
        self._recount(evidence)
        self._require_own_tokens(evidence)

    def _run_of_each_claim(self, evidence: Evidence) -> dict[tuple[int, int], Run]:
        claimed = {(claim.job, claim.token) for claim in evidence.claims}
        runs: dict[tuple[int, int], Run] = {}
        for run in evidence.runs:
            if (run.job, run.token) not in claimed:
                self._flag(Rule.REPEATS, f"job {run.job} ran with no claim")
            elif runs.setdefault((run.job, run.token), run) is not run:
                self._flag(Rule.REPEATS, f"job {run.job} ran twice under one claim")
        return runs

    def _judge(self, claim: Claim, run: Run | None) -> None:
        about = f"job {claim.job}, claimed by {claim.pool} at {claim.taken:.3f},"
        ended = run is not None and run.ended is not None and run.ended <= claim.ended
        raised = run is not None and run.raised
        failed = ended and raised and not (run and run.interrupted)
        cause: str | None = None
        if claim.ending is Ending.COMPLETED and (raised or not ended):
            self._flag(Rule.FENCING, f"{about} was completed before the run of that claim returned")
        elif claim.ending is Ending.CHARGED:
            if cause := FAILURE if failed else self._cause_of_charge(claim, run):
                self.spent[cause] += 1
            else:
                self._flag(Rule.ATTEMPTS, f"{about} lost an attempt to no failure and no fault")
        elif claim.ending is Ending.REFUNDED and run and run.handed_back and ended:
            cause = HAND_BACK  # the checkpoints rule holds that the next run repeats no step
        elif claim.ending is Ending.REFUNDED and run:
            deaths = self._processes.deaths_of(claim, run)
            faults = [*self._processes.pool_losses(claim), *(death.fault for death in deaths)]
            if not (cause := faults[0].kind if faults else None):
                self._flag(Rule.REPEATS, f"{about} was started and then handed back, with no fault")
        if cause:
            self.explained.append(Explained(claim, run, cause))
        if cause and run and run.started < self._last_start[run.job]:
            self.repeats[cause] += 1

    def _cause_of_charge(self, claim: Claim, run: Run | None) -> str | None:
        """A lost pool costs at most one job that was claimed singly, and a dead worker one that ran alone."""
        for loss in () if claim.prefetched else self._processes.pool_losses(claim):
            if claim.job in self._single_attempt or claim.handler in terms.TIMED:
                return loss.kind
            if (loss, claim.pool) not in self._losses_paid_for:
                self._losses_paid_for.add((loss, claim.pool))
                return loss.kind
        if claim.handler in terms.TIMED and claim.ended - claim.taken >= terms.TIME_LIMIT_SECONDS:
            return TIME_LIMIT
        for death in self._processes.deaths_of(claim, run):
            if claim.job in self._single_attempt:  # it must not start again, so it cannot be handed back
                return death.fault.kind
            if death not in self._deaths_paid_for and death.running <= {run}:
                self._deaths_paid_for.add(death)
                return death.fault.kind
        return None

    def _require_own_tokens(self, evidence: Evidence) -> None:
        uses = Counter(claim.token for claim in evidence.claims)
        for claim in evidence.claims:
            if uses[claim.token] > 1:
                self._flag(Rule.FENCING, f"job {claim.job} shares its claim's token")

    def _recount(self, evidence: Evidence) -> None:
        """A debounced job's new payload gets all attempts, and so does a member that is retried."""
        since = {job.id: at for job in evidence.jobs if (at := job.replaced_at or job.retried_at)}
        used = Counter(
            claim.job
            for claim in evidence.claims
            if claim.ending is not Ending.REFUNDED and claim.taken >= since.get(claim.job, -math.inf)
        )
        for job in evidence.jobs:
            if job.attempts != used[job.id]:
                self._flag(
                    Rule.ATTEMPTS, f"job {job.id} counts {job.attempts} attempts, and had {used[job.id]}"
                )
            elif job.attempts > job.max_attempts:
                self._flag(Rule.ATTEMPTS, f"job {job.id} had {job.attempts} of {job.max_attempts} attempts")

    def _flag(self, rule: Rule, detail: str) -> None:
        self.violations.append(Violation(rule, detail))
