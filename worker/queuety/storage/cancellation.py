"""What cancelling reads: dependants, claims, and who has just been cancelled."""

from collections.abc import Collection

from queuety.db.session import Session, by_ids, id_list
from queuety.jobs.sql.conditions import PENDING

_PAGE = 500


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
