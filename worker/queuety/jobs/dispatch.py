"""Turning a call into rows, on our own connection or inside the caller's transaction."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from queuety import checks
from queuety.db import bridge
from queuety.db.transactions import Transactions
from queuety.jobs import insertion
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads import Metadata, encode_metadata
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchRequest, Spool
from queuety.jobs.results import Results
from queuety.models import NewJob


class Recorder(Protocol):
    """Takes the place of the database in a test. Each method returns an id."""

    def record_job(self, job: NewJob) -> int: ...

    def record_run(self, workflow: str, state: str) -> int: ...

    def record_batch(self, name: str) -> int: ...


class Dispatcher:
    def __init__(self, registry: Registry, transactions: Transactions) -> None:
        self._registry = registry
        self._transactions = transactions
        self.keyring = registry.keyring
        self.write = transactions.write
        self.results = Results(transactions.database, registry.keyring)
        self.recorder: Recorder | None = None
        self.named_queues: set[str] = set()  # also by `options`, as for a workflow's step

    def request(self, handler: str, options: DispatchOptions) -> DispatchRequest:
        return DispatchRequest(handler, self._registry.find(checks.handler(handler)), options, self.keyring)

    def one(self, request: DispatchRequest, payload: Mapping[str, object]) -> int:
        job = request.row(payload)
        if not self._registry.dispatch_hooks:
            return self._store(job, self.connection(request.connection))
        with self.hooked(request.labelled()) as metadata:
            metadata.id = self._store(_with_metadata(job, metadata), self.connection(request.connection))
        return metadata.id

    def for_later(self, request: DispatchRequest, payload: Mapping[str, object]) -> NewJob:
        """The row that `one` would store, for an attempt's effects."""
        job = self._registry.keyring.with_digests(request.row(payload))
        if not self._registry.dispatch_hooks:
            return job
        with self.hooked(request.labelled()) as metadata:
            return _with_metadata(job, metadata)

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
        self._transactions.is_in_use = True
        return None if self.recorder else self._transactions.connection(given)

    def _store(self, job: NewJob, connection: Any) -> int:
        if self.recorder:
            return self.recorder.record_job(job)
        atomic = connection is not None and insertion.needs_transaction(job)
        return self.write(connection, lambda db: insertion.insert(db, job, self.keyring), atomic=atomic)

    def _store_all(
        self, request: DispatchRequest, payloads: Iterable[Mapping[str, object]], connection: Any
    ) -> int:
        """All payloads are checked before the first is written."""
        with closing(Spool()) as jobs:
            jobs.add_many(request, payloads, "nothing was dispatched")
            if self.recorder:
                for job in jobs:
                    self.recorder.record_job(job)
            elif jobs.count and request.unique:
                self.write(
                    connection, lambda db: insertion.insert_many_unique(db, jobs, self.keyring), atomic=True
                )
            elif jobs.count:
                self.write(connection, lambda db: insertion.insert_many(db, jobs), atomic=True)
            return jobs.count


def _with_metadata(job: NewJob, metadata: Metadata) -> NewJob:
    return replace(job, metadata=encode_metadata(metadata))
