"""What a site that also runs PHP Queuety has: its workflows, its clock, its batches and its log rows."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import msgspec

from queuety.db.migrations.table import exists
from queuety.db.session import NOW, Session
from queuety.models import fold

LATELY_SECONDS = 15 * 60
_NEWEST_ROWS = 1000
_ROWS_PER_HANDLER = 20
_MOST_HANDLERS = 100


def claimable_step(db: Session) -> str:
    """SQL that is true of a ready row `j` if it is a workflow step that PHP would claim."""
    if not exists(db, workflows := _phps_table(db, "workflows")):
        return "j.workflow_id IS NOT NULL"
    return f"(SELECT status FROM {workflows} WHERE id = j.workflow_id) IN ('running', 'paused')"


def is_installed(db: Session) -> bool:
    """Only PHP Queuety makes these tables. A site may have renamed one."""
    return any(exists(db, _phps_table(db, suffix)) for suffix in ("schedules", "workflows"))


def zone_warning(db: Session) -> str | None:
    """PHP compares its own UTC times with the server's local ones."""
    if not is_installed(db):
        return None
    # Half a year on too: London is on UTC in winter alone.
    offsets = db.rows(
        "SELECT "
        + ", ".join(
            f"TIMESTAMPDIFF(MINUTE, {moment}, CONVERT_TZ({moment}, '+00:00', @@time_zone))"
            for moment in (NOW, f"{NOW} + INTERVAL 6 MONTH")
        )
    )[0]
    if not any(offsets):
        return None
    return (
        "the database server's time zone is not UTC, so PHP Queuety misjudges when jobs are due or stale;"
        " set default_time_zone = '+00:00' there"
    )


def _phps_table(db: Session, suffix: str) -> str:
    return f"{db.tables.jobs.removesuffix('jobs`')}{suffix}`"


def last_starts(db: Session, handlers: Iterable[str]) -> dict[str, int]:
    """By folded queue, the seconds since PHP last started a job there.

    Its workers do not announce themselves, but only they log starts.
    It reads the end of the log, and the last rows of these handlers, since a busy queue soon pushes a quiet
    one out of the first.
    """
    names = sorted(set(handlers))[:_MOST_HANDLERS]
    rows = f"SELECT queue, handler, event, created_at FROM {db.tables.logs}"
    parts = [
        f"({rows} ORDER BY id DESC LIMIT {_NEWEST_ROWS})",
        *[f"({rows} FORCE INDEX (idx_handler) WHERE handler = %s ORDER BY id DESC LIMIT {_ROWS_PER_HANDLER})"]
        * len(names),
    ]
    # PHP's log is written in the server's zone, and its rows of `_worker` are about no job.
    found = db.rows(
        f"SELECT queue, TIMESTAMPDIFF(SECOND, MAX(created_at), NOW()) FROM ({' UNION ALL '.join(parts)}) seen"
        " WHERE event = 'started' AND handler <> '_worker' GROUP BY queue",
        names,
    )
    return {fold(queue): max(seconds, 0) for queue, seconds in found}


def count_in_batch(db: Session, batch_id: int, succeeded: Mapping[int, bool]) -> None:
    """Count jobs that have completed or been buried. Each counts once, also if it is retried after burial."""
    rows = db.rows(
        f"SELECT pending_jobs, failed_job_ids FROM {db.tables.batches}"
        " WHERE id = %s AND finished_at IS NULL FOR UPDATE",
        (batch_id,),
    )
    if not rows:
        return
    failed: list[int] = []
    with suppress(msgspec.DecodeError):
        failed = msgspec.json.decode(rows[0][1], type=list[int], strict=False)
    uncounted = [job_id for job_id in succeeded if job_id not in failed]
    buried = [job_id for job_id in uncounted if not succeeded[job_id]]
    pending = max(rows[0][0] - len(uncounted), 0)
    db.execute(
        f"UPDATE {db.tables.batches} SET pending_jobs = %s, failed_jobs = failed_jobs + %s,"
        f" failed_job_ids = %s, finished_at = {'NULL' if pending else NOW} WHERE id = %s",
        (pending, len(buried), json.dumps(failed + buried, separators=(",", ":")), batch_id),
    )


def batch_of_job(db: Session, ids: Collection[int]) -> str:
    """SQL for a job's batch in PHP Queuety."""
    return "batch_id"
