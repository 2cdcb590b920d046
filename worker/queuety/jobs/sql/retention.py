"""Deleting what is no longer needed, a page at a time. Buried jobs are never deleted here."""

from collections.abc import Collection

from queuety.db.paging import Page, Sweep
from queuety.db.session import NOW, Row, Session, by_ids, delete_by_key, id_list, later
from queuety.features.batches.sql import batches, members
from queuety.features.tags import sql as tags
from queuety.features.workflows.sql import runs
from queuety.jobs.sql import table as jobs
from queuety.jobs.sql.conditions import COMPLETED, FAILED, IS_CANCELLED, NOT_PHPS_OWN, PENDING, PROCESSING
from queuety.models import fold
from queuety.scaling.sql import catalogs

_PAGE = 500
_BATCHES_PAGE = 20


def completed_jobs(age: float, handlers: Collection[str] | None, queues: Collection[str] = ()) -> Sweep:
    return _ended_jobs(COMPLETED, age, handlers, queues)


def cancelled_jobs(age: float, handlers: Collection[str] | None, queues: Collection[str] = ()) -> Sweep:
    return _ended_jobs(FAILED, age, handlers, queues)  # of these only the cancelled have a `completed_at`


def _ended_jobs(status: str, age: float, handlers: Collection[str] | None, queues: Collection[str]) -> Sweep:
    """Jobs that ended more than `age` seconds ago that none waits for, of these folded handlers or of all.

    In these folded `queues` it also takes Python's jobs whose handler no app has any more.
    """

    def sweep(db: Session, start: Row | None) -> Page:
        past = "AND (completed_at > %s OR completed_at = %s AND id > %s)" if start else ""
        rows = db.rows(
            f"SELECT id, handler, {NOT_PHPS_OWN} AND NOT EXISTS (SELECT 1 FROM {db.tables.jobs} waiting"
            f"  FORCE INDEX (idx_depends) WHERE waiting.depends_on = j.id AND status <> {COMPLETED}"
            f"  AND NOT {IS_CANCELLED}),"
            f" completed_at, IF({IS_CANCELLED} OR checked OR claimed_by IS NOT NULL, queue, NULL)"
            f" FROM {db.tables.jobs} j FORCE INDEX (idx_status_completed)"
            f" WHERE status = {status} AND completed_at < {later(-age)} {past}"
            f" ORDER BY completed_at, id LIMIT {_PAGE}",
            start or (),
        )
        expired = _expired(rows, handlers) + _orphaned(db, rows, handlers, queues)
        expired = list(set(expired) - members.still_needed(db, expired, age))
        deleted = _delete(db, db.tables.jobs, expired, f"status = {status} AND completed_at IS NOT NULL")
        return Page(deleted, (rows[-1][3], rows[-1][3], rows[-1][0]) if len(rows) == _PAGE else None)

    return sweep


def logs(age: float, handlers: Collection[str] | None, queues: Collection[str] = ()) -> Sweep:
    """Ids rise with time, so the sweep needs no index, and ends at the first page with nothing old."""

    def sweep(db: Session, start: Row | None) -> Page:
        old = f"created_at < {later(-age)}"
        rows = db.rows(
            f"SELECT id, handler, {old} AND {NOT_PHPS_OWN}, {old},"
            " IF(job_id IS NULL OR event = 'started', NULL, queue)"
            f" FROM {db.tables.logs} WHERE id > %s ORDER BY id LIMIT {_PAGE}",
            start or (0,),
        )
        more = len(rows) == _PAGE and any(row[3] for row in rows)
        expired = _expired(rows, handlers) + _logged_by_python(db, _orphaned(db, rows, handlers, queues))
        return Page(_delete(db, db.tables.logs, expired), rows[-1][:1] if more else None)

    return sweep


def finished_runs(age: float, handlers: Collection[str] | None, queues: Collection[str] = ()) -> Sweep:
    """Workflow runs that were completed or cancelled. A failed one stays, as a buried job does."""

    def sweep(db: Session, start: Row | None) -> Page:
        past = "AND (finished_at > %s OR finished_at = %s AND id > %s)" if start else ""
        rows = db.rows(
            f"SELECT id, COALESCE(handler, '{runs.TIMER}'), status <> 'failed', finished_at,"
            # The queue of its first step.
            " JSON_UNQUOTE(JSON_EXTRACT(JSON_EXTRACT(IF(JSON_VALID(plan), plan, '[]'), '$**.queue'), '$[0]'))"
            f" FROM {db.tables.flow_runs} FORCE INDEX (idx_finished) WHERE finished_at < {later(-age)} {past}"
            f" ORDER BY finished_at, id LIMIT {_PAGE}",
            start or (),
        )
        for run_id in (expired := _expired(rows, handlers) + _orphaned(db, rows, handlers, queues)):
            runs.delete(db, run_id)
        return Page(len(expired), (rows[-1][3], rows[-1][3], rows[-1][0]) if len(rows) == _PAGE else None)

    return sweep


def finished_batches(age: float, handlers: Collection[str] | None, queues: Collection[str] = ()) -> Sweep:
    """One with a buried member stays as long as that job does. A large one takes many steps."""

    def sweep(db: Session, start: Row | None) -> Page:
        past = "AND (finished_at > %s OR finished_at = %s AND id >= %s)" if start else ""
        rows = db.rows(
            f"SELECT id, handler, TRUE, finished_at, queue FROM {db.tables.job_batches}"
            f" FORCE INDEX (idx_finished) WHERE finished_at < {later(-age)} {past}"
            f" ORDER BY finished_at, id LIMIT {_BATCHES_PAGE}",
            start or (),
        )
        expired, deleted = {*_expired(rows, handlers), *_orphaned(db, rows, handlers, queues)}, 0
        for batch_id, _, _, finished_at, _ in rows:
            batch = batches.try_lock(db, batch_id) if batch_id in expired else None
            if batch and batch.finished_at and not members.has_buried_job(db, batch_id):
                if members.remove_page(db, batch_id):
                    return Page(deleted, (finished_at, finished_at, batch_id))
                batches.delete(db, batch_id)
                deleted += 1
        return Page(
            deleted, (rows[-1][3], rows[-1][3], rows[-1][0] + 1) if len(rows) == _BATCHES_PAGE else None
        )

    return sweep


def unique_keys(db: Session, start: Row | None) -> Page:
    """Keys whose job has ended. One that a dispatch holds is passed over."""
    rows = db.rows(
        f"SELECT k.hash, k.job_id, COALESCE(j.status NOT IN ({PENDING}, {PROCESSING}), 1)"
        f" FROM {db.tables.unique_keys} k LEFT JOIN {db.tables.jobs} j ON j.id = k.job_id"
        f" WHERE k.hash > %s ORDER BY k.hash LIMIT {_PAGE}",
        start or ("",),
    )
    deleted = 0
    if ended := {key: job_id for key, job_id, over in rows if over}:
        locked = db.rows(
            f"SELECT hash, job_id FROM {db.tables.unique_keys} FORCE INDEX (PRIMARY)"
            " WHERE hash IN %s FOR UPDATE SKIP LOCKED",
            (tuple(ended),),
        )
        # One by one: a list of strings is read as ranges, and each of those waits for the key next to it.
        one = f"{delete_by_key(db.tables.unique_keys)} WHERE hash = %s"
        deleted = sum(db.execute(one, (key,)) for key, job_id in locked if ended[key] == job_id)
    return Page(deleted, rows[-1][:1] if len(rows) == _PAGE else None)


def orphaned_tags(db: Session, start: Row | None) -> Page:
    """Those of jobs that PHP Queuety has purged."""
    rows = db.rows(
        f"SELECT t.job_id, j.id FROM {db.tables.job_tags} t FORCE INDEX (idx_job)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = t.job_id"
        f" WHERE t.job_id > %s ORDER BY t.job_id LIMIT {_PAGE}",
        start or (0,),
    )
    gone = {job_id for job_id, found in rows if not found}
    return Page(tags.remove(db, gone) if gone else 0, rows[-1][:1] if len(rows) == _PAGE else None)


def lapsed_limits(db: Session, _start: Row | None) -> Page:
    """Starts that no longer count, throttles that have decayed, and gates that nobody passes."""
    deleted = [
        db.execute(f"DELETE FROM {table} WHERE {condition} LIMIT {_PAGE}")
        for table, condition in (
            # A moment's grace, in which a job that has just begun may still correct its start.
            (db.tables.rate_starts, f"expires_at < {later(-1)}"),
            (db.tables.locks, f"gate IS NOT NULL AND job_id IS NULL AND expires_at < {NOW}"),
            (
                db.tables.gates,
                f"touched_at < {NOW} - INTERVAL 10 MINUTE AND COALESCE(closed_until < {NOW}, 1)"
                # A handler's pace is kept for the operator, across quiet nights and weekends.
                f" AND (capacity IS NULL OR touched_at < {NOW} - INTERVAL 40 DAY)",
            ),
        )
    ]
    return Page(sum(deleted), () if _PAGE in deleted else None)


def _expired(rows: Collection[Row], handlers: Collection[str] | None) -> list[int]:
    return [row[0] for row in rows if row[2] and (handlers is None or fold(row[1]) in handlers)]


def _orphaned(
    db: Session, rows: Collection[Row], handlers: Collection[str] | None, queues: Collection[str]
) -> list[int]:
    """Each row ends with its queue, or with None if it may be PHP's."""
    if handlers is None:
        return []
    others = [
        row for row in rows if row[2] and fold(row[1]) not in handlers and fold(row[-1] or "") in queues
    ]
    known = catalogs.handlers(db) if others else ()
    return [row[0] for row in others if fold(row[1]) not in known]


def _logged_by_python(db: Session, ids: Collection[int]) -> list[int]:
    """Only PHP logs the start of a job. And a job that is still there tells whose it is."""
    if not ids:
        return []
    rows = db.rows(
        f"SELECT l.id FROM {db.tables.logs} l LEFT JOIN {db.tables.jobs} j ON j.id = l.job_id"
        f" WHERE l.id IN ({id_list(ids)}) AND (j.id IS NULL OR j.checked OR j.claimed_by IS NOT NULL)"
        f" AND (SELECT 1 FROM {db.tables.logs} s FORCE INDEX (idx_job)"
        "  WHERE s.job_id = l.job_id AND s.event = 'started' LIMIT 1) IS NULL"
    )
    return [log_id for (log_id,) in rows]


def _delete(db: Session, table: str, ids: Collection[int], condition: str = "TRUE") -> int:
    if not ids:
        return 0
    free = db.rows(
        f"SELECT id FROM {table} FORCE INDEX (PRIMARY) WHERE id IN ({id_list(ids)}) AND {condition}"
        " FOR UPDATE SKIP LOCKED"
    )
    if not (ids := [row[0] for row in free]):
        return 0
    if table == db.tables.jobs:
        return jobs.delete(db, ids)
    return db.execute(f"DELETE j FROM {by_ids(table, ids)}")
