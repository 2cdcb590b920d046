"""What holds when a job will not stop: at its time limit, or after its claim has ended."""

import logging
import time

from queuety.jobs.time_limits import KILL_GRACE_SECONDS
from queuety.pool.shared_state.workers import ClaimState, Phase, Verdict, WorkerState
from queuety.pool.supervisor.children import Child, Children

log = logging.getLogger("queuety")


def patrol(children: Children) -> None:
    """A worker with a stuck job claims no more, and is killed once its other jobs have ended."""
    now = time.monotonic()
    for child in children.living.values():
        worker = child.state
        if worker.verdict != Verdict.NONE or not worker.busy:
            continue
        held, alone = worker.claims(), worker.concurrency == 1
        stuck = {token: claim for claim in held if (token := claim.token) and _is_stuck(claim, now, alone)}
        if not stuck:
            continue
        if not (worker.stuck or alone):
            extra = {"job_id": next(iter(stuck.values())).job_id}
            log.warning("the job will not stop, so worker %d claims no more", child.pid, extra=extra)
            worker.stuck = True  # before `claiming` is read
            child.waited_for_at = now
        others = [claim for claim in held if claim.token not in stuck and not claim.stalled]
        # While one job keeps the interpreter no other can end, and any of them may be the late one.
        frozen = not alone and now - worker.responsive_at > KILL_GRACE_SECONDS
        if frozen and sum(claim.runs_code for claim in held) > 1:
            _kill(children, child, stuck, Verdict.FROZEN)
        elif any(claim.runs_code for claim in others):
            child.waited_for_at = now
        elif alone or _has_saved(worker, others) or now - child.waited_for_at > KILL_GRACE_SECONDS:
            _kill(children, child, stuck, Verdict.STUCK)


def _has_saved(worker: WorkerState, held: list[ClaimState]) -> bool:
    """Its errors and outputs are in no shared memory, so they would die with it."""
    return not (worker.claiming or any(claim.phase == Phase.ENDED for claim in held))


def _is_stuck(claim: ClaimState, now: float, alone: bool) -> bool:
    """A job or its hook. With no other slot to spare, only a cancelled job outlives its claim."""
    deadline = claim.deadline
    if deadline and now > deadline + (claim.limit_grace or KILL_GRACE_SECONDS) and not claim.stalled:
        return True
    if claim.lost_token and claim.is_lost:
        has_grace = claim.lost_to_cancel or not alone
        return not has_grace or now > claim.lost_at + KILL_GRACE_SECONDS
    return False


def _kill(children: Children, child: Child, stuck: dict[int, ClaimState], verdict: Verdict) -> None:
    for token, claim in stuck.items():
        claim.stuck_token = token
        if claim.is_lost:
            log.warning("stopping the job: this worker no longer owns it", extra={"job_id": claim.job_id})
    children.kill(child, verdict)
