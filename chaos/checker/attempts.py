"""Every repeated run and every spent attempt is explained, and only a claim's own result settles it.

A fault explains only what it struck: a claim that its victim held while it lasted. No fault of the
database explains anything, and neither does SIGTERM.
"""

from collections import Counter

from chaos.checker.findings import Rule, Violation
from chaos.records import Claim, Ending, Evidence, Fault, FaultKind, Run

FAILURE = "the job's failure"

_LOSSES_OF_A_POOL = (FaultKind.KILL_POOL, FaultKind.FREEZE_POOL, FaultKind.STALL)


class Audit:
    def __init__(self, evidence: Evidence) -> None:
        self.violations: list[Violation] = []
        self.repeats: Counter[str] = Counter()
        self.spent: Counter[str] = Counter()
        self._losses = [fault for fault in evidence.faults if fault.kind in _LOSSES_OF_A_POOL]
        self._kills = [fault for fault in evidence.faults if fault.kind is FaultKind.KILL_CHILD]
        self._kills_paid_for: set[Fault] = set()
        self._last_start = {run.job: run.started for run in sorted(evidence.runs, key=lambda r: r.started)}

        runs = self._run_of_each_claim(evidence)
        for claim in evidence.claims:
            self._judge(claim, runs.get((claim.job, claim.token)))
        self._recount(evidence)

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
        cause: str | None = None
        if claim.ending is Ending.COMPLETED and (raised or not ended):
            self._flag(Rule.FENCING, f"{about} was completed before the run of that claim returned")
        elif claim.ending is Ending.CHARGED:
            if cause := FAILURE if ended and raised else self._cause_of_charge(claim, run):
                self.spent[cause] += 1
            else:
                self._flag(Rule.ATTEMPTS, f"{about} lost an attempt to no failure and no fault")
        elif claim.ending is Ending.REFUNDED and run:
            faults = [*_overlapping(self._losses, claim), *self._kills_of(claim, run)]
            if not (cause := faults[0].kind if faults else None):
                self._flag(Rule.REPEATS, f"{about} was started and then handed back, with no fault")
        if cause and run and run.started < self._last_start[run.job]:
            self.repeats[cause] += 1

    def _cause_of_charge(self, claim: Claim, run: Run | None) -> str | None:
        """A lost pool costs only jobs that were claimed alone, and a dead child only one job."""
        if not claim.batched and (losses := _overlapping(self._losses, claim)):
            return losses[0].kind
        for kill in self._kills_of(claim, run):
            if kill not in self._kills_paid_for:
                self._kills_paid_for.add(kill)
                return kill.kind
        return None

    def _kills_of(self, claim: Claim, run: Run | None) -> list[Fault]:
        """A child may die with its job begun and no entry written, and then its pid is unknown."""
        return [kill for kill in _overlapping(self._kills, claim) if run is None or run.pid == kill.pid]

    def _recount(self, evidence: Evidence) -> None:
        used = Counter(claim.job for claim in evidence.claims if claim.ending is not Ending.REFUNDED)
        for job in evidence.jobs:
            if job.attempts != used[job.id]:
                self._flag(
                    Rule.ATTEMPTS, f"job {job.id} counts {job.attempts} attempts, and had {used[job.id]}"
                )
            elif job.attempts > job.max_attempts:
                self._flag(Rule.ATTEMPTS, f"job {job.id} had {job.attempts} of {job.max_attempts} attempts")

    def _flag(self, rule: Rule, detail: str) -> None:
        self.violations.append(Violation(rule, detail))


def _overlapping(faults: list[Fault], claim: Claim) -> list[Fault]:
    return [
        fault
        for fault in faults
        if fault.pool in (None, claim.pool) and fault.began <= claim.ended and claim.taken <= fault.ended
    ]
