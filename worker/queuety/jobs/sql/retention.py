"""Finding old jobs and log rows to delete, a page at a time. No buried job is among them."""

from collections.abc import Collection

from msgspec import Struct

from queuety.db.paging import Page, Sweep
from queuety.db.session import Row, Session, by_ids, id_list, later, packed, unpack
from queuety.jobs.sql.conditions import COMPLETED, IS_CANCELLED, NOT_PHPS_OWN
from queuety.models import fold
from queuety.scaling.sql import catalogs

_PAGE = 1000


class Scope(Struct, frozen=True):
    """The rows that ended more than `age` seconds ago, of these folded handlers or of all.

    In these folded `queues` it also has Python's rows whose handler no app has any more.
    """

    age: float
    handlers: Collection[str] | None = None
    queues: Collection[str] = ()


def ended_jobs(db: Session, status: str, scope: Scope, start: Row | None) -> tuple[list[int], Row | None]:
    """Of a page of the jobs with this SQL status, those that none waits for; and where the next starts."""
    past = "AND (completed_at > %s OR completed_at = %s AND id > %s)" if start else ""
    rows = _read(
        db,
        f"id, handler, {NOT_PHPS_OWN} AND NOT EXISTS (SELECT 1 FROM {db.tables.jobs} waiting"
        f"  FORCE INDEX (idx_depends) WHERE waiting.depends_on = j.id AND status <> {COMPLETED}"
        f"  AND NOT {IS_CANCELLED}),"
        f" completed_at, IF({IS_CANCELLED} OR checked OR claimed_by IS NOT NULL, queue, NULL)",
        f"{db.tables.jobs} j FORCE INDEX (idx_status_completed)"
        f" WHERE status = {status} AND completed_at < {later(-scope.age)} {past} ORDER BY completed_at, id",
        start or (),
    )
    return expired(db, rows, scope), (rows[-1][3], rows[-1][3], rows[-1][0]) if len(rows) == _PAGE else None


def logs(scope: Scope) -> Sweep:
    """Ids rise with time, so the sweep needs no index, and ends at the first page with nothing old."""

    def sweep(db: Session, start: Row | None) -> Page:
        old = f"created_at < {later(-scope.age)}"
        rows = _read(
            db,
            f"id, handler, {old} AND {NOT_PHPS_OWN}, {old},"
            " IF(job_id IS NULL OR event = 'started', NULL, queue)",
            f"{db.tables.logs} WHERE id > %s ORDER BY id",
            start or (0,),
        )
        more = len(rows) == _PAGE and any(row[3] for row in rows)
        ids = _of_our_handlers(rows, scope) + _logged_by_python(db, _orphaned(db, rows, scope))
        deleted = db.execute(f"DELETE j FROM {by_ids(db.tables.logs, sorted(ids))}") if ids else 0
        return Page(deleted, rows[-1][:1] if more else None)

    return sweep


def _read(db: Session, columns: str, source: str, args: Row) -> list[Row]:
    return [
        tuple(unpack(row))
        for (row,) in db.rows(f"SELECT {packed(columns)} FROM {source} LIMIT {_PAGE}", args)
    ]


def expired(db: Session, rows: Collection[Row], scope: Scope) -> list[int]:
    """Each row has its id, its handler, whether it may go, and last its queue, or None if it may be PHP's."""
    return _of_our_handlers(rows, scope) + _orphaned(db, rows, scope)


def _of_our_handlers(rows: Collection[Row], scope: Scope) -> list[int]:
    return [row[0] for row in rows if row[2] and (scope.handlers is None or fold(row[1]) in scope.handlers)]


def _orphaned(db: Session, rows: Collection[Row], scope: Scope) -> list[int]:
    if scope.handlers is None:
        return []
    others = [
        row
        for row in rows
        if row[2] and fold(row[1]) not in scope.handlers and fold(row[-1] or "") in scope.queues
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


def lock_ended(db: Session, ids: Collection[int]) -> list[int]:
    """Those of the jobs that nobody has retried meanwhile, and that nobody holds."""
    free = ids and db.rows(
        f"SELECT JSON_ARRAYAGG(id) FROM {db.tables.jobs} FORCE INDEX (PRIMARY) WHERE id IN ({id_list(ids)})"
        f" AND (status = {COMPLETED} AND completed_at IS NOT NULL OR {IS_CANCELLED}) FOR UPDATE SKIP LOCKED"
    )
    return unpack(free[0][0] or "[]") if free else []
