"""Counting a batch's members and finishing it, inside the transaction of whatever caused that."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial

import msgspec

from queuety.db.callers_connection import past_the_snapshot
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.batches.sql import batches
from queuety.features.batches.sql import members as batch_members
from queuety.features.batches.sql.batches import BatchRow
from queuety.features.batches.sql.members import State
from queuety.jobs import insertion
from queuety.jobs.feature import Concerned, SettleStep
from queuety.jobs.sql import stopping
from queuety.jobs.sql.rows import Ties
from queuety.models import NewJob, Outcome
from queuety.service import Service

_STATES = {
    Outcome.COMPLETED: State.COMPLETED,
    Outcome.SKIPPED: State.SKIPPED,
    Outcome.BURIED: State.BURIED,
    Outcome.CANCELLED: State.CANCELLED,
    Outcome.EXPIRED: State.CANCELLED,
}


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"  # all of its members have, or were skipped
    FAILED = "failed"  # none is left to run, and some were buried or cancelled
    CANCELLED = "cancelled"

    @classmethod
    def once_finished(cls, batch: BatchRow, counts: Counter[State]) -> "Status":
        if counts[State.COMPLETED] + counts[State.SKIPPED] == counts.total():
            return cls.COMPLETED
        return cls.CANCELLED if batch.cancelled else cls.FAILED


def _count_settled(db: Session, jobs: Concerned) -> None:
    ended = {
        each.job.id: (batch_id, _STATES[each.outcome]) for each, batch_id in jobs if each.outcome.ends_the_job
    }
    finished = _members_ended(db, ended)
    for each, batch_id in jobs:
        each.finished_batch = finished.pop(batch_id, None)


SETTLE = SettleStep(batch_members.batch_of_job, _count_settled)


def on_delete(db: Session, pending: Sequence[Ties]) -> None:
    _members_ended(db, {row.id: (row.batch_id, State.CANCELLED) for row in pending if row.batch_id})


def _members_ended(db: Session, members: Mapping[int, tuple[int, State]]) -> dict[int, Status]:
    """For jobs by id, each with its batch and its new state. Returns the batches that this finishes."""
    return finish_if_done(db, _count_all(db, members))


def count_ended(db: Session, jobs: Sequence[Ties], status: str | None) -> None:
    """In an app's transaction, which finishes no batch. The status of a job that it has deleted is None."""
    _count_all(db, {job.id: (job.batch_id, State.of(status)) for job in jobs if job.batch_id})


def _count_all(db: Session, members: Mapping[int, tuple[int, State]]) -> Collection[int]:
    by_batch: dict[int, dict[int, State]] = defaultdict(dict)
    for job_id, (batch_id, state) in members.items():
        by_batch[batch_id][job_id] = state
    for batch_id in sorted(by_batch):
        _count(db, batch_id, by_batch[batch_id])
    return by_batch


def on_retry(db: Session, jobs: Sequence[Ties]) -> None:
    """Also for a pending job, which would not start in a batch that has been cancelled."""
    for batch_id in sorted({job.batch_id for job in jobs if job.batch_id}):
        batches.reopen(db, batch_id)  # first: its lock keeps the batch from finishing meanwhile
        _count(db, batch_id, {job.id: State.PENDING for job in jobs if job.batch_id == batch_id})


def catch_up(db: Session, batch_id: int, state: State = State.PENDING, after_id: int = 0) -> tuple[int, int]:
    """Count a page of the members in a state that PHP Queuety has run, buried, retried or deleted.

    Returns how many that was, and the `after_id` of the next page, or 0.
    """
    found, following = batch_members.miscounted(db, batch_id, state, after_id)
    if State.PENDING in found.values():
        batches.reopen(db, batch_id)
    if found:
        _count(db, batch_id, found)
    return len(found), following


def recount(database: Database, batch_id: int, states: Iterable[State]) -> None:
    """The members in these states, which PHP Queuety may have changed."""
    for state in states:
        after = None
        while after != 0:
            step = partial(catch_up, batch_id=batch_id, state=state, after_id=after or 0)
            _, after = database.transact(step)
    database.transact(lambda db: finish_if_done(db, [batch_id]))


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
    may_be_early = batch.on_finish and not batch.finish_job and status is not Status.COMPLETED
    if may_be_early and stopping.any_of_batch(db, batch.id):
        return None  # maintenance comes back to it
    callbacks = [_decode(batch, text) for text in (on_success, None if batch.finish_job else batch.on_finish)]
    success_job, finish_job = (insertion.insert(db, job) if job else None for job in callbacks)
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
    if changes := batch_members.move(past_the_snapshot(db), batch_id, states):
        batches.add_to_counts(db, batch_id, changes)


def close(db: Session, batch_id: int) -> None:
    """Before its members are cancelled, so that it takes no more, and ends as cancelled."""
    if (batch := batches.get(db, batch_id)) and not batch.finished_at:
        batches.mark_cancelled(db, batch_id)


class BatchFinisher(Service):
    """Finishes the batches that no settlement has finished."""

    interval = 0.5

    def __init__(self, database: Database, on_finish: Callable[[str], None]) -> None:
        """`on_finish` gets the status of each batch that it finishes."""
        self._database = database
        self._on_finish = on_finish
        self._after = 0

    def subjects(self, db: Session) -> list[str]:
        return batches.any_unfinished(db)

    def step(self) -> bool:
        database = self._database
        stalled, self._after = database.run(lambda db: batches.stalled(db, self._after))
        counted = [database.transact(partial(catch_up, batch_id=each))[0] for each in stalled]
        if stalled:
            for status in database.transact(lambda db: finish_if_done(db, stalled)).values():
                self._on_finish(status)
        return any(counted)
