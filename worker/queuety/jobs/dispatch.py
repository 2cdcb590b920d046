"""Turning a call into rows, on our own connection or inside the caller's transaction."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from queuety import checks
from queuety.db import bridge
from queuety.db.callers_connection import CallerSession
from queuety.db.database import Database
from queuety.db.session import Session, Tables
from queuety.jobs import insertion
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads import Metadata, encode_metadata
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchRequest, Spool
from queuety.jobs.results import Results
from queuety.models import NewJob

T = TypeVar("T")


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
        self.results = Results(database)
        self.recorder: Recorder | None = None
        self.joins_callers = True  # false while a test has put the tables where no caller's connection leads

    def request(self, handler: str, options: DispatchOptions) -> DispatchRequest:
        return DispatchRequest(handler, self._registry.find(checks.handler(handler)), options)

    def one(self, request: DispatchRequest, payload: Mapping[str, object]) -> int:
        job = request.row(payload)
        if not self._registry.dispatch_hooks:
            return self._store(job, self.connection(request.connection))
        with self.hooked(request.labelled()) as metadata:
            metadata.id = self._store(_with_metadata(job, metadata), self.connection(request.connection))
        return metadata.id

    async def aone(self, request: DispatchRequest, payload: Mapping[str, object]) -> int:
        job = request.row(payload)
        with self.hooked(request.labelled()) as metadata:
            store = partial(self._store, _with_metadata(job, metadata))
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
            session = CallerSession(connection, self._tables, self._database)
            if not atomic or session.in_transaction():
                return work(session)
        return self._database().transact(work)

    def _store(self, job: NewJob, connection: Any) -> int:
        if self.recorder:
            return self.recorder.record_job(job)
        atomic = connection is not None and insertion.needs_transaction(job)
        return self.write(connection, lambda db: insertion.insert(db, job), atomic=atomic)

    def _store_all(
        self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]], connection: Any
    ) -> int:
        """All payloads are checked before the first is written."""
        with closing(Spool()) as jobs:
            jobs.add_many(request, payloads, "nothing was dispatched")
            if self.recorder:
                for job in jobs:
                    self.recorder.record_job(job)
            elif jobs.count:
                insert = insertion.insert_many_unique if request.unique else insertion.insert_many
                self.write(connection, lambda db: insert(db, jobs), atomic=True)
            return jobs.count


def _with_metadata(job: NewJob, metadata: Metadata) -> NewJob:
    return replace(job, metadata=encode_metadata(metadata))
