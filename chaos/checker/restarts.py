"""No job starts while it still runs, and one with a single attempt starts again only after a hand-back."""

from collections.abc import Iterator
from itertools import pairwise

from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Evidence


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    for job in evidence.jobs:
        own = processes.runs_of_job.get(job.id, [])
        if job.max_attempts == 1 and not all(run.handed_back for run in own[:-1]):
            yield Violation(Rule.RESTARTS, f"job {job.id} has one attempt, and started {len(own)} times")
    for job_id, runs in processes.runs_of_job.items():
        for first, second in pairwise(runs):
            overlap = first.token != second.token and second.started < first.last_alive
            # Nobody can stop a job in a pool that is out of touch.
            if overlap and not processes.pool_losses(processes.claim_of[first]):
                detail = f"started again at {second.started:.3f}, and still ran at {first.last_alive:.3f}"
                yield Violation(Rule.RESTARTS, f"job {job_id} {detail}")
