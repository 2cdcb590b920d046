"""`app.jobs`: looking at jobs, waiting for them and steering them. None of it needs the jobs' code."""

import asyncio
import builtins
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from queuety import checks
from queuety.admin import actions, cancelling, explain, job_info
from queuety.admin.fleet import Fleet
from queuety.admin.job_info import JobInfo
from queuety.errors import QueuetyError, UsageError
from queuety.jobs.definition import Seconds
from queuety.jobs.results import Results, no_such_job
from queuety.models import Catalog, JobStatus
from queuety.storage import selections
from queuety.storage.database import Database
from queuety.storage.selections import JobRow, Selection
from queuety.storage.session import Session, utc_now

_MOST_LISTED = 2**31


class Jobs:
    """Each method that takes an id raises `NotFound` for one that is unknown, purged or not yet committed."""

    def __init__(
        self, database: Callable[[], Database], results: Results, catalog: Callable[[], Catalog | None]
    ) -> None:
        self._database = database
        self._results = results
        self._catalog = catalog

    def get(self, job_id: int) -> JobInfo:
        for info in self._database().run(lambda db: job_info.of_rows(db, [_row(db, job_id)])):
            return info
        raise no_such_job(job_id)

    async def aget(self, job_id: int) -> JobInfo:
        return await asyncio.to_thread(self.get, job_id)

    def list(
        self,
        *,
        queue: str | Iterable[str] | None = None,
        handler: str | None = None,
        status: str | None = None,
        tag: str | None = None,
        since: datetime | timedelta | None = None,
        limit: int = 50,
        before: int | None = None,
    ) -> builtins.list[JobInfo]:
        """The newest first. For the next page, give the last job's id as `before`.

        `since` picks the jobs that were buried since then, and of the others those dispatched since then.
        """
        count = checks.whole("limit", limit, _MOST_LISTED)
        cursor = None if before is None else checks.job_id(before)

        def read(db: Session) -> builtins.list[JobInfo]:
            selection = Selection(
                queues=() if queue is None else checks.queues(queue),
                handler=None if handler is None else checks.handler(handler),
                statuses=() if status is None else (_status(status),),
                since=_moment(db, since),
                tag=None if tag is None else checks.tag(tag),
            )
            return job_info.of_rows(db, selections.latest(db, selection, count, cursor))

        return self._database().run(read)

    def result(self, job_id: int, timeout: Seconds | None = None) -> Any:
        """Wait for the job, and return its result as plain JSON, or None if it stores none.

        Raises `JobFailed` if it is buried, `JobCancelled`, or `TimeoutError`.
        """
        return msgspec.json.decode(self._results.wait(job_id, timeout) or "null")

    async def aresult(self, job_id: int, timeout: Seconds | None = None) -> Any:
        return msgspec.json.decode(await self._results.wait_async(job_id, timeout) or "null")

    def cancel(self, job_id: int) -> bool:
        """True if this call cancelled it, and False if it had ended. Those that run `after` it go with it."""
        return bool(cancelling.cancel(self._database(), Selection((self._own(job_id, "cancel").id,))))

    async def acancel(self, job_id: int) -> bool:
        return await asyncio.to_thread(self.cancel, job_id)

    def retry(self, job_id: int) -> bool:
        """Run a buried or cancelled job again with all of its attempts, or a delayed one now.

        False for one that runs or has completed, and for a step that its run no longer needs.
        """
        ended = (JobStatus.PENDING, JobStatus.BURIED, JobStatus.FAILED, JobStatus.CANCELLED)
        selection = Selection((self._own(job_id, "retry").id,), statuses=ended)
        return bool(actions.apply(self._database(), selection, actions.retry))

    def delete(self, job_id: int) -> None:
        """For good, with its result. A job that runs must be cancelled first."""
        at_rest = tuple(status for status in JobStatus if status is not JobStatus.PROCESSING)
        selection = Selection((self._own(job_id, "delete").id,), statuses=at_rest)
        if not actions.apply(self._database(), selection, actions.delete):
            raise QueuetyError(f"job {self._own(job_id, 'delete').id} is running; cancel it first")

    def explain(self, job_id: int) -> str:
        """One sentence on where the job stands: for one that waits, why, and what would start it."""
        return self._database().run(
            lambda db: explain.explain(db, _row(db, job_id), Fleet.read(db, self._catalog()))
        )

    def _own(self, job_id: int, verb: str) -> JobRow:
        if (row := self._database().run(lambda db: _row(db, job_id))).phps_own:
            raise QueuetyError(f"job {row.id} is PHP Queuety's own; {verb} it there")
        return row


def _row(db: Session, job_id: int) -> JobRow:
    for row in selections.latest(db, Selection((checks.job_id(job_id),)), 1):
        return row
    raise no_such_job(job_id)


def _status(given: str) -> str:
    if (status := str(given).strip().lower()) not in selections.STATUSES:
        raise UsageError(f"there is no status {given!r}; use {', '.join(selections.STATUSES)}")
    return status


def _moment(db: Session, since: datetime | timedelta | None) -> datetime | None:
    """By the database's clock, and to the whole second that its rows have."""
    if since is None:
        return None
    if isinstance(since, timedelta):
        since = utc_now(db) - timedelta(seconds=checks.seconds("since", since))
    if not isinstance(since, datetime) or since.utcoffset() is None:
        raise UsageError("since must be a timedelta, or a datetime with a time zone")
    return since.astimezone(UTC).replace(microsecond=0)
