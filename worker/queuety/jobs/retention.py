"""Deleting what ended long enough ago. Workers do it for their own handlers, and `queuety purge` for all."""

from collections.abc import Callable, Mapping
from functools import partial

from queuety.db.paging import Page, Sweep
from queuety.db.session import Row, Session
from queuety.features.batches.sql import batches, members
from queuety.features.steps import sql as steps
from queuety.features.workflows.sql import runs
from queuety.jobs import actions
from queuety.jobs.sql import retention as sql
from queuety.jobs.sql.conditions import COMPLETED, FAILED
from queuety.jobs.sql.retention import Scope


def _ended_jobs(status: str, scope: Scope) -> Sweep:
    def sweep(db: Session, start: Row | None) -> Page:
        ids, following = sql.ended_jobs(db, status, scope, start)
        unneeded = set(ids) - members.still_needed(db, ids, scope.age)
        if status == FAILED and ids:  # its steps may have yet to be undone
            unneeded -= {job_id for job_id, _ in steps.with_undos(db, ids)}
        return Page(actions.erase(db, sql.lock_ended(db, unneeded)), following)

    return sweep


# What RETENTION_DAYS applies to.
SWEEPS: Mapping[str, Callable[[Scope], Sweep]] = {
    "completed": partial(_ended_jobs, COMPLETED),
    "cancelled": partial(_ended_jobs, FAILED),  # of these only the cancelled have a `completed_at`
    "runs": runs.finished_runs,
    "batches": batches.finished_batches,
}
