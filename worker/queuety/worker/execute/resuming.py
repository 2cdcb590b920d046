"""Before a job that has been claimed before starts again: what its earlier attempts have left."""

from contextlib import suppress

from queuety.db.callers_connection import has_begun
from queuety.db.session import Session
from queuety.features.steps import earlier, sql
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition
from queuety.limits.gated import Blocked
from queuety.models import WHOLE_JOB, Claim, Outcome, Reason, Result

_WAIT_SECONDS = 1


def may_resume(claim: Claim, job: Definition) -> bool:
    return claim.has_saved or (job.atomic and claim.was_claimed)


def resume(attempt: Attempt) -> Result | None:
    """Give the attempt its job's steps. Returns the result of an atomic job that has committed already.

    While an earlier attempt's transaction is open, nobody knows which steps are done, and the app's rows that
    it holds would block this one in its slot. So the job is deferred.
    """
    claim, ours = attempt.claim, _apps_connection_id(attempt)

    def read(db: Session) -> tuple[earlier.Steps, list[str | None]]:
        steps = earlier.read(db, claim.id)
        if steps.writer and steps.writer != ours:
            sql.note_wait(db, claim.id, steps.writer)
        return steps, sql.committed_output(db, claim.id) if WHOLE_JOB in steps.committed else []

    steps, outputs = attempt.transact(read)
    if steps.writer not in (None, ours):
        raise Blocked(Reason.TRANSACTION, _WAIT_SECONDS)
    for output in outputs:
        return Result(claim.id, claim.token, Outcome.COMPLETED, output=output)
    attempt.keep_steps(steps.committed, unsure=steps.open)
    return None


def _apps_connection_id(attempt: Attempt) -> int | None:
    """An earlier attempt may have left its transaction open on the connection that this one will use."""
    transactions = attempt.transactions
    with suppress(Exception):  # it is async, or broken
        if (connection := transactions.open_connection()) is not None and has_begun(connection):
            return sql.connection_id(transactions.session(connection))
    return None
