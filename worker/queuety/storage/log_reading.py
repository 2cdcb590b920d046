"""Reading the log of attempts for people: single rows, and sums by handler."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from queuety.storage.bisection import first_id_since, last_id
from queuety.storage.session import Args, Session, all_given, id_list, in_utc

OUTCOMES = ("completed", "skipped", "failed", "buried", "retried", "cancelled", "expired")
MOST_ROWS_SUMMED = 1_000_000

_OUTCOME = (
    "CASE WHEN event = 'completed' AND context LIKE '%%\"skipped\"%%' THEN 'skipped'"
    " WHEN event = 'debug' AND context LIKE '%%\"cancelled\"%%' THEN 'cancelled'"
    " WHEN event = 'debug' AND context LIKE '%%\"expired\"%%' THEN 'expired' ELSE event END"
)


@dataclass(frozen=True, slots=True)
class LogRow:
    """One attempt of a job, as `queuety log` shows it."""

    id: int
    time: datetime
    job_id: int | None
    queue: str
    handler: str
    attempt: int | None
    outcome: str
    duration_ms: int | None
    memory_kb: int | None
    error_class: str | None
    error: str | None
    trace: str | None
    wait_ms: int | None  # from when the job was ready until a worker claimed it


@dataclass(frozen=True, slots=True)
class LogFilter:
    job_id: int | None = None
    queues: tuple[str, ...] = ()
    handler: str | None = None
    outcome: str | None = None

    def where(self) -> tuple[str, Args]:
        tests = {
            "job_id = %s": self.job_id,
            "queue IN %s": self.queues,
            "handler = %s": self.handler,
            f"{_OUTCOME} = %s": self.outcome,
        }
        return all_given(tests)


def latest(db: Session, only: LogFilter, since: datetime | None, count: int) -> list[LogRow]:
    """Oldest first, as a log reads."""
    where, args = only.where()
    first = first_id_since(db, db.tables.logs, since) if since else 0
    rows = db.rows(
        f"SELECT id, created_at, job_id, queue, handler, attempt, {_OUTCOME}, duration_ms,"
        f" memory_peak_kb, error_class, error_message, error_trace, wait_ms FROM {db.tables.logs}"
        f" WHERE {where} AND id >= %s ORDER BY id DESC LIMIT {count:d}",
        (*args, first),
    )
    return [LogRow(*map(in_utc, row)) for row in reversed(rows)]


def error_classes(db: Session, job_ids: Collection[int]) -> dict[int, str]:
    """The class of the error that each job's row shows, where the log still has that attempt."""
    if not job_ids:
        return {}
    rows = db.rows(
        f"SELECT j.id, l.error_class FROM {db.tables.jobs} j JOIN {db.tables.logs} l ON l.job_id = j.id"
        f" WHERE j.id IN ({id_list(job_ids)}) AND l.error_class IS NOT NULL"
        " AND l.error_message = j.error_message ORDER BY l.id"
    )
    return {int(job_id): kind for job_id, kind in rows}


def durations(
    db: Session, only: LogFilter, since: datetime
) -> tuple[Sequence[tuple[str, bool, int | None, int]], datetime]:
    """How many attempts there were of each handler, success and duration; and since when.

    That is later than asked if the log has more than MOST_ROWS_SUMMED rows from then on.
    """
    first = first_id_since(db, db.tables.logs, since)
    if (bound := last_id(db, db.tables.logs) + 1 - MOST_ROWS_SUMMED) > first:
        first, since = _row_from(db, bound)
    where, args = only.where()
    rows = db.rows(
        "SELECT handler, event = 'completed' AS good, duration_ms, COUNT(*)"
        f" FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE {where} AND id >= %s"
        " AND event IN ('completed', 'failed', 'buried') GROUP BY handler, good, duration_ms",
        (*args, first),
    )
    return rows, since


def _row_from(db: Session, log_id: int) -> tuple[int, datetime]:
    rows = db.rows(
        f"SELECT id, created_at FROM {db.tables.logs} WHERE id >= %s ORDER BY id LIMIT 1", (log_id,)
    )
    found, time = rows[0] if rows else (log_id, datetime.max)
    return found, in_utc(time)
