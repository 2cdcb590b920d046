"""Batches and their counts.

A count is spread over several rows, so that members do not wait for each other. The batch's own row is locked
only to finish it, to reopen it, or to keep it open while members are added.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from queuety.db.callers_connection import CallerSession, existing, past_the_snapshot, with_uncommitted
from queuety.db.paging import Page, Sweep
from queuety.db.session import (
    NOW,
    Row,
    Session,
    all_given,
    by_ids,
    delete_by_key,
    id_list,
    in_utc,
    later,
    text,
)
from queuety.features.batches.sql import members
from queuety.features.batches.sql.members import State
from queuety.jobs.sql.conditions import PENDING, PROCESSING
from queuety.jobs.sql.retention import Scope, expired
from queuety.lazy import secrets

PAGE = 200

_SHARDS = 64
_COUNTS = tuple(state.name.lower() for state in State)
_SWEPT = 20


@dataclass(frozen=True, slots=True)
class BatchRow:
    id: int
    name: str
    created_at: datetime
    finished_at: datetime | None
    cancelled: bool
    # The callbacks as JSON, and their jobs once they have been dispatched.
    on_success: str | None
    on_finish: str | None
    success_job: int | None
    finish_job: int | None


def create(db: Session, name: str, handler: str, queue: str) -> int:
    """The handler and queue are those of a job of it, and tell whose batch it is."""
    return db.insert(
        f"INSERT INTO {db.tables.job_batches} (name, handler, queue, created_at)"
        f" VALUES ({text(name)}, %s, %s, {NOW})",
        (handler, queue),
    )


def set_callbacks(db: Session, batch_id: int, on_success: str | None, on_finish: str | None) -> None:
    db.execute(
        f"UPDATE {db.tables.job_batches} SET on_success = %s, on_finish = %s WHERE id = {batch_id:d}",
        (on_success, on_finish),
    )


def get(db: Session, batch_id: int) -> BatchRow | None:
    return _one(db, batch_id, "")


def try_lock(db: Session, batch_id: int) -> BatchRow | None:
    """None also while members are being added, maybe in a caller's long transaction."""
    return _one(db, batch_id, "FOR UPDATE SKIP LOCKED")


def keep_open(db: Session, batch_id: int) -> BatchRow | None:
    """It cannot finish until this transaction has ended."""
    batch = _one(past_the_snapshot(db), batch_id, "LOCK IN SHARE MODE")
    if not (batch and isinstance(db, CallerSession)):
        return batch

    def marks(session: Session) -> Sequence[Row]:
        return session.rows(f"SELECT 1 FROM {db.tables.batch_cancels} WHERE batch_id = {batch_id:d}")

    return replace(batch, cancelled=bool(existing(db, marks) and with_uncommitted(db, marks)))


def latest(db: Session, name: str | None, count: int, before: int | None) -> list[BatchRow]:
    where, args = all_given({"name = %s": name, "id < %s": before})
    index = "idx_name" if name else "PRIMARY"
    rows = db.rows(
        f"SELECT {_columns(db)} FROM {db.tables.job_batches} b FORCE INDEX ({index}) WHERE {where}"
        f" ORDER BY id DESC LIMIT {count:d}",
        args,
    )
    return list(map(_of, rows))


def finish(db: Session, batch_id: int, success_job: int | None, finish_job: int | None) -> None:
    db.defer(
        f"UPDATE {db.tables.job_batches} SET finished_at = {NOW}, success_job = %s, finish_job = %s"
        f" WHERE id = {batch_id:d}",
        (success_job, finish_job),
    )


def reopen(db: Session, batch_id: int) -> None:
    """It cannot finish until this transaction has ended. That waits for nobody who adds members."""
    batch, db = keep_open(db, batch_id), past_the_snapshot(db)
    if batch and batch.finished_at:
        db.execute(f"UPDATE {db.tables.job_batches} SET finished_at = NULL WHERE id = {batch_id:d}")
    if batch and batch.cancelled:
        db.execute(f"{delete_by_key(db.tables.batch_cancels)} WHERE batch_id = {batch_id:d}")


def mark_cancelled(db: Session, batch_id: int) -> None:
    db.execute(f"INSERT IGNORE INTO {db.tables.batch_cancels} (batch_id) VALUES ({batch_id:d})")


def counts(db: Session, batch_ids: Collection[int]) -> dict[int, Counter[State]]:
    rows = batch_ids and db.rows(
        f"SELECT batch_id, {', '.join(f'SUM({column})' for column in _COUNTS)}"
        f" FROM {by_ids(db.tables.batch_counts, batch_ids, 'batch_id')} GROUP BY batch_id"
    )
    found = {row[0]: Counter(dict(zip(State, map(int, row[1:]), strict=True))) for row in rows or ()}
    return {batch_id: found.get(batch_id, Counter()) for batch_id in batch_ids}


def add_to_counts(db: Session, batch_id: int, changes: Counter[State]) -> None:
    """Each connection of a caller has a row of its own, which nobody waits for."""
    shard = f"{_SHARDS} + CONNECTION_ID()" if isinstance(db, CallerSession) else secrets.randbelow(_SHARDS)
    if shard == 0:  # so now and then
        changes = _with_callers_rows(db, batch_id, changes)
    amounts = dict(zip(_COUNTS, (changes[state] for state in State), strict=True))
    past_the_snapshot(db).defer(
        f"INSERT INTO {db.tables.batch_counts} (batch_id, shard, {', '.join(amounts)})"
        f" VALUES ({batch_id:d}, {shard}, {id_list(amounts.values())}) ON DUPLICATE KEY UPDATE"
        f" {', '.join(f'{column} = {column} + {amount:d}' for column, amount in amounts.items())}"
    )


def _with_callers_rows(db: Session, batch_id: int, changes: Counter[State]) -> Counter[State]:
    """Take over the rows that no caller holds, so that a batch never has many."""
    rows = db.rows(
        f"SELECT shard, {', '.join(_COUNTS)} FROM {db.tables.batch_counts} FORCE INDEX (PRIMARY)"
        f" WHERE batch_id = {batch_id:d} AND shard >= {_SHARDS} FOR UPDATE SKIP LOCKED"
    )
    if rows:
        theirs = by_ids(db.tables.batch_counts, (row[0] for row in rows), "shard")
        db.defer(f"DELETE j FROM {theirs} AND j.batch_id = {batch_id:d}")
    return Counter({state: changes[state] + sum(row[1 + state] for row in rows) for state in State})


def stalled(db: Session, after: int) -> tuple[dict[int, str], int]:
    """Of a page of unfinished batches, those that no settlement will move on, each with its queue.

    Either no member is left, or the first has been ended by another program, such as PHP Queuety.
    Also returns the `after` of the next page, which is 0 after the last.
    """
    first = (
        f"SELECT job_id FROM {db.tables.batch_members} FORCE INDEX (idx_state)"
        f" WHERE batch_id = b.id AND state = {State.PENDING:d} ORDER BY job_id LIMIT 1"
    )
    rows = db.rows(
        f"SELECT b.id, b.queue, COALESCE(j.status NOT IN ({PENDING}, {PROCESSING}), 1) FROM ("
        f" SELECT id, queue, ({first}) AS job_id FROM {db.tables.job_batches} b FORCE INDEX (idx_finished)"
        f" WHERE finished_at IS NULL AND id > {after:d} ORDER BY id LIMIT {PAGE}"
        f") b LEFT JOIN {db.tables.jobs} j ON j.id = b.job_id"
    )
    found = {batch_id: queue for batch_id, queue, is_stalled in rows if is_stalled}
    return found, max(row[0] for row in rows) if len(rows) == PAGE else 0


def delete(db: Session, batch_id: int) -> None:
    """Its members must be gone."""
    for table in (db.tables.batch_counts, db.tables.batch_cancels):
        db.execute(f"{delete_by_key(table)} WHERE batch_id = {batch_id:d}")
    db.execute(f"{delete_by_key(db.tables.job_batches)} WHERE id = {batch_id:d}")


def _columns(db: Session) -> str:
    cancelled = f"EXISTS (SELECT 1 FROM {db.tables.batch_cancels} WHERE batch_id = b.id)"
    return f"id, name, created_at, finished_at, {cancelled}, on_success, on_finish, success_job, finish_job"


def _one(db: Session, batch_id: int, locking: str) -> BatchRow | None:
    rows = db.rows(f"SELECT {_columns(db)} FROM {db.tables.job_batches} b WHERE id = {batch_id:d} {locking}")
    return _of(rows[0]) if rows else None


def _of(row: Row) -> BatchRow:
    return BatchRow(*map(in_utc, row))


def any_unfinished(db: Session) -> list[str]:
    """FROM clauses for the batches that have not finished."""
    return [f"{db.tables.job_batches} FORCE INDEX (idx_finished) WHERE finished_at IS NULL"]


def finished_batches(scope: Scope) -> Sweep:
    """One stays with a buried member, or a callback that has not completed. A large one takes many steps."""

    def sweep(db: Session, start: Row | None) -> Page:
        past = "AND (finished_at > %s OR finished_at = %s AND id >= %s)" if start else ""
        rows = db.rows(
            f"SELECT id, handler, NOT ({members.awaits_callback(db)}), finished_at, queue"
            f" FROM {db.tables.job_batches} b FORCE INDEX (idx_finished)"
            f" WHERE finished_at < {later(-scope.age)} {past} ORDER BY finished_at, id LIMIT {_SWEPT}",
            start or (),
        )
        ids, deleted = expired(db, rows, scope), 0
        for batch_id, _, _, finished_at, _ in rows:
            batch = try_lock(db, batch_id) if batch_id in ids else None
            if batch and batch.finished_at and not members.has_buried_job(db, batch_id):
                if members.remove_page(db, batch_id):
                    return Page(deleted, (finished_at, finished_at, batch_id))
                delete(db, batch_id)
                deleted += 1
        return Page(deleted, (rows[-1][3], rows[-1][3], rows[-1][0] + 1) if len(rows) == _SWEPT else None)

    return sweep
