"""Expiry: a job that has not started by its `expires` is cancelled."""

from collections.abc import Mapping
from datetime import UTC, datetime

from queuety import checks
from queuety.db.callers_connection import CallerSession, past_the_snapshot, with_uncommitted
from queuety.db.session import Session, utc_now
from queuety.errors import UsageError
from queuety.features.expiry import sql
from queuety.jobs.feature import Concerned, Draft, InsertStep, SettleStep
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.table import Columns
from queuety.models import NewJob, Outcome

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def read_options(draft: Draft) -> None:
    if (expires := draft.options.get("expires")) is None:
        return
    job, now = draft.job, datetime.now(UTC)
    due_in = (job.at - now).total_seconds() if job.at else job.delay
    if isinstance(expires, datetime):
        expires = checks.moment("expires", expires) or _LONG_AGO
        # One that has just passed is no mistake: the job is stored, and expires.
        is_put_off = due_in > 0 and ("at" in draft.options or "delay" in draft.options)
        too_late = is_put_off and due_in >= (expires - now).total_seconds()
    else:
        too_late = due_in >= (expires := checks.seconds("expires", expires, positive=True))
    if too_late:
        raise UsageError(
            "the job would expire before it is due; expires= counts from the dispatch, so make it later"
        )
    draft.set(expires=expires)


class Insert(InsertStep):
    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.expires is not None

    def columns(self, job: NewJob) -> Columns:
        # Of prefetched jobs that are lost nobody knows which had started, and that decides which expire.
        return {"expires_at": sql.moment(job), "run_alone": "1"}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        sql.watch(self.db, jobs)


def _lift(db: Session, jobs: Concerned) -> None:
    """A job that was cut short has started, though it pays no attempt."""
    handed_back = (each.result for each, _ in jobs if each.outcome is Outcome.DEFERRED)
    sql.lift(db, [result.job_id for result in handed_back if result.failure and result.seconds is not None])


SETTLE = SettleStep(sql.may_expire, _lift)


def seconds_left(db: Session, job: JobRow) -> float | None:
    """For a pending job. None if it cannot expire."""
    return (job.expires_at - utc_now(db)).total_seconds() if job.expires_at and not job.attempts else None


def explain(db: Session, job: JobRow) -> str | None:
    if (left := seconds_left(db, job)) is None or left > 0:
        return None
    return "It has expired and will not start; a worker will cancel it."


def extend(db: CallerSession, job_id: int, job: NewJob) -> None:
    """A job that is held back to stand for a new one expires no sooner than that would have."""
    if with_uncommitted(db, lambda own: sql.expires(own, job_id)):
        sql.extend(past_the_snapshot(db), job_id, job)
