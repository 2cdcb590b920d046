"""All that exists only for the tables of PHP Queuety."""

from collections import defaultdict
from collections.abc import Sequence

from queuety.db.session import Session
from queuety.jobs.feature import Concerned, SettleStep
from queuety.jobs.sql.rows import Ties
from queuety.php import sql


def _count_in_batches(db: Session, jobs: Concerned) -> None:
    ended: dict[int, dict[int, bool]] = defaultdict(dict)
    for each, batch_id in jobs:
        if each.outcome.ends_the_job:
            ended[batch_id][each.job.id] = each.outcome.succeeded
    for batch_id in sorted(ended):
        sql.count_in_batch(db, batch_id, ended[batch_id])


SETTLE = SettleStep(sql.batch_of_job, _count_in_batches)


def on_delete(db: Session, pending: Sequence[Ties]) -> None:
    """A batch counts a job that it was waiting for as failed."""
    for row in pending:
        if row.php_batch_id:
            sql.count_in_batch(db, row.php_batch_id, {row.id: False})
