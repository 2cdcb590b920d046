"""Locking claimed rows, and writing how their attempts ended."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from queuety.db.session import (
    NOW,
    Session,
    by_ids,
    id_list,
    packed,
    text,
    unpack,
)
from queuety.jobs.sql.conditions import BURIED, COMPLETED, FAILED, IS_CALLED, OURS, PENDING, PROCESSING
from queuety.jobs.sql.table import due
from queuety.models import MAX_PREFETCHED_BYTES, NewJob

_UNCLAIMED = "claim_token = NULL, claim_attempt = NULL"
# For a job that an app's transaction ends. Until it is settled, the token shows that it may still run.
_UNSETTLED = "claim_attempt = NULL"
_PENDING_AGAIN = f"status = {PENDING}, reserved_at = NULL, claimed_by = NULL, {_UNCLAIMED}"


class Held(Struct, frozen=True):
    """A claimed row that this transaction has locked."""

    id: int
    token: int
    queue: str
    handler: str
    attempt: int
    max_attempts: int
    retry_delay: float
    has_failed_hook: bool
    run_id: int | None
    batch_id: int | None
    worker: str | None
    has_committed: bool  # it is atomic, and its transaction has
    is_debounced: bool
    is_called: bool
    follow_up: str | None
    for_features: list[Any]  # the `more` of `lock_held`


def lock_held(db: Session, ids: Collection[int], more: Sequence[str]) -> dict[int, Held]:
    """The claimed jobs that no other transaction holds. `more` is SQL that is read with each."""
    columns = packed(
        "id, claim_token, queue, handler, attempts, max_attempts, retry_delay, has_failed_hook, run_id,"
        f" member_of, claimed_by, has_committed, debounce_until IS NOT NULL, {IS_CALLED}, follow_up,"
        f" {packed(', '.join(more))}"
    )
    rows = db.rows(
        f"SELECT {columns} FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(ids)}) AND {OURS} FOR UPDATE SKIP LOCKED"
    )
    return {held.id: held for held in (Held(*unpack(row)) for (row,) in rows)}


def complete(db: Session, ids: Collection[int]) -> None:
    db.defer(
        f"UPDATE {db.tables.jobs} SET status = {COMPLETED}, completed_at = {NOW}, error_message = NULL,"
        f" {_UNCLAIMED} WHERE id IN ({id_list(ids)})"
    )


def retry(db: Session, job_id: int, delay: float, message: str, *, refund: bool) -> None:
    available_at, not_before = due(delay)
    db.defer(
        f"UPDATE {db.tables.jobs} SET {_PENDING_AGAIN}, available_at = {available_at},"
        f" not_before = {not_before}, attempts = attempts - {refund:d}, error_message = %s WHERE id = %s",
        (message, job_id),
    )


def bury(db: Session, ids: Collection[int], message: str, *, is_settled: bool = True) -> None:
    db.defer(
        f"UPDATE {by_ids(db.tables.jobs, ids)} SET status = {BURIED}, failed_at = {NOW},"
        f" error_message = {text(message)}, {_UNCLAIMED if is_settled else _UNSETTLED}"
    )


def cancel(db: Session, ids: Collection[int], reason: str | None, *, is_settled: bool = True) -> None:
    db.defer(
        f"UPDATE {by_ids(db.tables.jobs, ids)} SET status = {FAILED}, completed_at = {NOW},"
        f" failed_at = {NOW}, error_message = {text(reason)}, expires_at = NULL,"
        f" {_UNCLAIMED if is_settled else _UNSETTLED}"
    )


def hand_back(
    db: Session, ids: Collection[int], *, delay: float | None, run_alone: bool, group: str | None
) -> None:
    """Refund the attempt. With no delay the jobs keep their place in the queue."""
    timing = "" if delay is None else ", available_at = {}, not_before = {}".format(*due(delay))
    db.defer(
        f"UPDATE {db.tables.jobs} SET {_PENDING_AGAIN}, attempts = attempts - 1{timing},"
        " run_alone = run_alone OR %s, concurrency_group = COALESCE(%s, concurrency_group)"
        f" WHERE id IN ({id_list(ids)})",
        (run_alone, group),
    )


def rewrite(db: Session, job_id: int, job: NewJob, message: str) -> None:
    """For a row that has been handed back. It keeps its id, its tags, its keys and its steps."""
    available_at, not_before = due(job.at or job.delay)
    db.defer(
        f"UPDATE {db.tables.jobs} SET payload = %s, payload_types = %s, queue = %s, concurrency_group = %s,"
        f" priority = {job.priority:d}, is_encrypted = {job.is_encrypted:d}, error_message = %s,"
        f" run_alone = run_alone OR {len(job.payload) > MAX_PREFETCHED_BYTES:d},"
        f" available_at = {available_at}, not_before = {not_before} WHERE id = {job_id:d}",
        (job.payload, job.types, job.queue, job.limits.group, message),
    )


def limit_neighbours(db: Session, ids: Collection[int], most: int | None) -> None:
    db.defer(f"UPDATE {db.tables.jobs} SET max_neighbours = %s WHERE id IN ({id_list(ids)})", (most,))


def adopt(
    db: Session,
    ids: Collection[int],
    token: int,
    retry_delay: float | None = None,
    *,
    has_failed_hook: bool | None = None,
) -> None:
    """Make locked rows a claim of ours, whoever had them, so that they are settled like any other.

    What is not given stays as the row has it.
    """
    if ids:
        db.execute(
            f"UPDATE {db.tables.jobs} SET status = {PROCESSING}, claim_token = %s, claim_attempt = attempts,"
            f" claim_batched = 0, retry_delay = COALESCE(%s, retry_delay),"
            f" has_failed_hook = COALESCE(%s, has_failed_hook) WHERE id IN ({id_list(ids)})",
            (token, retry_delay, has_failed_hook),
        )
