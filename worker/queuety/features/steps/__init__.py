"""Steps: what a job saves with `checkpoint` and `once`, and the transactions of atomic steps and jobs."""

from msgspec.structs import replace

from queuety.db.session import Session
from queuety.features.steps import sql
from queuety.jobs.feature import Concerned, SettleStep
from queuety.jobs.sql.endings import Held
from queuety.models import Failure, Outcome, Result

_NOT_COMMITTED = Failure(
    "NotCommitted", "the job returned, but its transaction was not committed; see that transaction= commits"
)


def _forget(db: Session, jobs: Concerned) -> None:
    completed = [each.job for each, _ in jobs if each.outcome.succeeded]
    sql.remove(db, [job.id for job in completed])
    # What a workflow's step has returned belongs to its run.
    sql.forget_outputs(db, [job.id for job in completed if job.has_committed and job.run_id])


SETTLE = SettleStep(sql.has_any, _forget)


def as_committed(db: Session, job: Held, result: Result) -> Result:
    """An atomic job has completed if and only if its transaction has committed, whatever its attempt says."""
    if result.is_stand_in or (job.has_committed and result.is_atomic):
        return result
    if not job.has_committed:
        return replace(result, outcome=Outcome.FAILED, failure=_NOT_COMMITTED, output=None, effects=None)
    (output,) = sql.committed_output(db, job.id)
    return Result(
        *(job.id, result.token, Outcome.COMPLETED, result.seconds, result.memory_bytes),
        output=output,
        progress=result.progress,
        waited=result.waited,
        effects=result.effects if result.outcome.succeeded else None,
    )
