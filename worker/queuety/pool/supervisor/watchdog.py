"""What holds when a job will not stop: at its time limit, or after its claim has ended."""

import logging
import time

from queuety.jobs.time_limits import KILL_GRACE_SECONDS
from queuety.pool.shared_state.workers import Slot, Verdict, WorkerState
from queuety.pool.supervisor.children import Child, Children

log = logging.getLogger("queuety")


def patrol(children: Children) -> None:
    """A worker with a stuck job claims no more, and is killed once its other jobs have ended."""
    now = time.monotonic()
    for child in children.living.values():
        worker = child.state
        if worker.verdict != Verdict.NONE or not worker.busy:
            continue
        slots, alone = worker.claimed_slots(), len(worker.slots) == 1
        stuck = [(slot, job_id) for slot in slots if (job_id := _stuck_job(slot, now, alone)) is not None]
        if not stuck:
            continue
        if not (worker.stuck or alone):
            log.warning(
                "the job will not stop, so worker %d claims no more", child.pid, extra={"job_id": stuck[0][1]}
            )
            worker.stuck = True  # before `claiming` is read
            child.waited_for_at = now
        stuck_tokens = {slot.token for slot, _ in stuck}
        others = [slot for slot in slots if slot.token not in stuck_tokens and not slot.stalled]
        # While one job keeps the interpreter no other can end, and any of them may be the late one.
        frozen = not alone and now - worker.responsive_at > KILL_GRACE_SECONDS
        if frozen and sum(slot.runs_code for slot in slots) > 1:
            _kill(children, child, stuck, Verdict.FROZEN)
        elif any(slot.runs_code for slot in others):
            child.waited_for_at = now
        elif alone or _has_saved(worker, others) or now - child.waited_for_at > KILL_GRACE_SECONDS:
            _kill(children, child, stuck, Verdict.STUCK)


def _has_saved(worker: WorkerState, slots: list[Slot]) -> bool:
    """Its errors and outputs are in no shared memory, so they would die with it."""
    return not (worker.claiming or any(slot.finished for slot in slots))


def _stuck_job(slot: Slot, now: float, alone: bool) -> int | None:
    """0 for a `failed()` hook. With no other slot to spare, only a cancelled job outlives its claim."""
    job_id, deadline = slot.running_job, slot.deadline
    if deadline and now > deadline + KILL_GRACE_SECONDS and not slot.stalled:
        return job_id or 0
    if slot.lost_token and slot.claim_lost:
        has_grace = slot.lost_to_cancel or not alone
        return job_id if not has_grace or now > slot.lost_at + KILL_GRACE_SECONDS else None
    return None


def _kill(children: Children, child: Child, stuck: list[tuple[Slot, int]], verdict: Verdict) -> None:
    for slot, job_id in stuck:
        slot.stuck_job = job_id
        if slot.claim_lost:
            log.warning("stopping the job: this worker no longer owns it", extra={"job_id": job_id})
    children.kill(child, verdict)
