"""The jobs of an order key run one at a time, in the order of their dispatch, and a retry keeps its place.

The jobs of a debounced key run one at a time too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Dispatch, Evidence, JobRow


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
        if line := dispatch.order_key or (dispatch.debounce_key and f"{dispatch.debounce_key} (debounced)"):
            stored = (rows[key] for key in dispatch.keys if key in rows)
            turns[line] += [_turn(job, dispatch, processes) for job in stored]
    for key, of_key in turns.items():
        for flaw in _flaws(of_key):
            yield Violation(Rule.ORDER, f"in key {key}, {flaw}")


def _flaws(turns: Sequence[_Turn]) -> Iterator[str]:
    """Two transactions that were open at once may have their turns in either order."""
    for first, second in combinations(turns, 2):
        if second.began >= first.ended:
            continue
        is_earlier = first.dispatch is second.dispatch or first.dispatch.committed_by < second.dispatch.began
        if is_earlier and first.dispatch.order_key:  # a debounced row may have had earlier payloads
            yield (
                f"job {second.job} began at {second.began:.3f},"
                f" and job {first.job}, dispatched before it, lasted until {first.ended:.3f}"
            )
        elif first.began < second.ended:
            yield f"jobs {first.job} and {second.job} overlap at {max(first.began, second.began):.3f}"


def _turn(job: JobRow, dispatch: Dispatch, processes: Processes) -> _Turn:
    claims, runs = processes.claims_of_job[job.id], processes.runs_of_job.get(job.id, ())
    starts = [*(claim.taken for claim in claims), *(run.started for run in runs)]
    ends = [
        *(claim.ended for claim in claims),
        *(min(run.last_alive, processes.excused_from(run)) for run in runs),
        *([job.cancelled_at] if job.cancelled_at else []),
    ]
    return _Turn(job.id, dispatch, min(starts, default=math.inf), max(ends, default=math.inf))
