"""Turning a call into rows, on our own connection or inside the caller's transaction."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import IO, Any, Protocol, TypeVar

import msgspec

from queuety import checks
from queuety.db import bridge
from queuety.db.callers_connection import CallerSession
from queuety.db.database import Database
from queuety.db.session import Session, Tables
from queuety.errors import PayloadError
from queuety.jobs.insertion import Inserter
from queuety.jobs.labels import Metadata
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchOptions, DispatchRequest, Prepared
from queuety.jobs.results import Results
from queuety.models import NewJob

T = TypeVar("T")

SPOOL_BYTES = 16 * 1024 * 1024


class Recorder(Protocol):
    """Takes the place of the database in a test. Each method returns an id."""

    def record_job(self, job: NewJob) -> int: ...

    def record_run(self, workflow: str, state: str) -> int: ...

    def record_batch(self, name: str) -> int: ...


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
        self.inserter = Inserter(database)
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
            self._database()  # it is needed only for a duplicate: fail alike the first time
        return self.write(
            connection,
            lambda db: self.inserter.insert(
                db, request.row(prepared, self.inserter.awaited(db, request.after))
            ),
            atomic=request.atomic,
        )

    def _store_all(
        self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]], connection: Any
    ) -> int:
        """All payloads are checked, and spooled to bound memory, before the first is written."""
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:
            count = 0
            for count, payload in enumerate(payloads, 1):
                try:
                    spool.write(msgspec.json.encode(request.prepare(payload)) + b"\n")
                except PayloadError as error:
                    raise PayloadError(f"payload {count}: {error}; nothing was dispatched") from None

            def insert_all(db: Session) -> None:
                after = self.inserter.awaited(db, request.after)
                self.inserter.insert_many(
                    db,
                    lambda: (request.row(prepared, after) for prepared in _unspool(spool)),
                    unique=request.unique,
                    ordered=request.ordered,
                )

            if self.recorder:
                for prepared in _unspool(spool):
                    self.recorder.record_job(request.row(prepared, request.after))
            elif count:
                self.write(connection, insert_all, atomic=True)
            return count


def _unspool(spool: IO[bytes]) -> Iterator[Prepared]:
    spool.seek(0)
    return map(msgspec.json.Decoder(Prepared).decode, spool)
