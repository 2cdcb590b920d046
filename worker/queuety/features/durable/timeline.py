"""A job's steps as people are shown them, and the sentence on what it waits for."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from queuety.db.session import Session, utc_now
from queuety.features.durable.model import Kind, State
from queuety.features.durable.sql import children, waits
from queuety.features.encryption.keyring import CLEAR, Keyring
from queuety.features.steps import sql as steps
from queuety.jobs import payloads
from queuety.jobs.sql import table
from queuety.jobs.sql.rows import JobRow
from queuety.models import UNFINISHED, JobStatus
from queuety.wording import span

_UNKNOWN = datetime.min.replace(tzinfo=UTC)  # when an earlier release saved a step
_NEWS_FIRST = (State.BURIED, State.UNFINISHED, State.CANCELLED, State.COMPLETED)


@dataclass(frozen=True, slots=True)
class StepInfo:
    """One step of a job, as `JobInfo.steps` has it. Times are in UTC.

    Attributes:
        name: The step's name.
        kind: `once`, `sleep`, `wait_for`, `call` or `call_many`; or `undo` for the undoing of that step.
        status: `waiting`, `done`, `timed out` or `failed`; `early` for a signal that the job has not yet come
            to; or `stopped` for a wait that was not over when the job was buried or cancelled.
        started_at: When the job came to it. None for `once`, and for an early signal.
        ended_at: When it ended, if that is known.
        until: The end of a sleep, or the timeout of a wait.
        data: The signal's data.
        handler: The name of its children, or of the job that undoes it.
        children: How many of those are `unfinished`, `completed`, `buried` and `cancelled`.
        child_id: One of them: the first that is buried, or else the first that is unfinished.
    """

    name: str
    kind: str
    status: str
    started_at: datetime | None = None
    ended_at: datetime | None = None
    until: datetime | None = None
    data: Any = None
    handler: str | None = None
    children: dict[str, int] | None = None
    child_id: int | None = None


def read(db: Session, job: JobRow, keyring: Keyring) -> tuple[StepInfo, ...]:
    """The oldest first."""
    found = [
        StepInfo(name, "once", "done", ended_at=saved_at, handler=undo)
        for name, saved_at, undo in (steps.finished(db, job.id) if job.has_checkpoints else ())
    ]
    found += _waits(db, job, keyring).values() if job.is_durable else ()
    return tuple(sorted(found, key=lambda step: step.started_at or step.ended_at or _UNKNOWN))


def _waits(db: Session, job: JobRow, keyring: Keyring = CLEAR.keyring) -> dict[int, StepInfo]:
    counts: dict[int, dict[State, tuple[int, int]]] = defaultdict(dict)
    for step, state, count, first in children.counts(db, job.id):
        counts[step][state] = count, first
    found = {}
    for wait in waits.shown(db, job.id):
        own = counts[wait.number]
        found[wait.number] = StepInfo(
            *(wait.name, wait.kind, _status(wait, job, has_failures=bool(own.keys() - {State.COMPLETED}))),
            *(wait.started_at, wait.ended_at or (wait.due_at if wait.is_over else None), wait.due_at),
            *(payloads.restored_value(wait.data and keyring.shown(wait.data)), wait.handler),
            {state.name.lower(): own[state][0] for state in sorted(own)} or None,
            next((own[state][1] for state in _NEWS_FIRST if state in own), None),
        )
    return found


def _status(wait: waits.Shown, job: JobRow, *, has_failures: bool) -> str:
    if not wait.started_at:
        return "early"
    if not wait.is_over:
        return "waiting" if job.status in UNFINISHED or wait.kind == Kind.UNDO else "stopped"
    if wait.kind == Kind.SIGNAL and wait.data is None:
        return "timed out"
    return "failed" if has_failures else "done"


def explain(db: Session, job: JobRow) -> str | None:
    if not (job.is_waiting and (standing := waits.standing(db, job.id))):
        return None
    found = _waits(db, job)
    awaited = [found[number] for number in standing.awaited if number in found]
    if not (open_steps := [step for step in awaited if step.status == "waiting"]):
        return "What it waited for is over, and the next worker to look wakes it."
    others = f" It also waits at {len(open_steps) - 1:,} more of its steps." if open_steps[1:] else ""
    if undos := [step for step in found.values() if step.kind == Kind.UNDO and step.status == "waiting"]:
        return _undoing(db, undos[0], "It has been retried, and first waits for")
    return _waiting(db, job, open_steps[0]) + others


def explain_undoing(db: Session, job: JobRow) -> str:
    """For a job that has given up. It is empty, or begins with a space."""
    found = _waits(db, job).values() if job.is_durable else ()
    if not (undos := [step for step in found if step.kind == Kind.UNDO]):
        return ""
    if left := [step for step in undos if step.status == "waiting"]:
        return f" {_undoing(db, left[0], 'Still to be done is')}"
    return " A retry does its undone steps again."


def _undoing(db: Session, step: StepInfo, opening: str) -> str:
    undo = step.child_id or 0
    sentence = f"{opening} the undoing of step {step.name} by job {undo}"
    if table.status(db, undo) not in (JobStatus.BURIED, JobStatus.FAILED):
        return f"{sentence}."
    return f"{sentence}, which is buried; run `queuety retry {undo}`, or delete that job to go on without it."


def _waiting(db: Session, job: JobRow, step: StepInfo) -> str:
    left = step.until and span(max((step.until - utc_now(db)).total_seconds(), 0))
    until = step.until and f"for another {left}, until {step.until:%Y-%m-%d %H:%M:%S} UTC"
    if step.kind == Kind.SLEEP:
        return f"It sleeps at step {step.name} {until}."
    if step.kind == Kind.SIGNAL:
        command = shlex.join(
            ["queuety", "signal", str(job.id), *["--"] * step.name.startswith("-"), step.name]
        )
        return f"It waits for the signal {step.name} {until or 'with no timeout'}; `{command}` sends it."
    counts = step.children or {}
    if step.kind == Kind.CALL:
        return f"It waits at step {step.name} for its child, job {step.child_id} ({step.handler})."
    return (
        f"It waits at step {step.name} for {counts.get('unfinished', 0):,} of its {sum(counts.values()):,}"
        f" children ({step.handler})."
    )
