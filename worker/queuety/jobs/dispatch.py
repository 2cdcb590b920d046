"""Turning a call into rows, on our own connection or inside the caller's transaction."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import IO, Any, Protocol, TypeVar

import msgspec

from queuety import checks
from queuety.errors import PayloadError, UsageError
from queuety.jobs import bridge, context
from queuety.jobs.labels import Metadata
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchOptions, DispatchRequest, Prepared
from queuety.jobs.results import Results
from queuety.models import UNFINISHED, JobStatus, NewJob
from queuety.storage import jobs, unique_keys
from queuety.storage.callers_connection import CallerSession
from queuety.storage.database import Database
from queuety.storage.session import Session, Tables

T = TypeVar("T")

_SPOOL_BYTES = 16 * 1024 * 1024


class Recorder(Protocol):
    """Takes the place of the database in a test. Each method returns an id."""

    def record_job(self, job: NewJob) -> int: ...

    def record_run(self, workflow: str, state: str) -> int: ...


class Dispatcher:
    def __init__(
        self,
        registry: Registry,
        database: Callable[[], Database],
        tables: Tables,
        connection: Callable[[], Any] | None,
    ) -> None:
        self._registry = registry
        self._database = database  # a callable, because a caller's connection needs no URL
        self._tables = tables
        self._connection = connection
        self._may_isolate_snapshots: bool | None = None  # the server is asked once
        self.results = Results(database)
        self.recorder: Recorder | None = None
        self.joins_callers = True  # false while a test has put the tables where no caller's connection leads

    def request(self, handler: str, options: DispatchOptions) -> DispatchRequest:
        return DispatchRequest(handler, self._registry.find(checks.handler(handler)), options)

    def one(self, request: DispatchRequest, payload: Mapping[str, object]) -> int:
        prepared = request.prepare(payload)
        if not self._registry.dispatch_hooks:
            return self._store(request, prepared, self.connection(request.connection))
        with self.hooked(request.labelled()) as metadata:
            request = request.with_metadata(metadata)
            metadata.id = self._store(request, prepared, self.connection(request.connection))
        return metadata.id

    async def aone(self, request: DispatchRequest, payload: Mapping[str, object]) -> int:
        prepared = request.prepare(payload)
        with self.hooked(request.labelled()) as metadata:
            store = partial(self._store, request.with_metadata(metadata), prepared)
            metadata.id = job_id = await bridge.run(store, self.connection(request.connection))
        return job_id

    def many(self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]]) -> int:
        with self.hooked(request.labelled()) as metadata:
            return self._store_all(
                request.with_metadata(metadata), payloads, self.connection(request.connection)
            )

    async def amany(self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]]) -> int:
        with self.hooked(request.labelled()) as metadata:
            store = partial(self._store_all, request.with_metadata(metadata), payloads)
            return await bridge.run(store, self.connection(request.connection))

    @contextmanager
    def hooked(self, metadata: Metadata) -> Iterator[Metadata]:
        """Call the app's hooks. A context manager that one returns lasts for the dispatch."""
        with ExitStack() as stack:
            for hook in self._registry.dispatch_hooks:
                if isinstance(returned := hook(metadata), AbstractContextManager):
                    stack.enter_context(returned)
            yield metadata

    def connection(self, given: Any) -> Any:
        """The caller's connection for a dispatch, if it has one."""
        if self.recorder or not self.joins_callers:
            return None
        return self._connection() if given is None and self._connection else given

    def write(self, connection: Any, work: Callable[[Session], T], *, atomic: bool) -> T:
        """Do `work` in the caller's transaction, if there is one.

        A caller in autocommit mode has none to join, and we may not start one on its connection. So work
        that must be `atomic` then takes a transaction on ours.
        """
        if connection is not None:
            session = CallerSession(connection, self._tables)
            if not atomic or session.in_transaction():
                return work(session)
        return self._database().transact(work)

    def _store(self, request: DispatchRequest, prepared: Prepared, connection: Any) -> int:
        if self.recorder:
            return self.recorder.record_job(request.row(prepared, request.after))
        if request.unique:
            self._database()  # `_status` needs it only for a duplicate: fail alike the first time
        return self.write(
            connection,
            lambda db: self._insert(db, request.row(prepared, self._awaited(db, request.after))),
            atomic=request.atomic,
        )

    def _store_all(
        self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]], connection: Any
    ) -> int:
        """All payloads are checked, and spooled to bound memory, before the first is written."""
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            count = 0
            for count, payload in enumerate(payloads, 1):
                try:
                    spool.write(msgspec.json.encode(request.prepare(payload)) + b"\n")
                except PayloadError as error:
                    raise PayloadError(f"payload {count}: {error}; nothing was dispatched") from None

            def insert_all(db: Session) -> None:
                after = self._awaited(db, request.after)
                rows = (request.row(prepared, after) for prepared in _unspool(spool))
                if request.unique:
                    for row in rows:
                        self._insert(db, row)
                else:
                    jobs.insert_many(db, rows)

            if self.recorder:
                for prepared in _unspool(spool):
                    self.recorder.record_job(request.row(prepared, request.after))
            elif count:
                self.write(connection, insert_all, atomic=True)
            return count

    def _insert(self, db: Session, job: NewJob) -> int:
        if not job.unique_keys:
            return jobs.insert(db, job)
        keys_db = self._past_the_snapshot(db)
        for earlier in sorted(unique_keys.lock(keys_db, job.unique_keys)):
            if not _is_dispatched_by(earlier, job) and self._status(db, earlier) in UNFINISHED:
                return earlier
        job_id = jobs.insert(db, job)
        unique_keys.assign(keys_db, job.unique_keys, job_id)
        return job_id

    def _past_the_snapshot(self, db: Session) -> Session:
        if not isinstance(db, CallerSession):
            return db
        if self._may_isolate_snapshots is None:
            self._may_isolate_snapshots = db.may_isolate_snapshots()
        return db.without_snapshot_isolation() if self._may_isolate_snapshots else db

    def _awaited(self, db: Session, after: int | None) -> int | None:
        """The job to wait for, unless it has completed already."""
        if after is None:
            return None
        status = jobs.status(db, after) or self._status(db, after)
        if status is None:
            raise UsageError(f"there is no job {after} to run after; it may have been purged")
        return None if status == JobStatus.COMPLETED else after

    def _status(self, db: Session, job_id: int) -> str | None:
        """A caller's snapshot may be old, and a locking read there would block the job's worker.

        So our own connection answers, except for a row that only the caller's transaction can see.
        """
        if isinstance(db, CallerSession):
            status = self._database().run(lambda own: jobs.status(own, job_id))
            if status:
                return status
        return jobs.status(db, job_id)


def _is_dispatched_by(job_id: int, job: NewJob) -> bool:
    """A running job is no duplicate of what it dispatches itself: that is its successor."""
    attempt = context.attempt_if_any()
    return attempt is not None and (attempt.claim.id, attempt.name) == (job_id, job.handler)


def _unspool(spool: IO[bytes]) -> Iterator[Prepared]:
    spool.seek(0)
    return map(msgspec.json.Decoder(Prepared).decode, spool)
