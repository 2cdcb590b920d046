"""A job as an app sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from queuety.db.session import Session
from queuety.errors import PayloadError
from queuety.features.durable import timeline
from queuety.features.durable.timeline import StepInfo
from queuety.features.encryption.keyring import HIDDEN, Keyring
from queuety.features.steps import sql as checkpoints
from queuety.jobs import payloads
from queuety.jobs.payloads import opaque, packing
from queuety.jobs.payloads.plain import flatten
from queuety.jobs.progress import Progress
from queuety.jobs.sql import details, logs
from queuety.jobs.sql.details import Details
from queuety.jobs.sql.rows import JobRow
from queuety.models import CHECKPOINT, JobStatus


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A snapshot of a job. Times are in UTC, and the payload and metadata are plain JSON.

    Attributes:
        id: The id that `dispatch` returned.
        queue: The job's queue.
        handler: The job's name.
        status: `pending`, `processing`, `completed`, `buried` or `cancelled`.
        priority: From -1 (`BACKGROUND`) to 3 (`URGENT`).
        attempts: How many attempts it has used.
        max_attempts: How many it may use.
        payload: Its arguments as a dict; or the stored text, if another program wrote something else.
        result: What it returned, if it has completed and has `store_result=True`.
        error: The error of its last attempt, if that failed; or a note that the job expired.
        error_class: The name of that error's class.
        progress: Its last `report`.
        tags: The tags that it was dispatched with.
        metadata: The metadata that it was dispatched with.
        created_at: When it was dispatched.
        available_at: When it is or was due.
        reserved_at: When a worker claimed it. Beside PHP Queuety, this is renewed while it runs.
        ended_at: When it completed, or was buried or cancelled.
        concurrency_group: Its group.
        concurrency_limit: How many jobs of that group may run at once.
        cost_units: Its cost against a budget.
        after: The id of the job that it runs after.
        run_id: The workflow run that it is a step of.
        batch_id: The batch that it is a member of.
        php_batch_id: Its batch in PHP Queuety.
        worker: The worker that claimed it.
        expires_at: When it expires, as long as it still can.
        order_key: Its order key.
        blocks_its_key: Whether it is buried, and the later jobs of its order key wait for it.
        saved: Its last checkpoint, until it completes.
        once: The values that `once` has saved, by name, until it completes.
        steps: Its steps as `StepInfo`, oldest first, until it completes.
        is_waiting: Whether it sleeps, or waits for a signal or a child.
        parent_id: The job that has called it, or whose step it undoes.
        is_undo: Whether it undoes a step of that job.
        is_encrypted: Whether it is stored encrypted. Without its key, each of its values is `"encrypted"`.
    """

    id: int
    queue: str
    handler: str
    status: str
    priority: int
    attempts: int
    max_attempts: int
    payload: Any
    result: Any
    error: str | None
    error_class: str | None
    progress: Progress | None
    tags: tuple[str, ...]
    metadata: dict[str, Any]
    created_at: datetime
    available_at: datetime
    reserved_at: datetime | None
    ended_at: datetime | None
    concurrency_group: str | None
    concurrency_limit: int | None
    cost_units: int
    after: int | None
    run_id: int | None
    batch_id: int | None
    php_batch_id: int | None
    worker: str | None
    expires_at: datetime | None
    order_key: str | None
    saved: Any
    once: dict[str, Any]
    blocks_its_key: bool
    steps: tuple[StepInfo, ...]
    is_waiting: bool
    parent_id: int | None
    is_undo: bool
    is_encrypted: bool


def of_rows(db: Session, rows: Sequence[JobRow], keyring: Keyring, *, brief: bool = False) -> list[JobInfo]:
    """The details are read last, so a job that shows as completed has its result."""
    classes = logs.error_classes(db, [row.id for row in rows if row.error is not None])
    found = details.read(db, [row.id for row in rows], brief=brief)
    saved = checkpoints.read(db, [row.id for row in rows if row.has_checkpoints and not brief])
    return [
        _info(
            row,
            _shown(found[row.id], keyring),
            classes.get(row.id),
            {name: keyring.shown(text) for name, text in saved.get(row.id, {}).items()},
            () if brief else timeline.read(db, row, keyring),
        )
        for row in rows
        if row.id in found
    ]


def as_stored(job: JobInfo) -> JobInfo:
    """With its values as plain JSON, to show them."""
    once = {name: flatten(value).plain for name, value in job.once.items()}
    steps = tuple(replace(step, data=flatten(step.data).plain) for step in job.steps)
    return replace(
        job, result=flatten(job.result).plain, saved=flatten(job.saved).plain, once=once, steps=steps
    )


def shown_steps(job: JobInfo, most: int) -> list[StepInfo]:
    """Of too many, those that wait and then the latest. They stay in order."""
    by_interest = sorted(range(len(job.steps)), key=lambda n: (job.steps[n].status == "waiting", n))
    return [job.steps[n] for n in sorted(by_interest[-most:])]


def _info(
    row: JobRow, more: Details, error_class: str | None, saved: Mapping[str, str], steps: tuple[StepInfo, ...]
) -> JobInfo:
    completed = row.status == JobStatus.COMPLETED
    own: dict[str, Any] = {
        "status": JobStatus.BURIED.value if row.status == JobStatus.FAILED else row.status,
        "payload": None if more.payload is None else _parsed(more.payload),
        "result": payloads.restored_value(more.result) if completed else None,
        "error_class": error_class,
        "blocks_its_key": bool(row.blocks_its_key),
        "is_waiting": bool(row.is_waiting),
        "is_undo": bool(row.is_undo),
        "is_encrypted": bool(row.is_encrypted),
        "steps": steps,
        "progress": Progress.decode(more.progress) if more.progress else None,
        "tags": tuple(msgspec.json.decode(more.tags or "[]")),
        "metadata": msgspec.json.decode(more.metadata or "{}"),
        "expires_at": row.expires_at if row.status == JobStatus.PENDING and not row.is_resuming else None,
        "order_key": None if row.has_debounce_key else row.order_key,
        "saved": payloads.restored_value(saved.get(CHECKPOINT)),
        "once": {name: payloads.restored_value(text) for name, text in saved.items() if name != CHECKPOINT},
    }
    return JobInfo(**{name: getattr(row, name) for name in JobInfo.__slots__ if name not in own}, **own)


def _shown(stored: Details, keyring: Keyring) -> Details:
    payload = stored.payload and packing.unpack(keyring.shown(stored.payload))[0]
    return structs.replace(stored, payload=payload, result=stored.result and keyring.shown(stored.result))


def _parsed(payload: str) -> object:
    if payload == f'"{HIDDEN}"':
        return HIDDEN
    try:
        return opaque.without_content(payloads.decode(payload))
    except PayloadError:
        return payload
