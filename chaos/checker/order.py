"""The jobs of an order key run one at a time, in the order of their dispatch, and a retry keeps its place."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Dispatch, Ending, Evidence, JobRow, Run


@dataclass(frozen=True, slots=True)
class _Turn:
    """The time for which a job had its key to itself: all of its claims and runs, and the waits between."""

    job: int
    dispatch: Dispatch
    began: float  # infinite for a job that was never claimed
    ended: float


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    rows = {job.key: job for job in evidence.jobs}
    turns: defaultdict[str, list[_Turn]] = defaultdict(list)
    for dispatch in sorted(evidence.dispatches, key=lambda each: each.began):
        if dispatch.order_key:
            stored = (rows[key] for key in dispatch.keys if key in rows)
            turns[dispatch.order_key] += [_turn(job, dispatch, evidence, processes) for job in stored]
    for key, of_key in turns.items():
        for flaw in _flaws(of_key):
            yield Violation(Rule.ORDER, f"in key {key}, {flaw}")


def _flaws(turns: Sequence[_Turn]) -> Iterator[str]:
    """Two transactions that were open at once may have their turns in either order."""
    for first, second in combinations(turns, 2):
        if second.began >= first.ended:
            continue
        if first.dispatch is second.dispatch or first.dispatch.committed_by < second.dispatch.began:
            yield (
                f"job {second.job} began at {second.began:.3f},"
                f" and job {first.job}, dispatched before it, lasted until {first.ended:.3f}"
            )
        elif first.began < second.ended:
            yield f"jobs {first.job} and {second.job} overlap at {max(first.began, second.began):.3f}"


def _turn(job: JobRow, dispatch: Dispatch, evidence: Evidence, processes: Processes) -> _Turn:
    claims, runs = processes.claims_of_job[job.id], processes.runs_of_job.get(job.id, ())
    starts = [*(claim.taken for claim in claims), *(run.started for run in runs)]
    ends = [
        *(claim.ended for claim in claims),
        *(min(run.last_alive, _excused_from(run, evidence, processes)) for run in runs),
        *([job.cancelled_at] if job.cancelled_at else []),
    ]
    return _Turn(job.id, dispatch, min(starts, default=math.inf), max(ends, default=math.inf))


def _excused_from(run: Run, evidence: Evidence, processes: Processes) -> float:
    """When the key may go on, though this run has not stopped."""
    claim = processes.claim_of[run]
    if claim.ending is not Ending.CANCELLED:
        # Nobody can stop a job in a pool that is out of touch.
        return claim.ended if processes.pool_losses(claim) else math.inf
    # The server starts that clock after the call, and before it ends the claim.
    asked = (call.asked for call in evidence.cancels if call.job == run.job and call.asked <= claim.ended)
    return max(asked, default=claim.ended) + terms.STOPPING_SECONDS
