"""How many other jobs a job may share its worker with, after a crash."""

from queuety.storage.session import Session


def most_allowed(db: Session, job_id: int) -> int | None:
    """None for a job that may run beside any number."""
    rows = db.rows(f"SELECT max_neighbours FROM {db.tables.jobs} WHERE id = %s", (job_id,))
    return rows[0][0] if rows else None
