"""The running job, as its own code sees it."""

import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, overload

from queuety.errors import UsageError
from queuety.features.steps.checkpoints import Checkpoints, Undo, running_step
from queuety.jobs import payloads, progress
from queuety.jobs.context import Attempt, attempt
from queuety.jobs.payloads import Payload
from queuety.models import Seconds

if TYPE_CHECKING:
    from queuety.features.durable.waits import Step, Waits
    from queuety.jobs.function import Job

P = ParamSpec("P")
T = TypeVar("T")
Payloads = Iterable[Mapping[str, object]]

# The namespace of idempotency keys. Never change it.
_KEYS = uuid.UUID("6f1c2a0e-5d7b-4c39-9a58-3e0b7d41c6f2")


class Handles(Protocol):
    """An instance of a job's class."""

    def handle(self) -> object: ...


@dataclass(frozen=True, slots=True)
class CurrentJob:
    """The running job, as `current_job()` returns it.

    Attributes:
        id: The job's id. It is the same in every attempt.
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
    _attempt: Attempt | None = field(default=None, repr=False, compare=False)
    batch_id: int | None = None

    @property
    def idempotency_key(self) -> str:
        """A UUID to send to an outside service. It is the same in every attempt, and no other job has it.

        A step that is done again after its undoing has a new one, or the service would not act on it.
        """
        now = self._running
        job_id, nonce = (
            (now.buried_id, now.buried_nonce) if now.in_failed_hook else (now.claim.id, now.claim.nonce)
        )
        undoings = now.waits.undoings(running_step.get()) if now.waits else 0
        return str(uuid.uuid5(_KEYS, f"{job_id} {nonce}{f' {undoings}' if undoings else ''}"))

    @property
    def connection(self) -> Any:
        """In an atomic job or step: the connection or session that the app's `transaction` has given."""
        if (connection := self._running.transactions.atomic_connection) is None:
            raise UsageError("only an atomic job or step has a connection; write @app.job(atomic=True)")
        return connection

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
        """The value of the job's last checkpoint. None before the first."""
        return self._kept.saved()

    def checkpoint(self, value: object, *, connection: Any = None) -> None:
        """Save a value of up to 1 MiB, which a later attempt finds in `saved`.

        It joins the transaction on `connection`, or else the one that the app has open.

        If the worker is shutting down or its pod is retiring, the attempt ends here, and another worker
        resumes the job. That uses up no attempt.
        """
        self._kept.checkpoint(value, connection)

    async def acheckpoint(self, value: object, *, connection: Any = None) -> None:
        """The async form of `checkpoint`."""
        await self._kept.acheckpoint(value, connection)

    def once(
        self,
        name: str,
        function: Callable[[], object],
        *,
        atomic: bool = False,
        connection: Any = None,
        undo: object = None,
    ) -> Any:
        """Call `function` and save its value under `name`, or return the value that is already saved.

        Saving it joins the transaction on `connection`, or else the one that the app has open. With `atomic`,
        the step has a transaction of its own. Either way its writes in that transaction take effect exactly
        once. Anything else that it does is repeated if the process dies before the value is saved.

        `undo` is a job that takes `value`. It is dispatched with the step's value if this job is buried or
        cancelled.
        """
        return self._kept.once(name, function, connection, self._undo(undo), is_atomic=atomic)

    async def aonce(
        self,
        name: str,
        function: Callable[[], Awaitable[object] | object],
        *,
        atomic: bool = False,
        connection: Any = None,
        undo: object = None,
    ) -> Any:
        """The async form of `once`. The function may be async too."""
        if self._kept.running:  # the two may race, and a later run must then have the same winner
            self._running.keep_waits(self._kept)
        return await self._kept.aonce(name, function, connection, self._undo(undo), is_atomic=atomic)

    def sleep(self, name: str, length: Seconds | datetime) -> None:
        """Wait for so long, or until that time. Meanwhile the job holds no slot.

        As after each wait, the job then runs again from its top, and its finished steps return at once.
        """
        self._waits.take(self._waits.sleep(name, length))

    async def asleep(self, name: str, length: Seconds | datetime) -> None:
        """The async form of `sleep`."""
        await self._waits.atake(self._waits.sleep(name, length))

    def wait_for(self, name: str, timeout: Seconds | datetime | None = None) -> Any:
        """Wait for the signal with this name, which may have come already, and return its data.

        Raises:
            TimeoutError: It has not come within `timeout`, or by that time.
        """
        return self._waits.take(self._waits.wait_for(name, timeout))

    async def await_for(self, name: str, timeout: Seconds | datetime | None = None) -> Any:
        """The async form of `wait_for`."""
        return await self._waits.atake(self._waits.wait_for(name, timeout))

    @overload
    def call(
        self, name: str, job: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def call(self, name: str, job: "Job[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def call(self, name: str, job: str | type | Handles, /, **kwargs: object) -> Any: ...
    def call(self, name: str, job: object, /, *args: object, **kwargs: object) -> Any:
        """Dispatch a child job with these arguments, wait for it, and return its result.

        The child may also be given by its name or class, or as an instance of its class.

        Raises:
            JobFailed: The child was buried.
            JobCancelled: The child was cancelled or deleted, or has expired.
        """
        return self._waits.take(self._call(name, job, args, kwargs))

    @overload
    def call_many(
        self,
        name: str,
        job: "Job[..., Coroutine[Any, Any, T]]",
        payloads: Payloads,
        *,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    def call_many(
        self, name: str, job: "Job[..., T]", payloads: Payloads, *, return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    def call_many(
        self,
        name: str,
        job: "Job[..., Coroutine[Any, Any, T]]",
        payloads: Payloads,
        *,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    @overload
    def call_many(
        self, name: str, job: "Job[..., T]", payloads: Payloads, *, return_exceptions: bool
    ) -> list[T | Exception]: ...
    @overload
    def call_many(
        self, name: str, job: str | type, payloads: Payloads, *, return_exceptions: bool = False
    ) -> list[Any]: ...
    def call_many(
        self, name: str, job: object, payloads: Payloads, *, return_exceptions: bool = False
    ) -> Any:
        """Dispatch a child for each payload, wait until all have ended, and return their results in order.

        It raises the error of the first that has failed, as `call` does. With `return_exceptions`, each error
        takes the place of that child's result.
        """
        return self._waits.take(self._call_many(name, job, payloads, return_exceptions))

    @overload
    async def acall(
        self, name: str, job: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def acall(self, name: str, job: "Job[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def acall(self, name: str, job: str | type | Handles, /, **kwargs: object) -> Any: ...
    async def acall(self, name: str, job: object, /, *args: object, **kwargs: object) -> Any:
        """The async form of `call`."""
        return await self._waits.atake(self._call(name, job, args, kwargs))

    @overload
    async def acall_many(
        self,
        name: str,
        job: "Job[..., Coroutine[Any, Any, T]]",
        payloads: Payloads,
        *,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def acall_many(
        self, name: str, job: "Job[..., T]", payloads: Payloads, *, return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    async def acall_many(
        self,
        name: str,
        job: "Job[..., Coroutine[Any, Any, T]]",
        payloads: Payloads,
        *,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    @overload
    async def acall_many(
        self, name: str, job: "Job[..., T]", payloads: Payloads, *, return_exceptions: bool
    ) -> list[T | Exception]: ...
    @overload
    async def acall_many(
        self, name: str, job: str | type, payloads: Payloads, *, return_exceptions: bool = False
    ) -> list[Any]: ...
    async def acall_many(
        self, name: str, job: object, payloads: Payloads, *, return_exceptions: bool = False
    ) -> Any:
        """The async form of `call_many`."""
        return await self._waits.atake(self._call_many(name, job, payloads, return_exceptions))

    def _call(self, name: str, job: object, args: tuple[object, ...], kwargs: Mapping[str, object]) -> "Step":
        call = self._running.call_of(job)
        return self._waits.call(name, call, call.one(args, kwargs))

    def _call_many(self, name: str, job: object, payloads: Payloads, returns_errors: bool) -> "Step":
        return self._waits.call_many(
            name, self._running.call_of(job), payloads, returns_errors=returns_errors
        )

    def _undo(self, job: object) -> Undo | None:
        if job is None:
            return None
        self._running.keep_waits(self._kept)  # which keeps other tasks from cutting the step off
        return self._running.call_of(job).as_undo(self.metadata)

    @property
    def _waits(self) -> "Waits":
        return self._running.keep_waits(self._kept)

    @property
    def _running(self) -> Attempt:
        if self._attempt is None:
            raise UsageError("only a running job has this; get it from current_job()")
        return self._attempt

    @property
    def _kept(self) -> Checkpoints:
        if not (now := self._attempt) or now.steps is None or now.in_failed_hook:
            raise UsageError(
                "only a running job has checkpoints, and failed() has none;"
                " catch the error in the job, or use undo="
            )
        return now.steps


def current_job() -> CurrentJob:
    """Return the running job. Outside a job and its middleware, this raises `UsageError`."""
    now = attempt()
    if now.current is None:
        claim, metadata = now.claim, payloads.decode(now.claim.metadata or "{}")
        now.steps = now.steps or (now.keep_steps({}) if now.checkpoint_store else None)
        now.current = CurrentJob(
            *(claim.id, claim.handler, claim.queue, claim.attempt, now.payload, now.stopping, metadata, now),
            claim.batch_id,
        )
    return now.current
