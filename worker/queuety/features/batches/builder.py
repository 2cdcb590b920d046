"""Putting a batch together, and dispatching it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Unpack

from msgspec.structs import replace

from queuety import checks
from queuety.db import bridge
from queuety.db.session import Session
from queuety.errors import PayloadError, UsageError
from queuety.features.batches import progress
from queuety.features.batches.sql import batches
from queuety.features.batches.sql.members import State
from queuety.features.workflows.sql.runs import TIMER
from queuety.jobs import insertion, payloads
from queuety.jobs.dispatch import Dispatcher, Recorder
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads import Metadata
from queuety.jobs.request import DispatchRequest, Spool
from queuety.models import NewJob

Payload = Mapping[str, object]
# A job as it is given to `dispatch`, with a payload and options; and what that comes to.
Requester = Callable[[object, Payload | None, DispatchOptions], tuple[DispatchRequest, Payload]]


class Batch:
    """Jobs that are counted together, with callbacks at the end. Make one with `app.batch`.

    Nothing is stored until you call `dispatch`.
    """

    def __init__(
        self, name: str, on_success: object, on_finish: object, request: Requester, dispatcher: Dispatcher
    ) -> None:
        self.name = checks.name("the batch's name", name, 191)
        self._request = request
        self._dispatcher = dispatcher
        self._callbacks = self._callback("on_success", on_success), self._callback("on_finish", on_finish)
        self._members = Members()
        self._id: int | None = None
        self._is_committed = False

    def add(self, job: object, payload: Payload | None = None, **options: Unpack[DispatchOptions]) -> None:
        """Add a job, given as for `app.dispatch`. Its payload is checked now."""
        request, arguments = self._member(job, payload, options)
        self._members.join(request, [arguments], many=False)

    def add_many(self, job: object, payloads: Iterable[Payload], **options: Unpack[DispatchOptions]) -> int:
        """Add one job for each payload, all or none, and return the number of payloads."""
        return self._members.join(self._member(job, {}, options)[0], payloads, many=True)

    def dispatch(self, *, connection: Any = None) -> int:
        """Store the batch with all of its members, or nothing, and return the batch's id.

        With `connection` it joins your transaction. If you roll that back, you can dispatch the batch again.
        """
        with self._starting() as start:
            return start(self._dispatcher.connection(connection))

    async def adispatch(self, *, connection: Any = None) -> int:
        """The async form of `dispatch`. It also takes an async connection or session."""
        with self._starting() as start:
            return await bridge.run(start, self._dispatcher.connection(connection))

    def __repr__(self) -> str:
        return f"<batch {self.name}>"

    def _member(
        self, job: object, payload: Payload | None, options: DispatchOptions
    ) -> tuple[DispatchRequest, Payload]:
        self._require_new()
        request, arguments = self._request(job, payload, options)
        if request.connection is not None:
            raise UsageError("a batch is stored all at once; give connection= to its dispatch()")
        return request, arguments

    def _callback(self, option: str, job: object) -> DispatchRequest | None:
        if job is None:
            return None
        request, _ = self._request(job, {}, {})
        require_plain(request, option)
        if request.template.after or request.connection is not None:
            raise UsageError(f"{option} is dispatched when the batch ends; remove after= and connection=")
        try:
            _callback_row(request, 1, {})
        except PayloadError as error:
            raise UsageError(f"{option} must be a job that needs only `batch_id`: {error}") from None
        return request

    def _require_new(self) -> None:
        if self._id is not None:
            raise UsageError(
                f"the batch {self.name} has been dispatched; use app.batches.add({self._id}, job)"
            )

    @contextmanager
    def _starting(self) -> Iterator[Callable[[Any], int]]:
        if self._is_committed:
            self._require_new()
        dispatcher, owner = self._dispatcher, self._owner()
        with dispatcher.hooked(Metadata({}, self.name, owner.queue)) as metadata:

            def start(connection: Any) -> int:
                if recorder := dispatcher.recorder:
                    batch_id = recorder.record_batch(self.name)
                    self._members.record(recorder, batch_id, metadata)
                else:
                    batch_id = dispatcher.write(connection, lambda db: self._store(db, metadata), atomic=True)
                self._id = metadata.id = batch_id
                if connection is None:
                    self._is_committed = True
                    self._members.close()
                return batch_id

            yield start

    def _owner(self) -> NewJob:
        """A job that tells whose batch it is. Every app has the timer."""
        callbacks = (_callback_row(each, 1, {}) for each in self._callbacks)
        return next(iter(self._members), None) or next(filter(None, callbacks), NewJob(TIMER, ""))

    def _store(self, db: Session, metadata: Payload) -> int:
        """This may be a caller's transaction, so it touches no row but those that it inserts."""
        owner = self._owner()
        batch_id = batches.create(db, self.name, owner.handler, owner.queue)
        on_success, on_finish = (_callback_row(each, batch_id, metadata) for each in self._callbacks)
        batches.set_callbacks(db, batch_id, progress.encode(on_success), progress.encode(on_finish))
        self._members.insert(db, batch_id, metadata)
        if not self._members.count and (batch := batches.get(db, batch_id)):
            progress.finish(db, batch, Counter())
        return batch_id


def _callback_row(request: DispatchRequest | None, batch_id: int, metadata: Payload) -> NewJob | None:
    if request is None:
        return None
    job = request.row({"batch_id": batch_id})
    return replace(job, metadata=with_metadata(metadata, job.metadata))


class Members(Spool):
    """Jobs that are checked and wait to join a batch."""

    def join(self, request: DispatchRequest, given: Iterable[Payload], *, many: bool) -> int:
        """All of the payloads or none. Returns how many there were."""
        require_plain(request, "a member of a batch")
        if many:
            return self.add_many(request, given, "none of them was added")
        return self.add(map(request.row, given))

    def insert(self, db: Session, batch_id: int, metadata: Payload) -> int:
        """Safe to repeat. Returns the lowest of the new ids, or 0."""
        if first_id := insertion.insert_many(db, self._of_batch(batch_id, metadata)):
            counts = Counter({State.PENDING: self.count})
            batches.add_to_counts(db, batch_id, counts)
        return first_id or 0

    def record(self, recorder: Recorder, batch_id: int, metadata: Payload) -> int:
        """As `insert`, in a test."""
        return min(map(recorder.record_job, self._of_batch(batch_id, metadata)), default=0)

    def _of_batch(self, batch_id: int, metadata: Payload) -> Iterator[NewJob]:
        merged = lru_cache(partial(with_metadata, metadata))
        return (replace(job, batch_id=batch_id, metadata=merged(job.metadata)) for job in self)


def require_plain(request: DispatchRequest, what: str) -> None:
    if request.unique:
        raise UsageError(
            f"{what} cannot be unique or debounced, since the duplicate might be outside the batch;"
            " pass unique=False"
        )


def with_metadata(shared: Mapping[str, object], own: str | None) -> str | None:
    """A job's own metadata, over that which the app's hooks gave the dispatch."""
    return payloads.encode_metadata({**shared, **payloads.decode(own or "{}")}) if shared else own
