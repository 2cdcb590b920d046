"""The Queuety facade. It only wires the packages below it together.

What defining and dispatching jobs does not need is imported on first use.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from queuety.db.database import Database
from queuety.db.session import Tables
from queuety.db.transactions import Transactions
from queuety.errors import UsageError
from queuety.features.batches.builder import Batch
from queuety.features.durable.calls import Call
from queuety.features.encryption.keyring import Keyring
from queuety.features.schedules import Overlap, Schedule
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.webhooks.delivery import delivery
from queuety.features.workflows.builder import Workflow
from queuety.features.workflows.plan import State
from queuety.features.workflows.step import JobAsStep, Step, StepDefinition, timer
from queuety.jobs.current import Handles
from queuety.jobs.definition import Definition
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.function import Job
from queuety.jobs.options import DispatchOptions, JobOptions, Middleware
from queuety.jobs.payloads.instances import Instance
from queuety.jobs.registry import DispatchHook, Hook, Registry
from queuety.jobs.request import DispatchRequest
from queuety.lazy import FIRST_USE, cached_property
from queuety.models import Catalog, NewJob, Priority, Seconds
from queuety.settings import Settings

if TYPE_CHECKING:
    from queuety.admin.groups import GroupLimits
    from queuety.admin.jobs import Jobs
    from queuety.admin.queues import Queues
    from queuety.features.batches.control import Batches
    from queuety.features.schedules.control import Schedules
    from queuety.features.workflows.control import Workflows
    from queuety.jobs.changes import Changer
    from queuety.pool.context import PoolContext, PoolOptions
    from queuety.pool.supervisor.inline import Worker

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
H = TypeVar("H", bound=Hook)
D = TypeVar("D", bound=DispatchHook)

_Given = Mapping[str, object]  # a payload as its caller wrote it


C = TypeVar("C", bound=Handles)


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
    """An app: it registers jobs, dispatches them and inspects the queue. It connects on first use.

    Args:
        middleware: Middleware that wraps every job. The first is the outermost.
        connection: A function that returns your own database connection. Every call that dispatches or
            changes something then joins the transaction on that connection.
        transaction: A function that returns a context manager, such as SQLAlchemy's `Session.begin`. That
            must give a connection or session, and commit it at its end. Atomic jobs and steps run in it.
        **settings: Settings in lower case, such as `database_url=`. They override the `QUEUETY_*` variables.
    """

    def __init__(
        self,
        *,
        middleware: Iterable[Middleware] = (),
        connection: Callable[[], Any] | None = None,
        transaction: Callable[[], Any] | None = None,
        **settings: object,
    ) -> None:
        self._settings = Settings.load(os.environ, settings)
        tables = Tables.with_prefix(self._settings.table_prefix)
        self._transactions = transactions = Transactions(
            lambda: self._database, tables, connection, transaction
        )
        keyring = Keyring(self._settings.encryption_keys)
        self._registry = Registry(middleware, (timer(), delivery()), transactions, keyring)
        self._dispatcher = Dispatcher(self._registry, transactions)
        self._registry.call_of = partial(Call, request=self._request, dispatcher=self._dispatcher)

    @cached_property
    def jobs(self) -> "Jobs":
        """Gets, lists, waits for, cancels and retries jobs."""
        with FIRST_USE:
            from queuety.admin.jobs import Jobs

        return Jobs(
            self._transactions, self._registry, self._changer, self._catalog, self._dispatcher.results
        )

    @cached_property
    def queues(self) -> "Queues":
        """Lists, pauses and resumes queues."""
        with FIRST_USE:
            from queuety.admin.queues import Queues

        return Queues(self._transactions, self._registry, self._catalog, self._settings.stale_timeout)

    @cached_property
    def batches(self) -> "Batches":
        """Gets, extends, cancels and retries batches."""
        with FIRST_USE:
            from queuety.features.batches.control import Batches

        return Batches(self._transactions, self._request, self._dispatcher, self._changer, self._catch_up)

    @cached_property
    def workflows(self) -> "Workflows":
        """Gets, signals, cancels and retries workflow runs."""
        with FIRST_USE:
            from queuety.features.workflows.control import Workflows

        return Workflows(self._transactions, self._registry.keyring, self._catch_up)

    @cached_property
    def schedules(self) -> "Schedules":
        """Sets, lists, pauses and deletes schedules at run time."""
        with FIRST_USE:
            from queuety.features.schedules.control import Schedules
        return Schedules(self._transactions, self._registry, self._request)

    @cached_property
    def limits(self) -> "GroupLimits":
        """Lists concurrency groups, and overrides their limits at run time."""
        with FIRST_USE:
            from queuety.admin.groups import GroupLimits
        return GroupLimits(self._transactions, self._catalog)

    @overload
    def job(self, target: type[C], /, **options: Unpack[JobOptions]) -> type[C]: ...  # type: ignore[overload-overlap]
    @overload
    def job(self, target: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _Decorator: ...
    def job(self, target: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
        """Register a function, or a class with a `handle` method, as a job. Either may be async.

        Write `@app.job`, or `@app.job(...)` with `JobOptions`. A function becomes a `Job`. A class is
        returned unchanged: pass an instance of it to `app.dispatch`.
        """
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
        """Register a function, or a class with `handle(state)`, as a workflow step.

        The step gets the run's state, and returns a dict to merge into it, or None. It takes the options
        of `job`, except `store_result`, `expires`, `unique`, `debounce` and `order_key`.
        """
        if target is None:
            return lambda target: self.step(target, **options)
        definition = StepDefinition(target, options)
        self._registry.add(definition)
        return target if definition.is_class else Step(target, definition.name)

    def workflow(self, name: str, *, max_cost_units: int | None = None) -> Workflow:
        """Return an empty `Workflow` to add steps to.

        A run fails if its next stage would take the sum of its steps' `cost_units` past `max_cost_units`.
        """
        return Workflow(name, max_cost_units, self._registry, self._dispatcher)

    def batch(self, name: str, *, on_success: object = None, on_finish: object = None) -> Batch:
        """Return an empty `Batch` to add jobs to.

        Args:
            name: A label of up to 191 characters. Several batches may share it.
            on_success: A job that takes `batch_id`. It is dispatched once, when all members have completed.
            on_finish: A job that takes `batch_id`. It is dispatched once, when no member is left to run.
        """
        return Batch(name, on_success, on_finish, self._request, self._dispatcher)

    def dispatch(
        self, job: object, payload: Mapping[str, object] | None = None, **options: Unpack[DispatchOptions]
    ) -> int:
        """Store a job for a worker to run, and return its id.

        Args:
            job: A job, its class or its name; or an instance of a job class, which is its own payload.
                A name may also be that of another program's job.
            payload: The job's arguments by name.
            **options: See `DispatchOptions`.

        Raises:
            PayloadError: The payload is not JSON, is too large, or does not fit the job's arguments.
            DatabaseError: The database could not store the job.
        """
        return self._dispatcher.one(*self._request(job, payload, options))

    async def adispatch(
        self, job: object, payload: Mapping[str, object] | None = None, **options: Unpack[DispatchOptions]
    ) -> int:
        """The async form of `dispatch`. It also takes an async connection or session."""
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
        """Dispatch a job at regular times. The workers do this, so there is no scheduler to run.

        Call it where you define your jobs. At run time it raises `UsageError`: use `schedules.set` there.

        Args:
            job: The job, as for `dispatch`.
            payload: Its arguments by name.
            cron: A cron expression, such as `"0 3 * * *"`. Give either this or `every`.
            every: The interval, in seconds or as a `timedelta`.
            timezone: The time zone of `cron`.
            name: The schedule's name. The default is the job's name.
            overlap: With `"skip"`, a due time is skipped while the previous job waits or runs.
            queue: Overrides the job's queue.
            priority: Overrides the job's priority.
        """

        self._registry.require_not_in_use()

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
        """Store one job for each payload, and return the number of payloads.

        Either all jobs are stored or none is. Every payload is checked before the first is written. One call
        takes up to 2,000,000 jobs and 1 GiB.
        """
        request, _ = self._request(job, {}, options)
        return self._dispatcher.many(request, payloads)

    async def adispatch_many(
        self,
        job: str | Job[..., Any] | type,
        payloads: Iterable[Mapping[str, object]],
        **options: Unpack[DispatchOptions],
    ) -> int:
        """The async form of `dispatch_many`. It reads the payloads on another thread."""
        request, _ = self._request(job, {}, options)
        return await self._dispatcher.amany(request, payloads)

    def on_dispatch(self, hook: D) -> D:
        """Register a function that gets the metadata dict of each dispatch, and may add to it.

        If the function returns a context manager, that stays open until the job is stored.
        """
        if inspect.iscoroutinefunction(hook) or inspect.isgeneratorfunction(hook):
            raise UsageError("a hook of on_dispatch must be a plain function, or under @contextmanager")
        self._registry.dispatch_hooks.append(hook)
        return hook

    def on_worker_start(self, hook: H) -> H:
        """Register a function to run in each worker process before its first job. It may be async.

        Open connections and start threads here, since workers are forked after the app is imported.
        """
        self._registry.start_hooks.append(hook)
        return hook

    def on_worker_stop(self, hook: H) -> H:
        """Register a function to run when a worker process ends, unless it is killed. It may be async.

        These hooks run in the reverse order of their registration.
        """
        self._registry.stop_hooks.append(hook)
        return hook

    def worker(self, *, concurrency: int | None = None) -> "Worker":
        """Return a `Worker` that runs jobs in this process, for tests and scripts.

        In production use `queuety work`, which replaces crashed workers and kills jobs that hang.
        """
        with FIRST_USE:
            from queuety.pool.supervisor.inline import Worker

        return Worker(
            self._context, self._settings.worker_concurrency if concurrency is None else concurrency
        )

    @cached_property
    def _changer(self) -> "Changer":
        with FIRST_USE:
            from queuety.jobs.changes import Changer

        return Changer(lambda: self._database, self._registry)

    def _catch_up(self) -> None:
        with FIRST_USE:
            from queuety.jobs import relay

        relay.catch_up(self._transactions.database)

    def _context(self, options: "PoolOptions") -> "PoolContext":
        with FIRST_USE:
            from queuety.pool.context import PoolContext
        self._transactions.is_in_use = True
        return PoolContext(options, self._registry, self._settings, self._database)

    def _catalog(self) -> Catalog | None:
        """What this app can run, if it has jobs."""
        with FIRST_USE:
            from queuety.pool import catalog

        return catalog.of(self._registry, self._settings, ()) if self._registry.own else None

    def _request(
        self, job: object, payload: _Given | None, options: DispatchOptions
    ) -> tuple[DispatchRequest, _Given]:
        name, arguments = self._identify(job, payload)
        if isinstance(job, Job):  # it may carry options of its own
            return (job.options(**options) if options else job)._request, arguments
        return self._dispatcher.request(name, options), arguments

    def _identify(self, job: object, payload: _Given | None) -> tuple[str, _Given]:
        """The name and arguments of a job that is given by name, by function or class, or as an instance."""
        arguments = {} if payload is None else payload
        if isinstance(job, str):
            known = self._registry.find(job)
            return known.name if known else job, arguments
        if isinstance(job, Job | Step):
            return job.name, arguments
        if name := self._registry.adapter.name_of(job):
            return name, arguments
        if isinstance(job, type):
            return self._registry.of_class(job).name, arguments
        definition = self._registry.of_class(type(job))
        if payload is not None:
            raise UsageError(f"an instance of {definition.name} is its own payload; pass no other")
        return definition.name, Instance(definition.parameters, job)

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
