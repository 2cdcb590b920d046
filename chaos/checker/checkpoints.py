"""Only a job's claim saves for it, no later attempt loses or repeats that, and a hand-back costs nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import CHECKPOINT, Ending, Evidence, Step, StepKind


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    flaws = [*_of_writes(evidence), *_of_hand_backs(processes)]
    for job, steps in _by_job(evidence).items():
        flaws += (f"job {job} {flaw}" for flaw in (*_of_starts(steps), *_of_once(steps)))
    return (Violation(Rule.CHECKPOINTS, flaw) for flaw in flaws)


def _by_job(evidence: Evidence) -> dict[int, list[Step]]:
    """In the order of the claims, since a run that was frozen may write to the journal after the next one."""
    taken = {(claim.job, claim.token): claim.taken for claim in evidence.claims}
    found = defaultdict(list)
    for step in sorted(evidence.steps, key=lambda step: taken.get((step.job, step.token), 0)):
        found[step.job].append(step)
    return found


def _of_writes(evidence: Evidence) -> Iterator[str]:
    claims = {(claim.job, claim.token): claim for claim in evidence.claims}
    makers = {
        (step.job, step.name, step.value): claims.get((step.job, step.token))
        for step in evidence.steps
        if step.kind is StepKind.OFFERED
    }
    for write in evidence.writes:
        claim = makers.get((write.job, write.name, write.value))
        if not (claim and claim.taken <= write.at <= claim.ended):
            yield f"job {write.job} saved {write.value} at {write.at:.3f}, from a run that held no claim"
    written = {(write.job, write.name, write.value) for write in evidence.writes}
    for step in evidence.steps:
        if step.kind is StepKind.CONFIRMED and (step.job, step.name, step.value) not in written:
            yield f"job {step.job} was told that {step.value} was saved, and it never was"


def _of_starts(steps: Sequence[Step]) -> Iterator[str]:
    """A checkpoint that was in flight may have been committed or not, until the next attempt shows which."""
    possible: list[str | None] = [None]
    for step in (step for step in steps if step.name == CHECKPOINT):
        if step.kind is StepKind.FOUND and step.value not in possible:
            yield f"started from {step.value}, and should have from one of {possible}"
        possible = [*possible, step.value] if step.kind is StepKind.OFFERED else [step.value]


def _of_once(steps: Sequence[Step]) -> Iterator[str]:
    recorded: dict[str, str | None] = {}
    for step in (step for step in steps if step.name != CHECKPOINT):
        if step.kind is StepKind.OFFERED and step.name in recorded:
            yield f"called {step.name!r} again after its record was confirmed"
        elif step.kind is StepKind.CONFIRMED and recorded.setdefault(step.name, step.value) != step.value:
            yield f"got {step.value} for {step.name!r}, whose record was {recorded[step.name]}"


def _of_hand_backs(processes: Processes) -> Iterator[str]:
    """A worker that is lost before it has settled the hand-back is for the attempts rule."""
    for run, claim in processes.claim_of.items():
        spent = run.handed_back and claim.ending is Ending.CHARGED
        if spent and not (processes.pool_losses(claim) or processes.deaths_of(claim, run)):
            yield f"job {run.job} was handed back at a checkpoint, and that cost an attempt"
