"""Inserting jobs, and changing them on a user's word."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Session,
    binary,
    by_ids,
    id_list,
    later,
    timestamp,
    whole_second,
)
from queuety.features.batches.sql import members
from queuety.features.expiry import sql as expiries
from queuety.features.ordering import sql as order_keys
from queuety.features.steps import sql as checkpoints
from queuety.features.tags import sql as tags
from queuety.jobs.sql import conditions
from queuety.jobs.sql.conditions import (
    BURIED,
    FAILED,
    IS_CANCELLED,
    PARKED,
    PENDING,
    STATUS,
    STOPPING_SECONDS,
)
from queuety.models import MAX_BATCHED_BYTES, MAX_PAYLOAD_BYTES, JobStatus, Limits, NewJob

_ROWS_PER_INSERT = 1000
_BYTES_PER_INSERT = 512 * 1024
_MOST_KEYS_REMEMBERED = 50_000
_STOPPED_AT = (
    f"IF({IS_CANCELLED} AND claimed_by IS NOT NULL, completed_at + INTERVAL {STOPPING_SECONDS} SECOND, {NOW})"
)
_V2_COLUMNS = ", tags, metadata, expires_at, order_key, debounce_until, member_of"


def is_indexed(job: NewJob) -> bool:
    """Whether it has rows in other tables too, and so needs a transaction."""
    return bool(job.tags or job.expires or job.order_key or job.batch_id)


def insert(db: Session, job: NewJob) -> int:
    job_id = db.insert(*_insertion(db, [job]))
    if is_indexed(job):
        _index(db, {job_id: job}, set())
    return job_id


def insert_many(db: Session, jobs: Iterable[NewJob]) -> int | None:
    """They must all have the same tags. Returns the lowest of the new ids."""
    keys: set[int] = set()
    return min((_insert_chunk(db, chunk, keys) for chunk in _chunks(jobs)), default=None)


def _insert_chunk(db: Session, jobs: Sequence[NewJob], keys: set[int]) -> int:
    first_id = db.insert(*_insertion(db, jobs))
    if any(map(is_indexed, jobs)):
        # InnoDB reserves the ids of an INSERT with VALUES together.
        step = int(db.rows("SELECT @@auto_increment_increment")[0][0])
        _index(db, {first_id + n * step: job for n, job in enumerate(jobs)}, keys)
    if len(keys) > _MOST_KEYS_REMEMBERED:
        keys.clear()
    return first_id


def _index(db: Session, jobs: dict[int, NewJob], keys: set[int]) -> None:
    tags.add(db, list(jobs), next(iter(jobs.values())).tags)
    expiries.watch(db, jobs)
    members.add(db, {job_id: job.batch_id for job_id, job in jobs.items() if job.batch_id})
    order_keys.add_waiters(db, {job_id: job.order_key for job_id, job in jobs.items() if job.order_key}, keys)


def _chunks(jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    chunk: list[NewJob] = []
    size = 0
    for job in jobs:
        chunk.append(job)
        size += len(job.payload)
        size += sum(map(len, _labels(job))) + len(binary(job.order_key))
        if len(chunk) == _ROWS_PER_INSERT or size > _BYTES_PER_INSERT:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def due(when: float | datetime) -> tuple[str, str]:
    """SQL for `available_at`, which has whole seconds because PHP reads it, and for `not_before`.

    `when` is a delay, or a moment in UTC. One that has passed earns no place ahead of other jobs.
    """
    if isinstance(when, datetime):
        moment = f"GREATEST({timestamp(when)}, {PRECISELY_NOW})"
        return whole_second(moment), moment
    return (whole_second(later(when)), later(when)) if when else (NOW, "NULL")


def _insertion(db: Session, jobs: Sequence[NewJob]) -> tuple[str, list[object]]:
    rows = []
    args: list[object] = []
    for job in jobs:
        args += (job.payload, job.queue, job.handler)
        if job.unique_keys:
            args.append(job.unique_keys[0])
        if job.limits.group:
            args.append(job.limits.group)
        args += (text or None for text in _labels(job))
        terms = (job.limits, job.priority, job.max_attempts, job.checked, job.has_failed_hook)
        # After a lost batch nobody knows which jobs had started, and that decides whether one expires.
        alone = len(job.payload) > MAX_BATCHED_BYTES or bool(job.expires) or job.debounce_max is not None
        waits = (job.after, bool(job.after or job.order_key), job.at or job.delay)
        row = _row(*terms, alone, job.run_id, *waits, bool(job.unique_keys))
        rows.append(f"({row}{_v2_values(job)})")
    return (
        f"INSERT INTO {db.tables.jobs} (payload, queue, handler, payload_hash, concurrency_group,"
        " concurrency_limit, cost_units, priority, max_attempts, checked, has_failed_hook, run_alone,"
        f" run_id, depends_on, available_at, not_before, created_at{_V2_COLUMNS})"
        f" VALUES {','.join(rows)}",
        args,
    )


def _v2_values(job: NewJob) -> str:
    debounce_until = "NULL" if job.debounce_max is None else later(job.debounce_max)
    return f",%s,%s,{expiries.moment(job)},{binary(job.order_key)},{debounce_until},{job.batch_id or 'NULL'}"


def _labels(job: NewJob) -> tuple[str, str]:
    return json.dumps(job.tags) if job.tags else "", job.metadata or ""


@lru_cache(maxsize=8)  # the rows of a bulk dispatch differ in their text alone
def _row(
    limits: Limits,
    priority: int,
    max_attempts: int,
    checked: bool,
    has_failed_hook: bool,
    alone: bool,
    run_id: int | None,
    after: int | None,
    parked: bool,
    when: float | datetime,
    unique: bool,
) -> str:
    available_at, not_before = due(when)
    return (
        f"%s,%s,%s,{'%s' if unique else 'NULL'},{'%s' if limits.group else 'NULL'},"
        f"{limits.limit or 'NULL'},{limits.cost:d},{priority:d},{max_attempts:d},{checked:d},"
        f"{has_failed_hook:d},{alone:d},{run_id or 'NULL'},{after or 'NULL'},"
        f"{PARKED if parked else available_at},{not_before},{NOW}"
    )


def status(db: Session, job_id: int) -> str | None:
    rows = db.rows(f"SELECT {STATUS} FROM {db.tables.jobs} WHERE id = %s", (job_id,))
    return str(rows[0][0]) if rows else None


def status_unless_expired(db: Session, job_id: int) -> str | None:
    """A job that has expired counts as cancelled, also before maintenance has come to it."""
    expired = f"status = {PENDING} AND {conditions.has_expired()}"
    rows = db.rows(f"SELECT {expired}, {STATUS} FROM {db.tables.jobs} j WHERE id = {job_id:d}")
    return next((JobStatus.CANCELLED if is_expired else str(found) for is_expired, found in rows), None)


def payload(db: Session, job_id: int) -> str:
    """Cut off, and so no longer JSON, if it is too large to be copied into another job."""
    rows = db.rows(
        f"SELECT LEFT(payload, {MAX_PAYLOAD_BYTES}) FROM {db.tables.jobs} WHERE id = %s", (job_id,)
    )
    return str(rows[0][0])


def withdraw(db: Session, ids: Collection[int]) -> None:
    """Delete those of the jobs that are pending, and are not being claimed."""
    pending = ids and db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(ids)}) AND status = {PENDING} FOR UPDATE SKIP LOCKED"
    )
    if pending:  # a producer's login may do this, and has no right to the other tables
        db.execute(f"DELETE j FROM {by_ids(db.tables.jobs, (job_id for (job_id,) in pending))}")


def delete(db: Session, ids: Collection[int]) -> int:
    """With their rows in the tables of tags, expiries and checkpoints."""
    if not ids:
        return 0
    tags.remove(db, ids)
    expiries.forget(db, ids)
    checkpoints.remove(db, ids)
    return db.execute(f"DELETE j FROM {by_ids(db.tables.jobs, ids)}")


def revive(db: Session, ids: Collection[int]) -> None:
    """Make buried, cancelled or waiting jobs ready now.

    One that had ended gets all of its attempts again, and waits for the turn of its order key. None expires.
    """
    if ids:
        ordered = order_keys.of_jobs(db, ids, f"status IN ({BURIED}, {FAILED})")
        db.execute(
            # The status comes last: each assignment sees those before it.
            f"UPDATE {db.tables.jobs} SET attempts = IF(status = {PENDING}, attempts, 0), not_before = NULL,"
            " expires_at = NULL,"
            f" available_at = IF(available_at = {PARKED} OR status = {PENDING} AND available_at < {NOW},"
            f"  available_at, GREATEST({NOW}, {_STOPPED_AT})), status = {PENDING},"
            " reserved_at = NULL, failed_at = NULL, completed_at = NULL, claimed_by = NULL"
            f" WHERE id IN ({id_list(ids)}) AND status IN ({PENDING}, {BURIED}, {FAILED})"
        )
        order_keys.rejoin(db, ordered)
