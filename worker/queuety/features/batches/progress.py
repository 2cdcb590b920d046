"""Counting a batch's members and finishing it, inside the transaction of whatever caused that."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import StrEnum

import msgspec

from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.batches.sql import batches
from queuety.features.batches.sql import members as batch_members
from queuety.features.batches.sql.batches import BatchRow
from queuety.features.batches.sql.members import State
from queuety.jobs.insertion import Inserter
from queuety.models import NewJob


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"  # all of its members have
    FAILED = "failed"  # none is left to run, and some were buried or cancelled
    CANCELLED = "cancelled"

    @classmethod
    def once_finished(cls, batch: BatchRow, counts: Counter[State]) -> "Status":
        if counts[State.COMPLETED] == counts.total():
            return cls.COMPLETED
        return cls.CANCELLED if batch.cancelled else cls.FAILED


def members_ended(db: Session, members: Mapping[int, tuple[int, State]]) -> dict[int, Status]:
    """For jobs by id, each with its batch and its new state. Returns the batches that this finishes."""
    by_batch: dict[int, dict[int, State]] = defaultdict(dict)
    for job_id, (batch_id, state) in members.items():
        by_batch[batch_id][job_id] = state
    for batch_id in sorted(by_batch):
        _count(db, batch_id, by_batch[batch_id])
    return finish_if_done(db, by_batch)


def members_retried(db: Session, batch_ids: Mapping[int, int]) -> None:
    """For jobs that this transaction makes pending again, by id."""
    for batch_id in sorted(set(batch_ids.values())):
        batches.reopen(db, batch_id)  # first: its lock keeps the batch from finishing meanwhile
        _count(db, batch_id, {job_id: State.PENDING for job_id in batch_ids if batch_ids[job_id] == batch_id})


def catch_up(db: Session, batch_id: int) -> bool:
    """Count a page of the members that another program has ended, as PHP Queuety does those of its queues.

    Returns whether there were any.
    """
    if found := batch_members.ended_elsewhere(db, batch_id):
        _count(db, batch_id, found)
    return bool(found)


def finish_if_done(db: Session, batch_ids: Collection[int]) -> dict[int, Status]:
    """Returns those that it has finished.

    Two transactions that end the last members do not see each other's. So each worker asks again after its
    commit, and maintenance asks for those that could not.
    """
    finished = {}
    for batch_id, counts in sorted(batches.counts(db, batch_ids).items()):
        if not counts[State.PENDING] and (batch := batches.try_lock(db, batch_id)):
            with suppress(NewerRelease):  # that release finishes it
                if status := finish(db, batch, batches.counts(db, [batch_id])[batch_id]):
                    finished[batch_id] = status
    return finished


def finish(db: Session, batch: BatchRow, counts: Counter[State]) -> Status | None:
    """For a batch that this transaction has locked. Each callback is dispatched once, whatever is retried."""
    status = Status.once_finished(batch, counts)
    on_success = batch.on_success if status is Status.COMPLETED and not batch.success_job else None
    if counts[State.PENDING] or (batch.finished_at and not on_success):
        return None
    callbacks = [_decode(batch, text) for text in (on_success, None if batch.finish_job else batch.on_finish)]
    success_job, finish_job = (Inserter().insert(db, job) if job else None for job in callbacks)
    batches.finish(db, batch.id, batch.success_job or success_job, batch.finish_job or finish_job)
    return status


def encode(callback: NewJob | None) -> str | None:
    """In ASCII, for a caller's connection."""
    return json.dumps(msgspec.to_builtins(callback)) if callback else None


def _decode(batch: BatchRow, text: str | None) -> NewJob | None:
    try:
        return msgspec.json.decode(text, type=NewJob) if text else None
    except msgspec.DecodeError:
        raise NewerRelease(f"a callback of batch {batch.id}") from None


def _count(db: Session, batch_id: int, states: Mapping[int, State]) -> None:
    if changes := batch_members.move(db, batch_id, states):
        batches.add_to_counts(db, batch_id, changes)
