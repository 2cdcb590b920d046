"""The rows of tasks, for the control calls."""

from collections.abc import Collection

from msgspec import Struct

from queuety.db.session import NOW, Session, by_ids
from queuety.jobs.payloads import opaque
from queuety.jobs.sql.conditions import OURS, PARKED, PENDING, PROCESSING
from queuety.jobs.sql.lanes import READY
from queuety.models import Priority

MOST_LISTED = 10_000

_COLUMNS = (
    f"id, queue, IF(status = {PROCESSING}, claimed_by, NULL),"
    f" TIMESTAMPDIFF(MICROSECOND, '1970-01-01', claimed_at), available_at > {NOW},"
    f" IF(LENGTH(payload) > {opaque.MAX_BYTES}, NULL, payload), payload_types"
)


class TaskRow(Struct, frozen=True):
    id: int
    queue: str
    worker: str | None
    claimed_at: int | None  # in microseconds since 1970
    is_scheduled: bool
    payload: str | None
    types: str | None


def running(db: Session) -> list[TaskRow]:
    return _select(db, f"{db.tables.jobs} FORCE INDEX (idx_status_completed) WHERE {OURS}")


def scheduled(db: Session, queue: str) -> list[TaskRow]:
    return _select(
        db,
        f"{db.tables.jobs} FORCE INDEX (idx_order) WHERE queue = %s AND status = {PENDING}"
        f" AND priority IN ({','.join(f'{each:d}' for each in Priority)})"
        f" AND available_at > {NOW} AND available_at < {PARKED}",
        queue,
    )


def unfinished(db: Session, ids: Collection[int]) -> list[TaskRow]:
    return (
        _select(db, f"{by_ids(db.tables.jobs, ids)} WHERE status IN ({PENDING}, {PROCESSING})") if ids else []
    )


def count_ready(db: Session, queue: str) -> int:
    ready = f"{db.tables.jobs} FORCE INDEX (idx_order) WHERE queue = %s AND {READY}"
    return int(db.rows(f"SELECT COUNT(*) FROM {ready}", (queue,))[0][0])


def due(db: Session, queue: str, but: str) -> list[int]:
    """The tasks that wait for nothing but a worker, or for their order key."""
    rows = db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (idx_order) WHERE queue = %s AND status = {PENDING}"
        f" AND (available_at <= {NOW} OR available_at = {PARKED})"
        " AND follow_up IS NOT NULL AND handler <> %s",
        (queue, but),
    )
    return [job_id for (job_id,) in rows]


def _select(db: Session, source: str, *args: object) -> list[TaskRow]:
    rows = db.rows(f"SELECT {_COLUMNS} FROM {source} AND follow_up IS NOT NULL LIMIT {MOST_LISTED}", args)
    return [TaskRow(*row) for row in rows]
