"""No attempt starts after its expiry, and only one whose time has passed is expired."""

from collections.abc import Iterator

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Dispatch, Evidence, JobRow


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    dispatches = {key: each for each in evidence.dispatches if each.expires for key in each.keys}
    for job in evidence.jobs:
        dispatch = None if job.key is None else dispatches.get(job.key)
        for flaw in (*_of_cancellation(job, dispatch), *_of_start(job, dispatch, processes)):
            yield Violation(Rule.EXPIRY, f"job {job.id} {flaw}")


def _of_cancellation(job: JobRow, dispatch: Dispatch | None) -> Iterator[str]:
    if not job.expired:
        return
    if job.cancelled_at is None:
        yield f"is logged as expired, and is {job.status}"
    elif dispatch is None or dispatch.expires is None:
        yield "was cancelled as expired, and had no expiry"
    elif (early := dispatch.began + dispatch.expires - job.cancelled_at) > 0:
        yield f"was cancelled as expired {early:.3f} s too early"


def _of_start(job: JobRow, dispatch: Dispatch | None, processes: Processes) -> Iterator[str]:
    if dispatch is None or dispatch.expires is None:
        return
    expiry = dispatch.returned + dispatch.expires
    deadline = expiry + terms.LATE_START_SECONDS
    for run in processes.runs_of_job.get(job.id, ()):
        # A worker may be frozen just after it has found that the job is in time.
        freezes = processes.pool_losses(processes.claim_of[run])
        if run.started > deadline and not any(fault.began <= deadline for fault in freezes):
            yield f"started at {run.started:.3f}, {run.started - expiry:.3f} s after it had expired"
