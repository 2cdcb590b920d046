"""Expiry: no attempt at a job starts after its `expires`. The job is cancelled instead."""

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
from queuety.models import NewJob, Outcome, Reason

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
        # A prefetched job would start some time after its claim.
        return {"expires_at": sql.moment(job), "run_alone": "1"}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        sql.watch(self.db, jobs)


def _note_resuming(db: Session, jobs: Concerned) -> None:
    """An attempt that has left at a checkpoint or a wait goes on, however late. The next one does not."""
    results = [each.result for each, _ in jobs]
    sql.set_resuming(db, [each.job_id for each in results if each.reason is Reason.CHECKPOINT or each.awaits])
    ended = (each for each in results if each.is_cut_short or each.outcome is not Outcome.DEFERRED)
    sql.end_resuming(db, [each.job_id for each in ended if not each.outcome.succeeded])


SETTLE = SettleStep(sql.may_expire, _note_resuming)


def seconds_left(db: Session, job: JobRow) -> float | None:
    """For a pending job. None if it cannot expire."""
    return (job.expires_at - utc_now(db)).total_seconds() if job.expires_at and not job.is_resuming else None


def explain(db: Session, job: JobRow) -> str | None:
    if (left := seconds_left(db, job)) is None or left > 0:
        return None
    return "It has expired and will not start; a worker will cancel it."


def extend(db: CallerSession, job_id: int, job: NewJob) -> None:
    """A job that is held back to stand for a new one expires no sooner than that would have."""
    if with_uncommitted(db, lambda own: sql.expires(own, job_id)):
        sql.extend(past_the_snapshot(db), job_id, job)
