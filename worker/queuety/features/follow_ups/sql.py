"""Making a follow-up of a job's row, and finding the rows that no worker would take."""

from collections.abc import Collection

from queuety.db.session import NOW, Session, by_ids, later, literal, text
from queuety.jobs.sql import stopping, table
from queuety.jobs.sql.conditions import KNOWN_PRIORITY, PENDING

PAGE = 200


def copy(db: Session, ids: Collection[int], end: str) -> None:
    """The server copies the payload, which may be large. The new row takes the job's place in its queue."""
    if not ids:
        return
    about = (
        f"JSON_SET({text(end)}, '$.job_id', j.id, '$.handler', j.handler, '$.nonce', {table.NONCE},"
        f" '$.was_running', JSON_EXTRACT(IF({stopping.exists(db, 's.job_id = j.id')}, 'true', 'false'), '$'))"
    )
    db.defer(
        f"INSERT INTO {db.tables.jobs} (queue, handler, payload, payload_types, is_encrypted, priority,"
        " is_follow_up, metadata, run_alone, nonce, created_at, available_at)"
        f" SELECT j.queue, j.follow_up, j.payload, j.payload_types, j.is_encrypted, j.priority, 1, {about},"
        f" j.run_alone, {table.new_nonce():d}, {NOW}, LEAST(j.available_at, {NOW})"
        f" FROM {by_ids(db.tables.jobs, ids)}"
    )


def waiting(
    db: Session, queue: str, priority: int, handler: str, if_checked: float, otherwise: float
) -> list[int]:
    """Of this handler's first rows, those that have a follow-up and have been ready for so many seconds."""
    rows = db.rows(
        f"SELECT id, follow_up IS NOT NULL AND COALESCE(not_before, available_at + INTERVAL 1 SECOND)"
        f"  < IF(checked, {later(-if_checked)}, {later(-otherwise)})"
        f" FROM {db.tables.jobs} FORCE INDEX (idx_lane) WHERE queue = %s AND status = {PENDING}"
        f" AND priority = {priority:d} AND handler = %s AND available_at <= {NOW} LIMIT {PAGE}",
        (queue, handler),
    )
    return [job_id for job_id, has_waited in rows if has_waited]


def stranded(db: Session, queue: str, handler: str) -> list[tuple[int, str]]:
    """The id and the metadata of the first follow-ups that wait in this queue."""
    return list(
        db.rows(
            f"SELECT id, metadata FROM {db.tables.jobs} FORCE INDEX (idx_lane) WHERE queue = %s"
            f" AND status = {PENDING} AND {KNOWN_PRIORITY} AND handler = %s AND is_follow_up LIMIT {PAGE}",
            (queue, handler),
        )
    )


def move(db: Session, ids: Collection[int], queue: str) -> None:
    db.execute(f"UPDATE {by_ids(db.tables.jobs, ids)} SET queue = %s", (queue,))


def any_old(db: Session, queues: Collection[str], seconds: float) -> list[str]:
    """FROM clauses for the rows that have been ready for so long."""
    return [
        f"{db.tables.jobs} FORCE INDEX (idx_order) WHERE queue IN ({', '.join(map(literal, queues))})"
        f" AND status = {PENDING} AND {KNOWN_PRIORITY} AND available_at <= {later(-seconds)}"
    ]
