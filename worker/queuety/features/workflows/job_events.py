"""What it means for a run when one of its jobs is settled, retried or deleted."""

from collections.abc import Sequence

from queuety.db.session import Session
from queuety.features.workflows import progress
from queuety.features.workflows.sql import parts, runs
from queuety.jobs.feature import Concerned, SettleStep
from queuety.jobs.sql.rows import JobRow, Ties
from queuety.models import JobStatus, Outcome


def _advance_runs(db: Session, jobs: Concerned) -> None:
    for each, run_id in jobs:
        if each.outcome.succeeded:
            progress.step_completed(db, run_id, each.job.id, each.result.output)
        elif each.outcome is Outcome.BURIED:
            progress.step_lost(
                db, run_id, each.job.id, f"was buried: {each.cause.kind}: {each.cause.message}"
            )
        elif each.outcome.cancels:
            progress.step_lost(db, run_id, each.job.id, "was cancelled")


SETTLE = SettleStep(runs.run_of_job, _advance_runs)


def retry_obstacles(db: Session, rows: Sequence[JobRow]) -> dict[int, str]:
    return {
        row.id: f"is a step that run {row.run_id} no longer needs"
        for row in rows
        if row.run_id and row.status != JobStatus.PENDING and parts.awaited(db, row.run_id, row.id) is None
    }


def on_retry(db: Session, ended: Sequence[Ties]) -> None:
    """A step takes its run along."""
    for run_id in sorted({row.run_id for row in ended if row.run_id}):
        if run := runs.get(db, run_id, lock=True):
            progress.Progress(db, run).resume()


def on_delete(db: Session, pending: Sequence[Ties]) -> None:
    for row in pending:
        if row.run_id:
            progress.step_lost(db, row.run_id, row.id, "was deleted")
