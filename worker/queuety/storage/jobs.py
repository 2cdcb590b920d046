"""Inserting jobs, and changing them on a user's word."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from queuety.models import MAX_BATCHED_BYTES, MAX_PAYLOAD_BYTES, Limits, NewJob
from queuety.storage import tags
from queuety.storage.dependants import PARKED
from queuety.storage.session import NOW, PRECISELY_NOW, Session, by_ids, id_list, later, whole_second
from queuety.storage.statuses import BURIED, FAILED, IS_CANCELLED, PENDING, STATUS

_ROWS_PER_INSERT = 1000
_BYTES_PER_INSERT = 512 * 1024
# A job that is cancelled while it runs is told within a second, and killed five seconds later.
_STOPPED_AT = f"IF({IS_CANCELLED} AND claimed_by IS NOT NULL, completed_at + INTERVAL 8 SECOND, {NOW})"


def insert(db: Session, job: NewJob) -> int:
    """One with tags needs a transaction."""
    job_id = db.insert(*_insertion(db, [job]))
    if job.tags:
        tags.add(db, [job_id], job.tags)
    return job_id


def insert_many(db: Session, jobs: Iterable[NewJob]) -> int | None:
    """They must all have the same tags. Returns the lowest of the new ids."""
    return min((_insert_chunk(db, chunk) for chunk in _chunks(jobs)), default=None)


def _insert_chunk(db: Session, jobs: Sequence[NewJob]) -> int:
    first_id = db.insert(*_insertion(db, jobs))
    if jobs[0].tags:
        # InnoDB reserves the ids of an INSERT with VALUES together.
        step = int(db.rows("SELECT @@auto_increment_increment")[0][0])
        tags.add(db, range(first_id, first_id + len(jobs) * step, step), jobs[0].tags)
    return first_id


def _chunks(jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    chunk: list[NewJob] = []
    size = 0
    for job in jobs:
        chunk.append(job)
        size += len(job.payload) + (sum(map(len, _labels(job))) if job.tags or job.metadata else 0)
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
        moment = f"GREATEST(TIMESTAMP '{when:%Y-%m-%d %H:%M:%S.%f}', {PRECISELY_NOW})"
        return whole_second(moment), moment
    return (whole_second(later(when)), later(when)) if when else (NOW, "NULL")


def _insertion(db: Session, jobs: Sequence[NewJob]) -> tuple[str, list[object]]:
    rows = []
    args: list[object] = []
    labelled = any(job.tags or job.metadata for job in jobs)  # only these need version 2 of the tables
    for job in jobs:
        args += (job.payload, job.queue, job.handler)
        if job.unique_keys:
            args.append(job.unique_keys[0])
        if job.limits.group:
            args.append(job.limits.group)
        if labelled:
            args += (text or None for text in _labels(job))
        terms = (job.limits, job.priority, job.max_attempts, job.checked, job.has_failed_hook)
        alone = len(job.payload) > MAX_BATCHED_BYTES
        rows.append(
            _row(*terms, alone, job.run_id, job.after, job.at or job.delay, bool(job.unique_keys), labelled)
        )
    return (
        f"INSERT INTO {db.tables.jobs} (payload, queue, handler, payload_hash, concurrency_group,"
        " concurrency_limit, cost_units, priority, max_attempts, checked, has_failed_hook, run_alone,"
        f" run_id, depends_on, available_at, not_before, created_at{', tags, metadata' * labelled})"
        f" VALUES {','.join(rows)}",
        args,
    )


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
    when: float | datetime,
    unique: bool,
    labelled: bool,
) -> str:
    available_at, not_before = due(when)
    return (
        f"(%s,%s,%s,{'%s' if unique else 'NULL'},{'%s' if limits.group else 'NULL'},"
        f"{limits.limit or 'NULL'},{limits.cost:d},{priority:d},{max_attempts:d},{checked:d},"
        f"{has_failed_hook:d},{alone:d},{run_id or 'NULL'},{after or 'NULL'},"
        f"{PARKED if after else available_at},{not_before},{NOW}{',%s,%s' * labelled})"
    )


def status(db: Session, job_id: int) -> str | None:
    rows = db.rows(f"SELECT {STATUS} FROM {db.tables.jobs} WHERE id = %s", (job_id,))
    return str(rows[0][0]) if rows else None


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
    delete(db, [job_id for (job_id,) in pending or ()])


def delete(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.execute(f"DELETE j FROM {by_ids(db.tables.jobs, ids)}")


def revive(db: Session, ids: Collection[int]) -> None:
    """Make buried, cancelled or waiting jobs ready now. One that had ended gets all of its attempts again."""
    if ids:
        db.execute(
            # The status comes last: each assignment sees those before it.
            f"UPDATE {db.tables.jobs} SET attempts = IF(status = {PENDING}, attempts, 0), not_before = NULL,"
            f" available_at = IF(available_at = {PARKED} OR status = {PENDING} AND available_at < {NOW},"
            f"  available_at, GREATEST({NOW}, {_STOPPED_AT})), status = {PENDING},"
            " reserved_at = NULL, failed_at = NULL, completed_at = NULL, claimed_by = NULL"
            f" WHERE id IN ({id_list(ids)}) AND status IN ({PENDING}, {BURIED}, {FAILED})"
        )
