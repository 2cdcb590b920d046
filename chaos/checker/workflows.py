"""Each workflow advances exactly once: one job a step, stage after stage, to the state that they returned."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.records import Claim, Ending, Evidence, Run, WorkflowRow


def violations(evidence: Evidence) -> Iterator[Violation]:
    completions = {claim.job: claim for claim in evidence.claims if claim.ending is Ending.COMPLETED}
    runs = defaultdict(list)
    for run in evidence.runs:
        runs[run.key].append(run)
    for workflow in evidence.workflows:
        if flaw := _first_flaw(workflow, runs[workflow.key], completions):
            yield Violation(Rule.WORKFLOWS, f"the workflow with key {workflow.key} {flaw}")


def _first_flaw(workflow: WorkflowRow, runs: Sequence[Run], completions: Mapping[int, Claim]) -> str | None:
    if workflow.status != "completed":
        return f"is {workflow.status}"
    tokens = defaultdict(list)
    entered = 0.0
    for stage in terms.STAGES:
        claims = []
        for handler, item in stage:
            own = [run for run in runs if (run.handler, run.item) == (handler, item)]
            if len(jobs := {run.job for run in own}) != 1:
                return f"ran {len(jobs)} jobs for one step of {handler}"
            if any(run.started < entered for run in own):
                return f"started {handler} before the stage ahead of it had ended"
            if not (claim := completions.get(jobs.pop())):
                return f"went on without completing {handler}"
            claims.append(claim)
            tokens[handler].append(claim.token)
        entered = max(claim.ended for claim in claims)
    if wrong := [handler for handler in tokens if workflow.state.get(handler) != tokens[handler]]:
        return f"kept a result of {wrong[0]} that did not complete it"
    return None
