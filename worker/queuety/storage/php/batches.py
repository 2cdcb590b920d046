"""The counters of PHP Queuety's batches."""

import json
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from queuety.db.session import NOW, Session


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
