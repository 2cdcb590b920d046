"""The attempt that is running, as the job, its middleware and its log lines see it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import UsageError
from queuety.features.encryption.keyring import CLEAR, Cipher
from queuety.features.steps.apart import RecordsApart
from queuety.features.steps.checkpoints import Checkpoints
from queuety.features.steps.records import Records, Store
from queuety.features.steps.sql import Value
from queuety.jobs import progress
from queuety.jobs.payloads import Payload
from queuety.jobs.payloads.quoting import are_values_secret
from queuety.jobs.time_limits import TimeLimits
from queuety.lazy import FIRST_USE
from queuety.limits.rules import Permit, Rule
from queuety.models import Claim, Effects, Result

if TYPE_CHECKING:
    from queuety.features.durable.calls import Call
    from queuety.features.durable.model import WaitStore
    from queuety.features.durable.tasks import Tasks
    from queuety.features.durable.waits import Waits
    from queuety.jobs.current import CurrentJob

T = TypeVar("T")


class Environment:
    """What a framework does around each job, as it does around each request. This one does nothing.

    Unlike a middleware, an environment costs an async job no thread.
    """

    connects_jobs = False  # whether each running job gets a connection of its own to the app's database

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


class Attempt(Struct, eq=False):
    claim: Claim
    name: str  # the job's own, where the row may have an alias
    backend: Backend | None  # None in a test that runs one job
    time_limits: TimeLimits
    finish: Callable[[object], object]  # awaits a value, if it is awaitable
    stopping: Callable[[], bool]
    transactions: Transactions
    call_of: "Callable[[object], Call]"
    wait_store: "WaitStore"
    tasks: "Tasks"
    payload: Payload = msgspec.field(default_factory=dict)
    permits: dict[Rule, Permit] = msgspec.field(default_factory=dict)
    began: float | None = None  # when the job's own code was reached, on the monotonic clock
    returned: object = None
    blame: tuple[BaseException, str] | None = None  # an error, and where outside the job it arose
    report: progress.Report | None = None  # the latest
    on_first_report: Callable[["Attempt"], None] | None = None
    checkpoint_store: Store | None = None
    in_failed_hook: bool = False
    buried_id: int = 0  # whose failed() it calls; the claim may be that of an internal job
    buried_nonce: int = 0
    worker: str = ""
    environment: Environment = msgspec.field(default_factory=Environment)
    has_ended: bool = False
    current: "CurrentJob | None" = None
    steps: Checkpoints | None = None
    waits: "Waits | None" = None
    committed: Result | None = None  # once an atomic job has left its transaction
    arguments: dict[str, Any] | None = None  # as its code gets them
    payload_text: str = "null"  # decrypted
    passed_on: Sequence[dict[str, Any]] = ()  # the arguments with which it calls another job's code
    cipher: Cipher = CLEAR
    effects: Effects | None = None  # once it has come to its end by itself
    conclusion: Result | None = None  # that end, if it is no success
    is_final: bool = False  # others have been told of that end, so no middleware can change it

    def keep_steps(self, values: Mapping[str, Value], unsure: Iterable[str] = ()) -> Checkpoints:
        """Begin with these, by name."""
        store, transactions = self.checkpoint_store, self.transactions
        assert store
        kind = Records if self.backend and transactions.joins else RecordsApart
        records = kind(self.claim, store, transactions, self.time_limits, values, self.cipher)
        for name in unsure:
            records.doubt(name)
        self.steps = Checkpoints(records, transactions, self.time_limits, store.wants_jobs_back)
        return self.steps

    def keep_waits(self, steps: Checkpoints) -> "Waits":
        if not self.waits:
            with FIRST_USE:
                from queuety.features.durable.waits import Waits

            with self.time_limits.lock:  # two of the job's threads may come here at once
                self.waits = self.waits or Waits(
                    self.claim, self.wait_store, steps, self.time_limits, self.tasks
                )
        return self.waits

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
    if attempt.cipher.is_encrypted:
        are_values_secret.set(True)


def attempt_if_any() -> Attempt | None:
    return _running.get()


def attempt() -> Attempt:
    if found := _running.get():
        return found
    raise UsageError("no job is running in this thread; call this from a job or its middleware")
