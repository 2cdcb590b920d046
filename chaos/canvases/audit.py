"""The rule for canvases: every result is right, no step is doubled, and no `get()` hangs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chaos.canvases.app import Kind, answer
from chaos.checker.findings import Rule, Violation

# What a task at Celery's defaults passes on, if a fault has cut it short.
_LOST = ("WorkerLostError", "ChordError")


@dataclass(frozen=True, slots=True)
class Canvas:
    name: str
    kind: Kind
    number: int
    result: object  # or the name of the error that `get()` raised
    open_tasks: int  # those of its results that have no final state
    jobs: Counter[str]  # by the name of the step
    starts: Counter[tuple[str, int]]  # by that name and the number of retries


def violations(canvases: Sequence[Canvas]) -> list[Violation]:
    return [Violation(Rule.CANVASES, f"{each.name} {what}") for each in canvases for what in _breaches(each)]


def _breaches(canvas: Canvas) -> Iterator[str]:
    allowed = {
        Kind.EARLY: (answer(canvas.number), *_LOST),
        Kind.LATE: (answer(canvas.number),),
        Kind.DOOMED: ("ChordError",),
    }[canvas.kind]
    if canvas.result not in allowed:
        yield f"({canvas.kind}) gave {canvas.result}, and not {allowed[0]}"
    if canvas.open_tasks:
        yield f"has {canvas.open_tasks} tasks with no final state"
    yield from (f"has {count} jobs for its step {step}" for step, count in canvas.jobs.items() if count > 1)
    if canvas.kind is Kind.EARLY:
        yield from (
            f"started {step} {count} times" for (step, _), count in canvas.starts.items() if count > 1
        )
    if canvas.kind is Kind.DOOMED:
        yield from (
            f"ran {step} after its chord had failed" for step in ("body", "last") if canvas.jobs[step]
        )
