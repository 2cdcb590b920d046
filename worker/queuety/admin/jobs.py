"""`app.jobs`: looking at jobs, waiting for them and steering them. None of it needs the jobs' code."""

import builtins
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from queuety import checks
from queuety.admin import bulk, explain, filters, job_info, performance
from queuety.admin.bulk import BulkAction
from queuety.admin.fleet import Fleet
from queuety.admin.job_info import JobInfo
from queuety.admin.performance import HandlerMetrics
from queuety.db.callers_connection import CallerSession
from queuety.db.session import Session, utc_now
from queuety.db.transactions import Transactions
from queuety.errors import QueuetyError
from queuety.features.durable import signals
from queuety.features.durable.model import MAX_SIGNAL_BYTES
from queuety.jobs import joined, payloads, search
from queuety.jobs.changes import STATUSES, Changer, Verb
from queuety.jobs.registry import Registry
from queuety.jobs.results import Results, no_such_job
from queuety.jobs.sql import logs, rows
from queuety.jobs.sql.logs import LogRow
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.search import Selection
from queuety.lazy import asyncio
from queuety.models import Catalog, Seconds

_MOST_LISTED = 2**31


class Jobs:
    """`app.jobs`: inspect, wait for, cancel and retry jobs. It does not need the jobs' code.

    A method that takes an id raises `NotFound` if the job is unknown, purged or not yet committed. One that
    changes jobs joins the transaction on `connection`, and finds the jobs that were dispatched there.
    """

    def __init__(
        self,
        transactions: Transactions,
        registry: Registry,
        changer: Changer,
        catalog: Callable[[], Catalog | None],
        results: Results,
    ) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._registry = registry
        self._changer = changer
        self._catalog = catalog
        self._results = results

    def get(self, job_id: int) -> JobInfo:
        """Return the current state of a job, with its payload, progress and result."""
        for info in self._database().run(
            lambda db: job_info.of_rows(db, [_row(db, job_id)], self._registry.keyring)
        ):
            return info
        raise no_such_job(job_id)

    async def aget(self, job_id: int) -> JobInfo:
        """The async form of `get`."""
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
        """Return the jobs that match all of the filters, newest first.

        Args:
            queue: One or more queues.
            handler: The job's name.
            status: `pending`, `processing`, `completed`, `buried` or `cancelled`; or `waiting`, for the
                pending jobs that sleep or wait for a signal or a child.
            tag: A tag that the job was dispatched with.
            batch: The id of a batch.
            since: A `timedelta` back from now, or a `datetime` with a time zone. Buried jobs count from
                their burial, and others from their dispatch.
            limit: The most jobs to return.
            before: For the next page, the id of the last job of this one.
            brief: Leave out payloads and results, which may be large.
        """
        count = checks.whole("limit", limit, _MOST_LISTED)
        cursor = None if before is None else checks.job_id(before)
        queue = filters.queues(queue) or None

        def read(db: Session) -> builtins.list[JobInfo]:
            selection = filters.of_jobs(db, queue, handler, status, tag, since, batch)
            found = search.latest(db, selection, count, cursor)
            return job_info.of_rows(db, found, self._registry.keyring, brief=brief)

        return self._database().run(read)

    def result(self, job_id: int, timeout: Seconds | None = None) -> Any:
        """Wait for a job, and return its result, or None if it stores none.

        It does not need the job's code, so a class of yours comes as its JSON: a dataclass as a dict.

        Raises:
            JobFailed: The job was buried.
            JobCancelled: The job was cancelled.
            TimeoutError: `timeout` has passed. The job is not affected.
            UsageError: It was called inside a job.
        """
        return payloads.restored_value(self._results.wait(job_id, timeout))

    async def aresult(self, job_id: int, timeout: Seconds | None = None) -> Any:
        """The async form of `result`."""
        return payloads.restored_value(await self._results.wait_async(job_id, timeout))

    def cancel(self, job_id: int, *, connection: Any = None) -> bool:
        """Cancel a waiting or running job, with its unfinished children and the jobs that wait `after` it.

        Returns True if this call cancelled the job. Returns False if the job had already ended, or is atomic
        and has committed.
        """
        return self._change("cancel", job_id, connection)

    async def acancel(self, job_id: int, *, connection: Any = None) -> bool:
        """The async form of `cancel`."""
        return await self._transactions.call(self.cancel, connection, job_id)

    def retry(self, job_id: int, *, connection: Any = None) -> bool:
        """Run a buried or cancelled job again with all of its attempts, or run a delayed job now.

        Returns False, and changes nothing, if the job is running, has completed, waits at a step or is
        pending behind another job; if the job that it runs `after` was cancelled or is gone; if its parent
        must be retried instead; if it is unique and a duplicate is pending or running; or if it is a step
        that its run no longer needs.
        """
        return self._change("retry", job_id, connection)

    async def aretry(self, job_id: int, *, connection: Any = None) -> bool:
        """The async form of `retry`."""
        return await self._transactions.call(self.retry, connection, job_id)

    def delete(self, job_id: int, *, connection: Any = None) -> None:
        """Delete a job and its result permanently. Cancel a running job first, or this raises an error."""
        if not self._change("delete", job_id, connection):
            row = self._row(job_id, self._transactions.joined(connection))
            raise QueuetyError(f"job {row.id} is running; cancel it first")

    async def adelete(self, job_id: int, *, connection: Any = None) -> None:
        """The async form of `delete`."""
        await self._transactions.call(self.delete, connection, job_id)

    def signal(self, job_id: int, name: str, data: object = None, *, connection: Any = None) -> bool:
        """Send a signal to a job, whose `wait_for(name)` returns `data`. It may come before the job waits.

        Returns True if this call delivered it. Returns False if a signal of that name has come already, if
        the wait has timed out, or if the job has completed or was cancelled.
        """
        job_id, name = checks.job_id(job_id), checks.signal(name)
        text = payloads.pack_value(data, "signal's data", MAX_SIGNAL_BYTES)
        send = partial(signals.send, job_id=job_id, name=name, data=text, registry=self._registry)
        caller = self._transactions.joined(connection)
        return send(caller) if caller else self._database().transact(send)

    async def asignal(self, job_id: int, name: str, data: object = None, *, connection: Any = None) -> bool:
        """The async form of `signal`."""
        return await self._transactions.call(self.signal, connection, job_id, name, data)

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
        connection: Any = None,
    ) -> BulkAction:
        """Prepare to `"cancel"`, `"retry"`, `"bury"` or `"delete"` many jobs.

        Select them by id, or with the filters of `list`. Nothing changes until you call `apply()` on the
        result. `reason` is the error that `"bury"` records.
        """
        named, queue = tuple(map(checks.job_id, ids)), filters.queues(queue) or None

        def select(db: Session) -> Selection:
            return replace(filters.of_jobs(db, queue, handler, status, tag, since, batch), ids=named)

        only = bulk.selection(action, self._database().run(select))
        caller = self._transactions.joined(connection)
        found = bulk.survey(self._database(), action, only, caller, self._registry.keyring)

        def apply(connection: Any) -> int:
            caller = self._transactions.joined(connection)
            return self._changer.apply(action, found, only.statuses, reason, caller)

        return BulkAction(len(found), apply, self._transactions, connection)

    async def abulk(
        self, action: Verb, ids: Iterable[int] = (), *, connection: Any = None, **options: Any
    ) -> BulkAction:
        """The async form of `bulk`, with the same options. Call `aapply()` on the result."""
        prepared = await self._transactions.call(self.bulk, connection, action, ids, **options)
        return replace(prepared, _connection=connection)

    def explain(self, job_id: int) -> str:
        """Describe a job's state in one sentence. For a waiting job, say why it waits and what to do."""
        return self._database().run(
            lambda db: explain.explain(
                db, _row(db, job_id), Fleet.read(db, self._catalog()), self._registry.keyring
            )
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
        """Return the latest attempts that match, newest last. The log is kept after a job is deleted."""
        only, count = (
            filters.of_log(job_id, queue, handler, outcome),
            checks.whole("limit", limit, _MOST_LISTED),
        )
        return self._database().run(lambda db: logs.latest(db, only, filters.moment(db, since), count))

    def metrics(
        self, *, queue: filters.Queues = None, handler: str | None = None, since: filters.Since = None
    ) -> builtins.list[HandlerMetrics]:
        """Return each handler's throughput, duration and error rate, by default for the last hour."""
        only = filters.of_log(None, queue, handler, None)
        return self._database().run(
            lambda db: performance.read(
                db, only, filters.moment(db, since) or utc_now(db) - timedelta(hours=1)
            )
        )

    def _change(self, verb: Verb, job_id: int, connection: Any) -> bool:
        caller = self._transactions.joined(connection)
        bulk.require_ours(verb, row := self._row(job_id, caller))
        return bool(self._changer.apply(verb, [row.id], STATUSES[verb], caller=caller))

    def _row(self, job_id: int, caller: CallerSession | None) -> JobRow:
        if not caller:
            return self._database().run(lambda db: _row(db, job_id))
        for row in joined.read(caller, [checks.job_id(job_id)]):
            return row
        raise no_such_job(job_id)


def _row(db: Session, job_id: int) -> JobRow:
    for row in rows.read(db, [checks.job_id(job_id)]):
        return row
    raise no_such_job(job_id)
