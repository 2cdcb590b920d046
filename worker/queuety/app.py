"""The Queuety facade. It only wires the layers together."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from queuety.errors import UsageError
from queuety.jobs.definition import Definition, JobOptions, Middleware
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.function import Job
from queuety.jobs.order import DispatchOptions, Order
from queuety.jobs.registry import Hook, Registry
from queuety.settings import Settings
from queuety.storage.database import Database
from queuety.storage.session import Tables

if TYPE_CHECKING:
    from queuety.runner.inline import Worker
    from queuety.runner.shift import Orders, Shift

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H", bound=Hook)


class _Handles(Protocol):
    def handle(self) -> object: ...


C = TypeVar("C", bound=_Handles)


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[C], /) -> type[C]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[P, R], /) -> Job[P, R]: ...


class Queuety:
    """An app: its jobs, and the way to dispatch them and work on them.

    Settings come from QUEUETY_* variables, and keywords such as `database_url=` override them.
    `middleware` wraps every job. `connection` supplies the caller's connection to every dispatch.
    """

    def __init__(
        self,
        *,
        middleware: Iterable[Middleware] = (),
        connection: Callable[[], Any] | None = None,
        **settings: object,
    ) -> None:
        if connection is not None and not callable(connection):
            raise UsageError("connection= must be a function that returns the connection; use a lambda")
        self._settings = Settings.load(os.environ, settings)
        self._registry = Registry(middleware)
        tables = Tables.with_prefix(self._settings.table_prefix)
        self._dispatcher = Dispatcher(self._registry, lambda: self._database, tables, connection)

    @overload
    def job(self, target: type[C], /, **options: Unpack[JobOptions]) -> type[C]: ...  # type: ignore[overload-overlap]
    @overload
    def job(self, target: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _Decorator: ...
    def job(self, target: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
        """Register a function, or a class with a `handle` method, as a job."""
        if target is None:
            return lambda target: self.job(target, **options)
        definition = Definition(target, options)
        self._registry.add(definition)
        return target if definition.is_class else Job(target, definition, self._dispatcher, {})

    def dispatch(
        self, job: object, payload: Mapping[str, object] | None = None, **options: Unpack[DispatchOptions]
    ) -> int:
        """Store a job, given as an instance of a job class or by name, and return its id."""
        if isinstance(job, str | Job | type):
            return self._dispatcher.one(self._order(job, options), {} if payload is None else payload)
        definition = self._registry.of_class(type(job))
        if payload is not None:
            raise UsageError(f"an instance of {definition.name} is its own payload; pass no other")
        order = Order(definition.name, definition, options)
        return self._dispatcher.one(order, definition.parameters.of_instance(job))

    def dispatch_many(
        self,
        job: str | Job[..., Any] | type,
        payloads: Iterable[Mapping[str, object]],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """Store a job for each payload, all or none, and return how many payloads there were."""
        return self._dispatcher.many(self._order(job, options), payloads)

    def on_worker_start(self, hook: H) -> H:
        """Run this in each worker process before its first job."""
        self._registry.start_hooks.append(hook)
        return hook

    def on_worker_stop(self, hook: H) -> H:
        """Run this in each worker process that ends in good order."""
        self._registry.stop_hooks.append(hook)
        return hook

    def worker(self) -> "Worker":
        """A worker in this very process. In production prefer `queuety work`, which supervises."""
        from queuety.runner.inline import Worker  # a process that only dispatches never loads it

        return Worker(self._shift)

    def _shift(self, orders: "Orders") -> "Shift":
        from queuety.runner.shift import Shift

        return Shift(orders, self._registry, self._settings, self._database)

    def _order(self, job: str | Job[..., Any] | type, options: DispatchOptions) -> Order:
        if isinstance(job, Job):
            return job.options(**options)._order
        return self._dispatcher.order(
            self._registry.of_class(job).name if isinstance(job, type) else job, options
        )

    @cached_property
    def _database(self) -> Database:
        return Database.from_settings(self._settings)
