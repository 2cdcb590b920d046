"""`app.jobs`: looking at jobs, waiting for them and steering them. None of it needs the jobs' code."""

import asyncio
import builtins
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

import msgspec

from queuety import checks
from queuety.admin import actions, bulk, cancelling, explain, filters, job_info, performance
from queuety.admin.bulk import BulkAction, Verb
from queuety.admin.fleet import Fleet
from queuety.admin.job_info import JobInfo
from queuety.admin.performance import HandlerMetrics
from queuety.errors import QueuetyError
from queuety.jobs.definition import Seconds
from queuety.jobs.registry import Registry
from queuety.jobs.results import Results, no_such_job
from queuety.models import Catalog
from queuety.storage import log_reading, selections
from queuety.storage.database import Database
from queuety.storage.log_reading import LogRow
from queuety.storage.selections import JobRow, Selection
from queuety.storage.session import Session, utc_now

__all__ = ["Jobs", "LogRow"]

_MOST_LISTED = 2**31


class Jobs:
    """Each method that takes an id raises `NotFound` for one that is unknown, purged or not yet committed."""

    def __init__(
        self,
        database: Callable[[], Database],
        registry: Registry,
        catalog: Callable[[], Catalog | None],
        results: Results,
    ) -> None:
        self._database = database
        self._registry = registry
        self._catalog = catalog
        self._results = results

    def get(self, job_id: int) -> JobInfo:
        for info in self._database().run(lambda db: job_info.of_rows(db, [_row(db, job_id)])):
            return info
        raise no_such_job(job_id)

    async def aget(self, job_id: int) -> JobInfo:
        return await asyncio.to_thread(self.get, job_id)

    def list(
        self,
        *,
        queue: filters.Queues = None,
        handler: str | None = None,
        status: str | None = None,
        tag: str | None = None,
        batch: int | None = None,
        since: filters.Since = None,
        limit: int = 50,
        before: int | None = None,
        brief: bool = False,
    ) -> builtins.list[JobInfo]:
        """The newest first. For the next page, give the last job's id as `before`.

        `since` picks the jobs that were buried since then, and of the others those dispatched since then.
        `brief` leaves out payloads and results, which may be large.
        """
        count = checks.whole("limit", limit, _MOST_LISTED)
        cursor = None if before is None else checks.job_id(before)
        queue = filters.queues(queue) or None

        def read(db: Session) -> builtins.list[JobInfo]:
            selection = filters.of_jobs(db, queue, handler, status, tag, since, batch)
            return job_info.of_rows(db, selections.latest(db, selection, count, cursor), brief=brief)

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
        return self._change("cancel", job_id)

    async def acancel(self, job_id: int) -> bool:
        return await asyncio.to_thread(self.cancel, job_id)

    def retry(self, job_id: int) -> bool:
        """Run a buried or cancelled job again with all of its attempts, or a delayed one now.

        False for one that runs or has completed, and for a step that its run no longer needs.
        """
        return self._change("retry", job_id)

    def delete(self, job_id: int) -> None:
        """For good, with its result. A job that runs must be cancelled first."""
        if not self._change("delete", job_id):
            raise QueuetyError(f"job {self.get(job_id).id} is running; cancel it first")

    def bulk(
        self,
        action: Verb,
        ids: Iterable[int] = (),
        *,
        queue: filters.Queues = None,
        handler: str | None = None,
        status: str | None = None,
        tag: str | None = None,
        batch: int | None = None,
        since: filters.Since = None,
        reason: str = "buried by hand",
    ) -> BulkAction:
        """Count the jobs that an action would change. Nothing changes until its `apply()`."""
        named, queue = tuple(map(checks.job_id, ids)), filters.queues(queue) or None

        def survey(db: Session) -> tuple[Selection, int]:
            return bulk.survey(
                db, action, replace(filters.of_jobs(db, queue, handler, status, tag, since, batch), ids=named)
            )

        selection, count = self._database().run(survey)
        return BulkAction(count, lambda: self._apply(action, selection, reason))

    def explain(self, job_id: int) -> str:
        """One sentence on where the job stands: for one that waits, why, and what would start it."""
        return self._database().run(
            lambda db: explain.explain(db, _row(db, job_id), Fleet.read(db, self._catalog()))
        )

    def log(
        self,
        job_id: int | None = None,
        *,
        queue: filters.Queues = None,
        handler: str | None = None,
        outcome: str | None = None,
        since: filters.Since = None,
        limit: int = 50,
    ) -> builtins.list[LogRow]:
        """The latest attempts, with the newest last. They outlast their jobs."""
        only, count = (
            filters.of_log(job_id, queue, handler, outcome),
            checks.whole("limit", limit, _MOST_LISTED),
        )
        return self._database().run(lambda db: log_reading.latest(db, only, filters.moment(db, since), count))

    def metrics(
        self, *, queue: filters.Queues = None, handler: str | None = None, since: filters.Since = None
    ) -> builtins.list[HandlerMetrics]:
        """Each handler's throughput, duration and error rate. The default is the last hour."""
        only = filters.of_log(None, queue, handler, None)
        return self._database().run(
            lambda db: performance.read(
                db, only, filters.moment(db, since) or utc_now(db) - timedelta(hours=1)
            )
        )

    def _change(self, verb: Verb, job_id: int) -> bool:
        if (row := self._database().run(lambda db: _row(db, job_id))).phps_own:
            raise QueuetyError(f"job {row.id} is PHP Queuety's own; {verb} it there")
        return bool(self._apply(verb, Selection((row.id,), statuses=bulk.STATUSES[verb]), ""))

    def _apply(self, verb: Verb, selection: Selection, reason: str) -> int:
        if verb == "cancel":
            return cancelling.cancel(self._database(), selection)
        action = {"retry": actions.retry, "delete": actions.delete}.get(verb)
        return actions.apply(self._database(), selection, action or actions.burial(reason, self._registry))


def _row(db: Session, job_id: int) -> JobRow:
    for row in selections.latest(db, Selection((checks.job_id(job_id),)), 1):
        return row
    raise no_such_job(job_id)
