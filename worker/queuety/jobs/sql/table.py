"""Inserting the rows of jobs, reviving them and deleting them. The features' own rows are theirs to keep."""

import os
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache

from queuety.db import primary
from queuety.db.callers_connection import CallerSession
from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Session,
    by_ids,
    id_list,
    later,
    timestamp,
    whole_second,
)
from queuety.jobs.sql.conditions import (
    BURIED,
    FAILED,
    PARKED,
    PENDING,
    STATUS,
)
from queuety.models import MAX_PAYLOAD_BYTES, MAX_PREFETCHED_BYTES, Limits, NewJob

# Another program's row has none of its own.
NONCE = "COALESCE(nonce, TO_SECONDS(created_at), 0)"

_MOST_CALL_BYTES = MAX_PAYLOAD_BYTES * 3 // 2  # an encrypted payload is a third longer

Columns = Mapping[str, str]  # SQL by the name of the column
NewRow = tuple[NewJob, Columns]  # with what features add to it, or put in the place of the usual


def insert(db: Session, rows: Sequence[NewRow]) -> int:
    """Returns the id of the first."""
    added = sorted({name for _, columns in rows for name in columns} - {"available_at", "run_alone"})
    values, shared_nonce = list[str](), new_nonce()
    args: list[object] = []
    for job, columns in rows:
        args += (job.payload, job.queue, job.handler, *filter(None, (job.limits.group, job.metadata)))
        terms = (job.limits, job.priority, job.max_attempts, job.checked, job.has_failed_hook, job.run_id)
        usual, available_at = _usual_values(*terms, job.at or job.delay, bool(job.metadata))
        alone = columns.get("run_alone", "1" if len(job.payload) > MAX_PREFETCHED_BYTES else "0")
        more = "".join([f",{columns.get(name, 'DEFAULT')}" for name in added]) if added else ""
        if not values and isinstance(db, CallerSession):  # our own connections have been checked
            alone += f" + {primary.CHECKED_ZERO}"
        values.append(f"({usual},{columns.get('available_at', available_at)},{alone},{shared_nonce}{more})")
    return db.insert(
        f"INSERT INTO {db.tables.jobs} (payload, queue, handler, concurrency_group, metadata,"
        " concurrency_limit, cost_units, priority, max_attempts, checked, has_failed_hook, run_id,"
        f" created_at, not_before, {', '.join(['available_at', 'run_alone', 'nonce', *added])})"
        f" VALUES {','.join(values)}",
        args,
    )


def new_nonce() -> int:
    """With the job's id, it makes the idempotency key."""
    return int.from_bytes(os.urandom(8)) >> 1


@lru_cache(maxsize=8)  # the rows of a bulk dispatch differ in their text alone
def _usual_values(
    limits: Limits,
    priority: int,
    max_attempts: int,
    checked: bool,
    has_failed_hook: bool,
    run_id: int | None,
    when: float | datetime,
    has_metadata: bool,
) -> tuple[str, str]:
    """Those up to `not_before`, and `available_at`."""
    available_at, not_before = due(when)
    return (
        f"%s,%s,%s,{'%s' if limits.group else 'NULL'},{'%s' if has_metadata else 'NULL'},"
        f"{limits.limit or 'NULL'},{limits.cost:d},{priority:d},{max_attempts:d},{checked:d},"
        f"{has_failed_hook:d},{run_id or 'NULL'},{NOW},{not_before}"
    ), available_at


def ids_from(db: Session, first_id: int, count: int) -> range:
    """Those of one `insert`. InnoDB reserves the ids of an INSERT with VALUES together."""
    step = int(db.rows("SELECT @@auto_increment_increment")[0][0]) if count > 1 else 1
    return range(first_id, first_id + count * step, step)


def due(when: float | datetime) -> tuple[str, str]:
    """SQL for `available_at`, which has whole seconds because PHP reads it, and for `not_before`.

    `when` is a delay, or a moment in UTC. One that has passed earns no place ahead of other jobs.
    """
    if isinstance(when, datetime):
        moment = f"GREATEST({timestamp(when)}, {PRECISELY_NOW})"
        return whole_second(moment), moment
    return (whole_second(later(when)), later(when)) if when else (NOW, "NULL")


def status(db: Session, job_id: int) -> str | None:
    rows = db.rows(f"SELECT {STATUS} FROM {db.tables.jobs} WHERE id = %s", (job_id,))
    return str(rows[0][0]) if rows else None


def statuses(db: Session, ids: Collection[int]) -> dict[int, str]:
    return dict(db.rows(f"SELECT id, {STATUS} FROM {by_ids(db.tables.jobs, ids)}")) if ids else {}


def call_of(db: Session, job_id: int) -> tuple[str, str | None, int]:
    """Its payload, that one's types, and its nonce. A payload too large for another job is cut off."""
    ((payload, types, nonce),) = db.rows(
        f"SELECT LEFT(payload, {_MOST_CALL_BYTES}), payload_types, {NONCE}"
        f" FROM {db.tables.jobs} WHERE id = {job_id:d}"
    )
    return payload, types, int(nonce)


def withdraw(db: Session, ids: Collection[int], *, even_if_started: bool = True) -> None:
    """Delete those of the jobs that are pending, and are not being claimed."""
    unstarted = "" if even_if_started else "AND claimed_at IS NULL"
    pending = ids and db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(ids)}) AND status = {PENDING} {unstarted} FOR UPDATE SKIP LOCKED"
    )
    delete(db, [job_id for (job_id,) in pending or ()])


def delete(db: Session, ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.jobs, ids)}") if ids else 0


def revive(db: Session, ids: Collection[int]) -> None:
    """Make buried, cancelled or waiting jobs ready now, unless they are parked.

    One that had ended gets all of its attempts again, and no longer expires.
    """
    if ids:
        db.execute(
            # The status comes last: each assignment sees those before it.
            f"UPDATE {by_ids(db.tables.jobs, ids)} SET attempts = IF(status = {PENDING}, attempts, 0),"
            f" not_before = NULL, is_superseded = 0,"
            f" expires_at = IF(status = {PENDING} AND expires_at > {PRECISELY_NOW}, expires_at, NULL),"
            f" available_at = IF(available_at = {PARKED} OR status = {PENDING} AND available_at < {NOW},"
            f"  available_at, {NOW}), status = {PENDING},"
            " reserved_at = NULL, failed_at = NULL, completed_at = NULL, claimed_by = NULL"
            f" WHERE status IN ({PENDING}, {BURIED}, {FAILED})"
        )


def park(db: Session, ids: Collection[int]) -> None:
    """Keep ready jobs from every claim until `unpark`."""
    if ids:
        db.execute(
            f"UPDATE {by_ids(db.tables.jobs, ids)} SET not_before = available_at, available_at = {PARKED}"
        )


def unpark(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.defer(
            f"UPDATE {by_ids(db.tables.jobs, ids)}"
            f" SET available_at = GREATEST({NOW}, COALESCE(not_before, {NOW}))"
            f" WHERE available_at = {PARKED}"
        )
