"""The filters that a person gives, checked."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from queuety import checks
from queuety.checks import one_of
from queuety.db.session import Session, utc_now
from queuety.errors import UsageError
from queuety.jobs.sql.logs import OUTCOMES, LogFilter
from queuety.jobs.sql.search import Selection
from queuety.models import STATUS_FILTERS, WAITING, JobStatus

Queues = str | Iterable[str] | None
Since = datetime | timedelta | None


# No row lies outside these, and both the server and Python can reckon with them.
_EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def of_jobs(
    db: Session,
    queue: Queues,
    handler: str | None,
    status: str | None,
    tag: str | None,
    since: Since,
    batch: int | None,
) -> Selection:
    status = None if status is None else one_of("status", status, STATUS_FILTERS)
    return Selection(
        queues=queues(queue),
        handler=None if handler is None else checks.handler(handler),
        statuses=() if status is None else (JobStatus.PENDING if status == WAITING else status,),
        waiting=status == WAITING,
        since=moment(db, since),
        tag=None if tag is None else checks.tag(tag),
        batch_id=None if batch is None else checks.batch_id(batch),
    )


def of_log(job_id: int | None, queue: Queues, handler: str | None, outcome: str | None) -> LogFilter:
    return LogFilter(
        None if job_id is None else checks.job_id(job_id),
        queues(queue),
        None if handler is None else checks.handler(handler),
        None if outcome is None else one_of("outcome", outcome, OUTCOMES),
    )


def queues(given: Queues) -> tuple[str, ...]:
    return () if given is None else checks.queues(given)


def moment(db: Session, since: Since) -> datetime | None:
    """By the database's clock, and to the whole second that its rows have."""
    if since is None:
        return None
    if isinstance(since, timedelta):
        since = utc_now(db) - timedelta(seconds=checks.seconds("since", since))
    if not isinstance(since, datetime) or since.utcoffset() is None:
        raise UsageError("since must be a timedelta, or a datetime with a time zone")
    return min(max(since, _EARLIEST), _LATEST).astimezone(UTC).replace(microsecond=0)
