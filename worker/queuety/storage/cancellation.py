"""What cancelling reads: dependants, claims, and who has just been cancelled."""

from collections.abc import Collection

from queuety.storage.session import Session, by_ids, id_list, later
from queuety.storage.statuses import OURS, PENDING

_PAGE = 500
_JUST_NOW_SECONDS = 30


def lock_dependants(db: Session, parents: Collection[int]) -> list[int]:
    """A page of the jobs that wait for these. It neither sees nor waits for an uncommitted dispatch."""
    seen = db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (idx_depends)"
        f" WHERE depends_on IN ({id_list(parents)}) AND status = {PENDING} LIMIT {_PAGE}"
    )
    rows = seen and db.rows(
        f"SELECT id FROM {by_ids(db.tables.jobs, (job_id for (job_id,) in seen))}"
        f" WHERE status = {PENDING} FOR UPDATE"
    )
    return [job_id for (job_id,) in rows]


def sole_claims(db: Session, ids: Collection[int]) -> dict[int, int | None]:
    """For each of these jobs that a worker of ours holds: the token, or None while others share its batch."""
    rows = db.rows(f"SELECT id, claim_token, claim_batched FROM {by_ids(db.tables.jobs, ids)} WHERE {OURS}")
    shared = set()
    if batches := {token for _, token, batched in rows if batched}:
        counts = db.rows(
            f"SELECT claim_token, COUNT(*) FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
            f" WHERE {OURS} AND claim_token IN ({id_list(batches)}) GROUP BY claim_token"
        )
        shared = {token for token, count in counts if count > 1}
    return {job_id: None if token in shared else token for job_id, token, _ in rows}


def cancelled_among(db: Session, ids: Collection[int]) -> set[int]:
    """Those that have just been cancelled. The log tells, since a job may be deleted or retried at once."""
    rows = db.rows(
        f"SELECT job_id FROM {by_ids(db.tables.logs, ids, 'job_id', 'idx_job')}"
        f" WHERE event = 'debug' AND created_at > {later(-_JUST_NOW_SECONDS)}"
    )
    return {job_id for (job_id,) in rows}
