"""Finding the jobs that wait for another, and releasing them."""

from collections.abc import Collection

from queuety.db.session import NOW, Session, by_ids, id_list, id_span, whole_second
from queuety.jobs.sql.conditions import BURIED, COMPLETED, FAILED, PARKED, PENDING
from queuety.jobs.sql.rows import hold

_PAGE = 500


def release(db: Session, parents: Collection[int]) -> set[int]:
    """It waits for no open transaction. Returns the parents of the jobs that one holds."""
    rows = db.rows(
        f"SELECT id, depends_on FROM {db.tables.jobs} FORCE INDEX (idx_depends)"
        f" WHERE depends_on IN ({id_list(parents)}) AND available_at = {PARKED}"
    )
    left: dict[int, int] = dict(rows)
    for start in range(0, len(rows), _PAGE):
        if free := hold(db, [job_id for job_id, _ in rows[start : start + _PAGE]], skip_locked=True):
            db.defer(
                f"UPDATE {by_ids(db.tables.jobs, free)} SET depends_on = NULL,"
                f" available_at = GREATEST({NOW}, COALESCE({whole_second('not_before')}, {NOW}))"
                f" WHERE available_at = {PARKED}"
            )
        for job_id in free:
            del left[job_id]
    return set(left.values())


def overdue(db: Session, below: int | None = None) -> tuple[dict[int, bool], int | None]:
    """Ended jobs that others still wait for, newest first, a page at a time: whether each was cancelled.

    Also returns the `below` of the next page, or None after the last.
    """
    cancelled = f"parent.status = {FAILED} AND MAX(parent.completed_at) IS NOT NULL"
    rows = db.rows(
        f"SELECT waiting.depends_on, parent.status = {COMPLETED} AND MAX(waiting.available_at) = {PARKED},"
        f" {cancelled} AND MAX(waiting.status = {PENDING}), COUNT(*)"
        f" FROM (SELECT depends_on, available_at, status FROM {db.tables.jobs} FORCE INDEX (idx_depends)"
        f"  WHERE depends_on < %s ORDER BY depends_on DESC LIMIT {_PAGE}) waiting"
        f" LEFT JOIN {db.tables.jobs} parent ON parent.id = waiting.depends_on"
        " GROUP BY waiting.depends_on, parent.status",
        (2**64 - 1 if below is None else below,),
    )
    full = sum(row[3] for row in rows) == _PAGE
    parents = {parent: bool(was_cancelled) for parent, due, was_cancelled, _ in rows if due or was_cancelled}
    return parents, min(row[0] for row in rows) if full else None


def stranded(db: Session, cap: int) -> dict[str, int]:
    """By queue, how many of the newest `cap` dependants wait for a job that is buried or gone."""
    rows = db.rows(
        "SELECT waiting.queue, COUNT(*) FROM ("
        f" SELECT queue, status, depends_on FROM {db.tables.jobs} FORCE INDEX (idx_depends)"
        f" WHERE depends_on IS NOT NULL ORDER BY depends_on DESC LIMIT {cap:d}) waiting"
        f" LEFT JOIN {db.tables.jobs} parent ON parent.id = waiting.depends_on"
        f" WHERE waiting.status = {PENDING} AND COALESCE(parent.status, {BURIED}) IN ({BURIED}, {FAILED})"
        " GROUP BY waiting.queue"
    )
    return {queue: int(count) for queue, count in rows}


def waiting_for(db: Session, parents: Collection[int], most: int) -> list[int]:
    rows = db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (idx_depends)"
        f" WHERE depends_on IN ({id_list(parents)}) AND status = {PENDING} LIMIT {most:d}"
    )
    return [job_id for (job_id,) in rows]


def lock_dependants(db: Session, parents: Collection[int]) -> list[int]:
    """A page of the jobs that wait for these. Like `release`, it waits for no open transaction."""
    if not (seen := waiting_for(db, parents, _PAGE)):
        return []
    rows = db.rows(
        f"SELECT id FROM {by_ids(db.tables.jobs, seen)} WHERE status = {PENDING} FOR UPDATE SKIP LOCKED"
    )
    return [job_id for (job_id,) in rows]


def any_waiting(db: Session) -> list[str]:
    """FROM clauses for the jobs that wait for another."""
    return [f"{db.tables.jobs} FORCE INDEX (idx_depends) WHERE depends_on > 0"]


def may_be_awaited(db: Session, ids: Collection[int]) -> str:
    """SQL that is true if some job may wait for one of these."""
    return (
        f"(SELECT 1 FROM {db.tables.jobs} FORCE INDEX (idx_depends) WHERE depends_on {id_span(ids)} LIMIT 1)"
    )
