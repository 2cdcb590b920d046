"""The Queuety facade. It only wires the layers together."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from queuety import webhooks
from queuety.admin.batches import Batches
from queuety.admin.jobs import Jobs
from queuety.admin.queues import Queues
from queuety.batches.builder import Batch
from queuety.errors import UsageError
from queuety.jobs.definition import Definition, JobOptions, Middleware, Seconds
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.function import Job
from queuety.jobs.registry import DispatchHook, Hook, Registry
from queuety.jobs.request import DispatchOptions, DispatchRequest
from queuety.jobs.schedule import Overlap, Schedule
from queuety.models import Catalog, NewJob, Priority
from queuety.policy.recurrence import Recurrence
from queuety.settings import Settings
from queuety.storage.database import Database
from queuety.storage.session import Tables
from queuety.workflows.builder import Workflow
from queuety.workflows.control import Workflows
from queuety.workflows.plan import State
from queuety.workflows.step import JobAsStep, Step, StepDefinition, timer

if TYPE_CHECKING:
    from queuety.supervisor.inline import Worker
    from queuety.worker.context import WorkerContext, WorkerOptions

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
H = TypeVar("H", bound=Hook)
D = TypeVar("D", bound=DispatchHook)

_Given = Mapping[str, object]  # a payload as its caller wrote it


class _Handles(Protocol):
    def handle(self) -> object: ...


C = TypeVar("C", bound=_Handles)


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[C], /) -> type[C]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[P, R], /) -> Job[P, R]: ...


class _StepDecorator(Protocol):
    @overload
    def __call__(self, target: type[T], /) -> type[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[[State], R], /) -> Step[R]: ...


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
        self._registry = Registry(middleware, (timer(), webhooks.delivery()))
        tables = Tables.with_prefix(self._settings.table_prefix)
        self._dispatcher = Dispatcher(self._registry, lambda: self._database, tables, connection)
        self.workflows = Workflows(lambda: self._database)
        self.jobs = Jobs(lambda: self._database, self._registry, self._catalog, self._dispatcher.results)
        self.batches = Batches(lambda: self._database, self._request, self._dispatcher)
        self.queues = Queues(
            lambda: self._database, self._registry, self._catalog, self._settings.stale_timeout
        )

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
        definition.as_step = JobAsStep(definition)
        self._registry.add(definition)
        return target if definition.is_class else Job(target, definition, self._dispatcher, {})

    @overload
    def step(self, target: type[T], /, **options: Unpack[JobOptions]) -> type[T]: ...  # type: ignore[overload-overlap]
    @overload
    def step(self, target: Callable[[State], R], /, **options: Unpack[JobOptions]) -> Step[R]: ...
    @overload
    def step(self, /, **options: Unpack[JobOptions]) -> _StepDecorator: ...
    def step(self, target: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
        """Register a function of a run's state, or a class with `handle(state)`, as a workflow step."""
        if target is None:
            return lambda target: self.step(target, **options)
        definition = StepDefinition(target, options)
        self._registry.add(definition)
        return target if definition.is_class else Step(target, definition.name)

    def workflow(self, name: str, *, max_cost_units: int | None = None) -> Workflow:
        """Begin a plan of steps. A run fails rather than let their `cost_units` pass `max_cost_units`."""
        return Workflow(name, max_cost_units, self._registry, self._dispatcher)

    def batch(self, name: str, *, on_success: object = None, on_finish: object = None) -> Batch:
        """Begin a batch of jobs. The callbacks are jobs that take `batch_id`, given as for `dispatch`."""
        return Batch(name, on_success, on_finish, self._request, self._dispatcher)

    def dispatch(
        self, job: object, payload: Mapping[str, object] | None = None, **options: Unpack[DispatchOptions]
    ) -> int:
        """Store a job, given as an instance of a job class or by name, and return its id."""
        return self._dispatcher.one(*self._request(job, payload, options))

    async def adispatch(
        self, job: object, payload: Mapping[str, object] | None = None, **options: Unpack[DispatchOptions]
    ) -> int:
        """`dispatch`, for async code and async connections."""
        return await self._dispatcher.aone(*self._request(job, payload, options))

    def schedule(
        self,
        job: object,
        payload: Mapping[str, object] | None = None,
        *,
        cron: str | None = None,
        every: Seconds | None = None,
        timezone: str | ZoneInfo = "UTC",
        name: str | None = None,
        overlap: Overlap = "allow",
        queue: str | None = None,
        priority: Priority | int | str | None = None,
    ) -> None:
        """Dispatch a job, given as for `dispatch`, at the times of `cron` or `every` so often."""

        def make_job() -> NewJob:
            request, arguments = self._request(job, payload, {"queue": queue, "priority": priority})
            return request.recurring_row(arguments)

        self._registry.add_schedule(Schedule(name, make_job, Recurrence.of(cron, every, timezone), overlap))

    def dispatch_many(
        self,
        job: str | Job[..., Any] | type,
        payloads: Iterable[Mapping[str, object]],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """Store a job for each payload, all or none, and return how many payloads there were."""
        request, _ = self._request(job, {}, options)
        return self._dispatcher.many(request, payloads)

    async def adispatch_many(
        self,
        job: str | Job[..., Any] | type,
        payloads: Iterable[Mapping[str, object]],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """`dispatch_many`, for async code and async connections. The payloads are read on another thread."""
        request, _ = self._request(job, {}, options)
        return await self._dispatcher.amany(request, payloads)

    def on_dispatch(self, hook: D) -> D:
        """Call this with the metadata of each dispatch, to add to."""
        if inspect.iscoroutinefunction(hook) or inspect.isgeneratorfunction(hook):
            raise UsageError("a hook of on_dispatch must be a plain function, or under @contextmanager")
        self._registry.dispatch_hooks.append(hook)
        return hook

    def on_worker_start(self, hook: H) -> H:
        """Run this in each worker process before its first job."""
        self._registry.start_hooks.append(hook)
        return hook

    def on_worker_stop(self, hook: H) -> H:
        """Run this in each worker process that ends in good order."""
        self._registry.stop_hooks.append(hook)
        return hook

    def worker(self, *, concurrency: int | None = None) -> "Worker":
        """A worker in this very process. In production prefer `queuety work`, which supervises."""
        from queuety.supervisor.inline import Worker  # a process that only dispatches never loads it

        return Worker(
            self._context, self._settings.worker_concurrency if concurrency is None else concurrency
        )

    def _context(self, options: "WorkerOptions") -> "WorkerContext":
        from queuety.worker.context import WorkerContext

        return WorkerContext(options, self._registry, self._settings, self._database)

    def _catalog(self) -> Catalog | None:
        """What this app can run, if it has jobs."""
        from queuety.worker import catalog

        return catalog.of(self._registry, self._settings, ()) if self._registry.own else None

    def _request(
        self, job: object, payload: _Given | None, options: DispatchOptions
    ) -> tuple[DispatchRequest, _Given]:
        name, arguments = self._identify(job, payload)
        if isinstance(job, Job):  # it may carry options of its own
            return job.options(**options)._request, arguments
        return self._dispatcher.request(name, options), arguments

    def _identify(self, job: object, payload: _Given | None) -> tuple[str, _Given]:
        """The name and arguments of a job that is given by name, by function or class, or as an instance."""
        arguments = {} if payload is None else payload
        if isinstance(job, str):
            known = self._registry.find(job)
            return known.name if known else job, arguments
        if isinstance(job, Job | Step):
            return job.name, arguments
        if isinstance(job, type):
            return self._registry.of_class(job).name, arguments
        definition = self._registry.of_class(type(job))
        if payload is not None:
            raise UsageError(f"an instance of {definition.name} is its own payload; pass no other")
        return definition.name, definition.parameters.of_instance(job)

    @property
    def _database(self) -> Database:
        return self._find_database()

    @cached_property
    def _database_of_settings(self) -> Database:
        return Database.from_settings(self._settings)

    # A framework's app overrides the rest.

    _has_frameworks_database = False

    def _find_database(self) -> Database:
        return self._database_of_settings

    def _on_load(self) -> None:
        """The command line or the pytest plugin has loaded the app by its name."""

    def _queue_names(self) -> list[str]:
        return list(dict.fromkeys(job.queue for job in self._registry.own))
