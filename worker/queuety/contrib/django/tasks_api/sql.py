"""One job with the attempts at it: who made each, when, and how it ended."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from queuety.db.session import Session, in_utc
from queuety.jobs.sql.claims import MAX_READ_BYTES
from queuety.jobs.sql.conditions import COMPLETED, STATUS
from queuety.jobs.sql.table import NONCE


@dataclass(frozen=True, slots=True)
class JobState:
    handler: str
    status: str
    attempts: int
    payload: str
    result: str | None
    error: str | None
    created_at: datetime
    ended_at: datetime | None
    worker: str | None  # of the latest claim, unless the job has gone back to waiting
    claimed_at: datetime | None
    nonce: int
    lacks_nonce: bool  # 0.2 or another program has stored it, and `nonce` stands in for one


@dataclass(frozen=True, slots=True)
class LoggedAttempt:
    ended_at: datetime  # rounded down to the second
    seconds: float
    # The rest is logged only for a failure.
    error_class: str | None
    error: str | None
    trace: str | None
    error_module: str | None = None  # None where nothing was raised, as after a crash
    worker: str | None = None  # None for a job that was buried while it waited


def state(db: Session, job_id: int) -> JobState | None:
    rows = db.rows(
        f"SELECT handler, {STATUS}, attempts, LEFT(payload, {MAX_READ_BYTES}), result, error_message,"
        f" created_at, IF(status = {COMPLETED}, completed_at, failed_at), claimed_by,"
        f" COALESCE(claimed_at, reserved_at), {NONCE}, nonce IS NULL"
        f" FROM {db.tables.jobs} WHERE id = {job_id:d}"
    )
    return JobState(*map(in_utc, rows[0])) if rows else None


def logged(db: Session, job_id: int) -> list[LoggedAttempt]:
    """Oldest first, and without those that were handed back at no cost."""
    rows = db.rows(
        "SELECT created_at, duration_ms, error_class, error_message, error_trace, context"
        f" FROM {db.tables.logs} WHERE job_id = {job_id:d} AND event IN ('completed', 'failed', 'buried')"
        " ORDER BY id"
    )
    found = []
    for ended_at, ms, error_class, error, trace, context in rows:
        more = msgspec.json.decode(context or "{}")
        found.append(
            LoggedAttempt(
                *(in_utc(ended_at), (ms or 0) / 1000, error_class, error, trace),
                *(more.get("error_module"), more.get("worker")),
            )
        )
    return found
