"""Steps: what a job saves with `checkpoint` and `once`, for its later attempts."""

from queuety.db.session import Session
from queuety.features.steps import sql
from queuety.jobs.feature import Concerned, SettleStep


def _forget(db: Session, jobs: Concerned) -> None:
    sql.remove(db, [each.job.id for each, _ in jobs if each.outcome.succeeded])


SETTLE = SettleStep(sql.has_any, _forget)
