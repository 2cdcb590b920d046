"""The jobs that may expire, by time. A table of their own spares the other jobs an index."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct

from queuety.db.session import PRECISELY_NOW, Session, by_ids, later, timestamp
from queuety.jobs.sql.conditions import FAILED, PENDING, PROCESSING, has_expired
from queuety.models import NewJob

PAGE = 500
EXPIRED = "it had not started when it expired"
EXPIRED_LATER = "it expired before its next attempt"

_RECHECK_SECONDS = 2


def moment(job: NewJob) -> str:
    """SQL for its `expires_at`."""
    if (expires := job.expires) is None:
        return "NULL"
    return timestamp(expires) if isinstance(expires, datetime) else later(expires)


def watch(db: Session, jobs: Mapping[int, NewJob]) -> None:
    """Those of the jobs, by id, that expire."""
    _watch(db, {job_id: moment(job) for job_id, job in jobs.items() if job.expires})


def _watch(db: Session, moments: Mapping[int, str]) -> None:
    if rows := [f"({job_id:d},{due_at})" for job_id, due_at in moments.items()]:
        db.execute(
            f"INSERT INTO {db.tables.expiries} (job_id, due_at) VALUES {','.join(rows)}"
            " ON DUPLICATE KEY UPDATE due_at = VALUES(due_at)"
        )


class Due(Struct, frozen=True):
    job_id: int
    queue: str | None  # None if the job is gone
    long_ago: bool


def due(db: Session, long_ago: float) -> list[Due]:
    """A page of the jobs whose time has come, whatever has become of them."""
    rows = db.rows(
        f"SELECT e.job_id, j.queue, e.due_at <= {later(-long_ago)}"
        f" FROM {db.tables.expiries} e FORCE INDEX (idx_due)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = e.job_id"
        f" WHERE e.due_at <= {PRECISELY_NOW} ORDER BY e.due_at LIMIT {PAGE}"
    )
    return [Due(job_id, queue, bool(old)) for job_id, queue, old in rows]


def lock_expired(db: Session, ids: Collection[int]) -> list[int]:
    """Those of the `due` jobs that have expired. It stops watching the others, unless they yet may."""
    watched = db.rows(
        f"SELECT job_id FROM {by_ids(db.tables.expiries, ids, 'job_id')}"
        f" WHERE due_at <= {PRECISELY_NOW} FOR UPDATE SKIP LOCKED"
    )
    if not (ids := {job_id for (job_id,) in watched}):
        return []
    locked = db.rows(
        f"SELECT id, status = {PENDING} AND {has_expired()}, status <> {PENDING}"
        f" FROM {by_ids(db.tables.jobs, ids)} WHERE status <> {PROCESSING} FOR UPDATE SKIP LOCKED"
    )
    expired = [job_id for job_id, is_expired, _ in locked if is_expired]
    # A job that a person retries, also with PHP Queuety, must not look expired.
    lift(db, [job_id for job_id, _, has_ended in locked if has_ended])
    # A running job may yet fail, and a row that is locked may be anything.
    undecided = db.rows(
        f"SELECT id FROM {by_ids(db.tables.jobs, ids)} WHERE expires_at IS NOT NULL AND NOT is_resuming"
    )
    if again := {job_id for (job_id,) in undecided}.difference(expired):
        db.defer(
            f"UPDATE {by_ids(db.tables.expiries, again, 'job_id')} SET due_at = {later(_RECHECK_SECONDS)}"
        )
    forget(db, ids - again)
    return expired


def lift(db: Session, ids: Collection[int]) -> None:
    """These jobs, which this transaction has locked, expire no more."""
    if ids:
        db.defer(f"UPDATE {by_ids(db.tables.jobs, ids)} SET expires_at = NULL")


def set_resuming(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.defer(f"UPDATE {by_ids(db.tables.jobs, ids)} SET is_resuming = 1")


def end_resuming(db: Session, ids: Collection[int]) -> None:
    """These may expire again. Meanwhile they were not watched, since a job may wait for months."""
    rows = ids and db.rows(f"SELECT id, expires_at FROM {by_ids(db.tables.jobs, ids)} WHERE is_resuming")
    if rows:
        db.defer(f"UPDATE {by_ids(db.tables.jobs, ids)} SET is_resuming = 0")
        _watch(db, {job_id: timestamp(expires_at) for job_id, expires_at in rows if expires_at})


def expires(db: Session, job_id: int) -> bool:
    return bool(db.rows(f"SELECT 1 FROM {db.tables.jobs} WHERE id = {job_id:d} AND expires_at IS NOT NULL"))


def extend(db: Session, job_id: int, job: NewJob) -> None:
    """With no expiry of the new job's, GREATEST gives NULL."""
    db.execute(
        f"UPDATE {db.tables.jobs} SET expires_at = GREATEST(expires_at, {moment(job)}) WHERE id = {job_id:d}"
    )


def forget(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.defer(f"DELETE j FROM {by_ids(db.tables.expiries, ids, 'job_id')}")


def any_due(db: Session) -> list[str]:
    """FROM clauses for the jobs whose time has come."""
    return [f"{db.tables.expiries} FORCE INDEX (idx_due) WHERE due_at <= {PRECISELY_NOW}"]


def may_expire(db: Session, ids: Collection[int]) -> str:
    """SQL for a job that has a time of expiry."""
    return "expires_at IS NOT NULL"


def lately_expired(db: Session, seconds: int, cap: int) -> list[tuple[str, int]]:
    """How many jobs of each queue have been cancelled for it, among the latest cancelled ones."""
    rows = db.rows(
        f"SELECT queue, COUNT(*) FROM (SELECT queue, error_message IN %s AS has_expired FROM {db.tables.jobs}"
        f" FORCE INDEX (idx_status_completed) WHERE status = {FAILED} AND completed_at > {later(-seconds)}"
        f" ORDER BY completed_at DESC LIMIT {cap:d}) cancelled WHERE has_expired GROUP BY queue",
        ((EXPIRED, EXPIRED_LATER),),
    )
    return list(rows)
