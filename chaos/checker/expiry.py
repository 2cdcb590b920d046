"""A job either starts by its expiry or never does, and only one whose time has passed is expired."""

from collections.abc import Iterator

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Dispatch, Ending, Evidence, JobRow


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    dispatches = {key: each for each in evidence.dispatches if each.expires for key in each.keys}
    for job in evidence.jobs:
        dispatch = None if job.key is None else dispatches.get(job.key)
        for flaw in (*_of_cancellation(job, dispatch, processes), *_of_start(job, dispatch, processes)):
            yield Violation(Rule.EXPIRY, f"job {job.id} {flaw}")


def _of_cancellation(job: JobRow, dispatch: Dispatch | None, processes: Processes) -> Iterator[str]:
    if not job.expired:
        return
    if runs := processes.runs_of_job.get(job.id):
        yield f"was cancelled as expired, and had started at {runs[0].started:.3f}"
    if job.cancelled_at is None:
        yield f"is logged as expired, and is {job.status}"
    elif dispatch is None or dispatch.expires is None:
        yield "was cancelled as expired, and had no expiry"
    elif (early := dispatch.began + dispatch.expires - job.cancelled_at) > 0:
        yield f"was cancelled as expired {early:.3f} s too early"


def _of_start(job: JobRow, dispatch: Dispatch | None, processes: Processes) -> Iterator[str]:
    if dispatch is None or dispatch.expires is None or not (runs := processes.runs_of_job.get(job.id)):
        return
    claim, started = processes.claim_of[runs[0]], runs[0].started
    # Nobody can know whether the job had begun when a fault cost it an attempt.
    spent = next((each for each in processes.claims_of_job[job.id] if each.ending is Ending.CHARGED), claim)
    if spent.taken < claim.taken:
        claim, started = spent, spent.taken
    expiry = dispatch.returned + dispatch.expires
    deadline = expiry + terms.LATE_START_SECONDS
    # A worker may be frozen just after it has found that the job is in time.
    if started > deadline and not any(fault.began <= deadline for fault in processes.pool_losses(claim)):
        yield f"first started at {started:.3f}, {started - expiry:.3f} s after it had expired"
