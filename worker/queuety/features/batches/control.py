"""`app.batches`: looking at batches, adding to them and steering them."""

import builtins
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from queuety import checks
from queuety.db import bridge
from queuety.db.callers_connection import CallerSession, latest, past_the_snapshot, with_uncommitted
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import NotFound, QueuetyError, UsageError
from queuety.features.batches import progress
from queuety.features.batches.builder import Members, Payload, Requester
from queuety.features.batches.progress import Status
from queuety.features.batches.sql import batches
from queuety.features.batches.sql import members as batch_members
from queuety.features.batches.sql.batches import BatchRow
from queuety.features.batches.sql.members import State
from queuety.jobs.changes import GIVEN_UP, Changer
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads import restored_value
from queuety.jobs.request import DispatchRequest
from queuety.jobs.sql.search import Selection
from queuety.lazy import asyncio


@dataclass(frozen=True, slots=True)
class BatchInfo:
    """A snapshot of a batch. Times are in UTC.

    Attributes:
        id: The id that `Batch.dispatch` returned.
        name: The batch's name.
        status: `running`, `completed`, `failed` or `cancelled`.
        total: The number of members.
        pending: Members that are waiting or running.
        completed: Members that have completed.
        skipped: Members that a middleware has skipped.
        buried: Members that are buried.
        cancelled: Members that were cancelled, expired, or were deleted while they waited.
        created_at: When it was dispatched.
        finished_at: When it finished, or None while it runs.
        success_job: The id of the `on_success` job, once that is dispatched.
        finish_job: The id of the `on_finish` job, once that is dispatched.
    """

    id: int
    name: str
    status: str
    total: int
    pending: int
    completed: int
    buried: int
    cancelled: int
    created_at: datetime
    finished_at: datetime | None
    success_job: int | None
    finish_job: int | None
    skipped: int


class Batches:
    """`app.batches`: inspect, extend, cancel and retry batches.

    A method that takes an id raises `NotFound` if the batch is unknown, purged or not yet committed. One that
    changes a batch joins the transaction on `connection`, and finds the batches that were dispatched there.
    """

    def __init__(
        self,
        transactions: Transactions,
        request: Requester,
        dispatcher: Dispatcher,
        changer: Changer,
        catch_up: Callable[[], None],
    ) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._catch_up = catch_up
        self._request = request
        self._dispatcher = dispatcher
        self._changer = changer

    def get(self, batch_id: int) -> BatchInfo:
        """Return a batch's status and counts. The time that it takes does not depend on the batch's size."""
        self._catch_up()
        return self._database().run(lambda db: _infos(db, [_require(db, batch_id)])[0])

    async def aget(self, batch_id: int) -> BatchInfo:
        """The async form of `get`."""
        return await asyncio.to_thread(self.get, batch_id)

    def list(
        self, *, name: str | None = None, limit: int = 50, before: int | None = None
    ) -> builtins.list[BatchInfo]:
        """Return batches, newest first. For the next page, pass the last batch's id as `before`."""
        only = None if name is None else checks.name("the batch's name", name, 191)
        count, cursor = (
            checks.whole("limit", limit, 2**31),
            None if before is None else checks.batch_id(before),
        )
        return self._database().run(lambda db: _infos(db, batches.latest(db, only, count, cursor)))

    def results(self, batch_id: int) -> builtins.list[Any]:
        """Return the results of the completed members, in the order they were added.

        Each is as `app.jobs.result` gives it. Raises `NotFound` if a completed member has been deleted.
        """
        database, found = self._database(), []
        batch_id, after = database.run(lambda db: _require(db, batch_id)).id, 0
        while True:
            page, after = database.run(partial(batch_members.completed, batch_id=batch_id, after_id=after))
            for job_id, is_there, result in page:
                if not is_there:
                    raise NotFound(f"job {job_id} of batch {batch_id} has been deleted, with its result")
                found.append(restored_value(result and self._dispatcher.keyring.decrypt(result)))
            if not after:
                return found

    def add(
        self,
        batch_id: int | None,
        job: object,
        payload: Payload | None = None,
        **options: Unpack[DispatchOptions],
    ) -> int:
        """Add a job, given as for `app.dispatch`, to a running batch, and return the job's id.

        A member can always add to `current_job().batch_id`. From elsewhere, this raises `QueuetyError` if the
        batch has finished or was cancelled.
        """
        request, arguments = self._request(job, payload, options)
        with self._adding(batch_id, request, [arguments], many=False) as add:
            return add(self._dispatcher.connection(request.connection))

    async def aadd(
        self,
        batch_id: int | None,
        job: object,
        payload: Payload | None = None,
        **options: Unpack[DispatchOptions],
    ) -> int:
        """The async form of `add`."""
        request, arguments = self._request(job, payload, options)
        with self._adding(batch_id, request, [arguments], many=False) as add:
            return await bridge.run(add, self._dispatcher.connection(request.connection))

    def add_many(
        self,
        batch_id: int | None,
        job: object,
        payloads: Iterable[Payload],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """Add one job for each payload, all or none, and return the number of payloads."""
        request, _ = self._request(job, {}, options)
        with self._adding(batch_id, request, payloads, many=True) as add:
            return add(self._dispatcher.connection(request.connection))

    async def aadd_many(
        self,
        batch_id: int | None,
        job: object,
        payloads: Iterable[Payload],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """The async form of `add_many`."""
        connection = options.pop("connection", None) or self._request(job, {}, options)[0].connection
        return await self._transactions.call(self.add_many, connection, batch_id, job, payloads, **options)

    def cancel(self, batch_id: int, *, connection: Any = None) -> int:
        """Cancel the waiting and running members, and refuse new ones. Returns how many were cancelled."""
        database, caller = self._database(), self._transactions.joined(connection)
        batch = self._find(batch_id, caller)
        members = Selection(batch_id=batch.id)
        if caller:
            cancelled = self._changer.apply_to_all("cancel", members, caller)
            counts = with_uncommitted(caller, lambda db: batches.counts(db, [batch.id]))[batch.id]
            if cancelled or counts[State.PENDING]:
                batches.mark_cancelled(past_the_snapshot(caller), batch.id)
            return cancelled
        database.transact(lambda db: progress.close(db, batch.id))
        # Twice, for what members were adding just then.
        cancelled = sum(self._changer.apply_to_all("cancel", members) for _ in range(2))
        progress.recount(database, batch.id, [State.PENDING])
        return cancelled

    async def acancel(self, batch_id: int, *, connection: Any = None) -> int:
        """The async form of `cancel`."""
        return await self._transactions.call(self.cancel, connection, batch_id)

    def retry(self, batch_id: int, *, connection: Any = None) -> int:
        """Run the buried and cancelled members again, and return their number."""
        batch = self._find(batch_id, caller := self._transactions.joined(connection))
        if not caller:
            progress.recount(self._database(), batch.id, [State.BURIED, State.CANCELLED])
        return self._changer.apply_to_all("retry", Selection(statuses=GIVEN_UP, batch_id=batch.id), caller)

    async def aretry(self, batch_id: int, *, connection: Any = None) -> int:
        """The async form of `retry`."""
        return await self._transactions.call(self.retry, connection, batch_id)

    def _find(self, batch_id: int, caller: CallerSession | None = None) -> BatchRow:
        batch_id = checks.batch_id(batch_id)
        if not caller:
            self._catch_up()
            return self._database().run(lambda db: _require(db, batch_id))
        if batch := latest(caller, lambda db: batches.get(db, batch_id)):
            return batch
        raise _no_such_batch(batch_id)

    @contextmanager
    def _adding(
        self, given_id: int | None, request: DispatchRequest, payloads: Iterable[Payload], *, many: bool
    ) -> Iterator[Callable[[Any], int]]:
        """Check the jobs, and yield what stores them on a connection."""
        if given_id is None:
            raise UsageError("the batch's id is None; current_job().batch_id is set only in a batch's member")
        batch_id, dispatcher = checks.batch_id(given_id), self._dispatcher
        with closing(Members()) as members, dispatcher.hooked(request.labelled()) as metadata:
            members.join(request.with_metadata(metadata), payloads, many=many)

            def store(db: Session) -> int:
                # First with no lock: one on a missing row would keep others from making batches.
                seen = latest(db, lambda db: batches.get(db, batch_id))
                if seen and isinstance(db, CallerSession) and (seen.cancelled or seen.finished_at):
                    # The caller may have reopened it.
                    seen = with_uncommitted(db, lambda db: batches.get(db, batch_id))
                _require_open(seen, batch_id)
                _require_open(batches.keep_open(db, batch_id), batch_id)
                return members.insert(db, batch_id, {})

            def add(connection: Any) -> int:
                if dispatcher.recorder:
                    first_id = members.record(dispatcher.recorder, batch_id, {})
                else:
                    first_id = dispatcher.write(connection, store, atomic=True)
                metadata.id = None if many else first_id
                return members.count if many else first_id

            yield add


def _infos(db: Session, rows: list[BatchRow]) -> list[BatchInfo]:
    counts = batches.counts(db, [row.id for row in rows])
    return [_info(row, counts[row.id]) for row in rows]


def _info(row: BatchRow, counts: Counter[State]) -> BatchInfo:
    runs = row.finished_at is None or counts[State.PENDING]
    return BatchInfo(
        id=row.id,
        name=row.name,
        status=(Status.RUNNING if runs else Status.once_finished(row, counts)).value,
        total=counts.total(),
        pending=counts[State.PENDING],
        completed=counts[State.COMPLETED],
        buried=counts[State.BURIED],
        cancelled=counts[State.CANCELLED],
        created_at=row.created_at,
        finished_at=None if runs else row.finished_at,
        success_job=row.success_job,
        finish_job=row.finish_job,
        skipped=counts[State.SKIPPED],
    )


def _require(db: Session, batch_id: int) -> BatchRow:
    if row := batches.get(db, checks.batch_id(batch_id)):
        return row
    raise _no_such_batch(batch_id)


def _require_open(row: BatchRow | None, batch_id: int) -> None:
    if row is None:
        raise _no_such_batch(batch_id)
    if row.cancelled or row.finished_at:
        raise QueuetyError(
            f"batch {batch_id} has {'been cancelled' if row.cancelled else 'finished'}, so nothing was added;"
            " add from a member while it runs, or dispatch a new batch"
        )


def _no_such_batch(batch_id: int) -> NotFound:
    return NotFound(f"there is no batch {batch_id}; it may have been purged, or not be committed yet")
