"""The attempt that is running, as the job, its middleware and its log lines see it."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.steps.checkpoints import Checkpoints, Store
from queuety.jobs import payloads, progress
from queuety.jobs.payloads import Payload
from queuety.jobs.time_limits import TimeLimits
from queuety.limits.rules import Permit, Rule
from queuety.models import CHECKPOINT, Claim

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class CurrentJob:
    """The running job, as `current_job()` returns it.

    Attributes:
        id: The job's id. It is the same in every attempt, so it suits an idempotency key.
        handler: The job's name.
        queue: The job's queue.
        attempt: The number of this attempt, from 1.
        payload: The job's arguments as plain JSON.
        metadata: The metadata that it was dispatched with.
        batch_id: The batch that it is a member of, or None.
    """

    id: int
    handler: str
    queue: str
    attempt: int
    payload: Payload
    _stopping: Callable[[], bool] = field(repr=False)
    metadata: Payload = field(default_factory=dict)
    _attempt: "Attempt | None" = field(default=None, repr=False, compare=False)
    batch_id: int | None = None
    _checkpoints: Checkpoints | None = field(default=None, repr=False, compare=False)

    @property
    def stopping(self) -> bool:
        """True once the worker is shutting down or the job is cancelled."""
        return self._stopping()

    def report(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report the job's progress. It does no I/O, so you can call it in a tight loop.

        `done` and `total` are numbers of 0 or more, and `message` has at most 1,000 characters.
        """
        report = progress.checked(done, total, message)
        if now := self._attempt:
            is_first, now.report = now.report is None, report
            if is_first and now.on_first_report:
                now.on_first_report(now)

    @property
    def saved(self) -> Any:
        """The value of the job's last checkpoint, as plain JSON. None before the first."""
        return self._kept.value(CHECKPOINT)

    def checkpoint(self, value: object) -> None:
        """Save a JSON value of up to 1 MiB, which a later attempt finds in `saved`.

        If the worker is shutting down or its pod is retiring, the attempt ends here, and another worker
        resumes the job. That uses up no attempt.
        """
        self._kept.checkpoint(value)

    async def acheckpoint(self, value: object) -> None:
        """The async form of `checkpoint`."""
        await self._kept.acheckpoint(value)

    def once(self, name: str, function: Callable[[], object]) -> Any:
        """Call `function` and save its value under `name`, or return the value that is already saved.

        The value comes back as plain JSON. If the process dies after the call and before the value is saved,
        the next attempt calls the function again.
        """
        return self._kept.once(name, function)

    async def aonce(self, name: str, function: Callable[[], Awaitable[object] | object]) -> Any:
        """The async form of `once`. The function may be async too."""
        return await self._kept.aonce(name, function)

    @property
    def _kept(self) -> Checkpoints:
        if self._checkpoints is None or (self._attempt and self._attempt.in_failed_hook):
            raise UsageError(
                "only a running job has checkpoints, and failed() has none; catch the error in the job"
            )
        return self._checkpoints


class Environment:
    """What a framework does around each job, as it does around each request. This one does nothing.

    Unlike a middleware, an environment costs an async job no thread.
    """

    def on_thread(self) -> AbstractContextManager[None]:
        """Lasts while a thread runs a job with its middleware, or waits for the loop to run it."""
        return nullcontext()

    def on_loop(self, job: Awaitable[object]) -> Awaitable[object]:
        """What the loop awaits in the place of an async job."""
        return job


class Backend(Protocol):
    """What a running job may ask of its worker."""

    def transact(self, work: Callable[[Session], T]) -> T: ...

    def acquire(self, attempt: "Attempt", rule: Rule) -> float | None:
        """Add the permit to the attempt's, or return the seconds until it is worth asking again."""


@dataclass(slots=True, eq=False)
class Attempt:
    claim: Claim
    name: str  # the job's own, where the row may have an alias
    backend: Backend | None  # None in a test that runs one job
    time_limits: TimeLimits
    finish: Callable[[object], object]  # awaits a value, if it is awaitable
    stopping: Callable[[], bool]
    payload: Payload = field(default_factory=dict)
    permits: dict[Rule, Permit] = field(default_factory=dict)
    began: float | None = None  # when the job's own code was reached, on the monotonic clock
    returned: object = None
    blame: tuple[BaseException, str] | None = None  # an error, and where outside the job it arose
    report: progress.Report | None = None  # the latest
    on_first_report: Callable[["Attempt"], None] | None = None
    checkpoint_store: Store | None = None
    in_failed_hook: bool = False
    buried_id: int = 0  # whose failed() it calls; the claim may be that of an internal job
    worker: str = ""
    environment: Environment = field(default_factory=Environment)
    has_ended: bool = False
    current: CurrentJob | None = None

    def complete(self, value: object) -> object:
        """What the app's code has returned, or its result if that is an awaitable."""
        if value is None or not inspect.isawaitable(value):
            return value
        return self.finish(self.environment.on_loop(value))

    def transact(self, work: Callable[[Session], T]) -> T:
        """For middleware. The job's clock stands still meanwhile, so that an outage costs it nothing."""
        with self.time_limits.paused():
            return self._backend().transact(work)

    def acquire(self, rule: Rule) -> float | None:
        """None once the job has a permit, which mostly came with its claim. Otherwise the seconds to wait."""
        while not (permit := self.permits.get(rule)) or permit.has_run_out:
            with self.time_limits.paused():
                if (wait := self._backend().acquire(self, rule)) is not None:
                    return wait
        return None

    def _backend(self) -> Backend:
        if self.backend is None:
            raise UsageError("this middleware needs a database; test it in queuety.testing.sandbox")
        return self.backend


_running: ContextVar[Attempt | None] = ContextVar("queuety_attempt", default=None)


def enter(attempt: Attempt) -> None:
    """Each attempt has a copy of the context variables, so there is nothing to undo."""
    _running.set(attempt)


def attempt_if_any() -> Attempt | None:
    return _running.get()


def attempt() -> Attempt:
    if found := _running.get():
        return found
    raise UsageError("no job is running in this thread; call this from a job or its middleware")


def current_job() -> CurrentJob:
    """Return the running job. Outside a job and its middleware, this raises `UsageError`."""
    now = attempt()
    if now.current is None:
        claim, metadata = now.claim, payloads.decode(now.claim.metadata or "{}")
        store = now.checkpoint_store
        checkpoints = Checkpoints(claim, store, now.time_limits) if store else None
        now.current = CurrentJob(
            *(claim.id, claim.handler, claim.queue, claim.attempt, now.payload, now.stopping, metadata, now),
            *(claim.batch_id, checkpoints),
        )
    return now.current
