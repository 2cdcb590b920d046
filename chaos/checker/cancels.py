"""`cancel` tells the truth, and a cancelled job never starts afterwards, fails, or lets another start."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.records import BatchAction, Cancel, Claim, Ending, Evidence, FaultKind, JobRow, Run

_FREEZES = (FaultKind.FREEZE_POOL, FaultKind.STALL)


class Audit:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._calls: defaultdict[int, list[Cancel]] = defaultdict(list)
        self._claims: defaultdict[int, list[Claim]] = defaultdict(list)
        self._runs: defaultdict[int, list[Run]] = defaultdict(list)
        for call in evidence.cancels:
            self._calls[call.job].append(call)
        for claim in evidence.claims:
            self._claims[claim.job].append(claim)
        for run in evidence.runs:
            self._runs[run.job].append(run)
        cancelled = {job.id for job in evidence.jobs if job.status == "cancelled"}
        self._orphans = {key for each in evidence.dispatches if each.after in cancelled for key in each.keys}

        self.violations = [
            Violation(Rule.CANCELS, f"job {job.id} {flaw}")
            for job in evidence.jobs
            if job.id in cancelled or job.id in self._calls or job.key in self._orphans
            for flaw in (*self._of_answers(job), *self._of_sequel(job))
        ]
        self.found = Counter(
            self._found_as(job)
            for job in evidence.jobs
            if job.id in cancelled and not (job.expired or job.superseded)
        )

    def _of_answers(self, job: JobRow) -> Iterator[str]:
        calls = self._calls[job.id]
        wins = sum(call.answer is True for call in calls)
        if wins > (job.status == "cancelled"):
            yield f"is {job.status}, and cancel returned True {wins} times"
        ended = job.cancelled_at or max((claim.ended for claim in self._claims[job.id]), default=math.inf)
        if any(call.answer is not None and call.returned < ended for call in calls):
            yield f"had not ended when cancel returned, but only at {ended:.3f}"
        may_have_won = any(call.answer is not False and call.asked <= ended for call in calls)
        may_have_won |= any(
            (call.batch, call.action) == (job.batch, BatchAction.CANCEL) and call.asked <= ended
            for call in self._evidence.batch_calls
        )
        if job.status == "cancelled" and not (
            may_have_won or job.expired or job.superseded or job.key in self._orphans
        ):
            yield "is cancelled, and no call of cancel returned True or lost its answer"

    def _of_sequel(self, job: JobRow) -> Iterator[str]:
        if job.key in self._orphans and (job.status != "cancelled" or self._claims[job.id]):
            yield f"waited for a cancelled job, is {job.status}, and had {len(self._claims[job.id])} claims"
        if job.cancelled_at is None:
            return
        if job.status != "cancelled":
            yield f"was cancelled at {job.cancelled_at:.3f}, and is {job.status}"
        if job.key in self._evidence.failed_calls:
            yield "is cancelled, and its failed() was called"
        if any(claim.taken > job.cancelled_at for claim in self._claims[job.id]):
            yield "was claimed after it was cancelled"
        # The row's own time lies before the commit. An answer is the first proof that it was committed.
        known = min((c.returned for c in self._calls[job.id] if c.answer is not None), default=math.inf)
        for run in self._runs[job.id]:
            if run.started > known and not self._woke_within_lease(run):
                yield f"started at {run.started:.3f}, {run.started - known:.3f} s after cancel had returned"

    def _woke_within_lease(self, run: Run) -> bool:
        """The one exception: its pool held this claim, and stood frozen, when the cancel took it away."""
        return any(
            (claim.token, claim.ending) == (run.token, Ending.CANCELLED)
            and fault.kind in _FREEZES
            and fault.pool in (None, claim.pool)
            and fault.began <= claim.ended
            and run.started <= fault.ended
            and self._has_lease(claim.pool, run.started)
            for claim in self._claims[run.job]
            for fault in self._evidence.faults
        )

    def _has_lease(self, pool: str, at: float) -> bool:
        return any(
            0 <= at - renewed < terms.LEASE_SECONDS for renewed in self._evidence.renewals.get(pool, ())
        )

    def _found_as(self, job: JobRow) -> str:
        """What the cancel met, so that the summary shows which cases a run has tried."""
        claims, runs = self._claims[job.id], self._runs[job.id]
        if job.key in self._orphans:
            return "a dependant"
        if not claims:
            return "waiting or delayed"
        if claims[-1].handler == terms.BLOCKER:
            return "buried"
        if claims[-1].ending is not Ending.CANCELLED:
            return "handed back"
        started = any(run.token == claims[-1].token and run.started <= claims[-1].ended for run in runs)
        return "running" if started else "claimed"
