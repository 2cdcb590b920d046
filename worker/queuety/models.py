"""The values that pass between packages. Those made for every job are Structs, which are far cheaper."""

import traceback
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum
from functools import lru_cache
from typing import Literal, Self

import msgspec
from msgspec import Struct

Backoff = Literal["exponential", "linear", "fixed"] | tuple[float, ...]

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_CONCURRENCY = 1000
MAX_PREFETCH = 256
MAX_PREFETCHED_BYTES = 16 * 1024  # a job with a larger payload is claimed alone

CHECKPOINT = ""  # the name that a checkpoint is saved under, beside those of the steps done once
WHOLE_JOB = "\0"  # that of the step which is an atomic job's whole body; no user's name is unprintable

INTERNAL_PREFIX = "queuety:"
PHP_INTERNAL_PREFIX = "__queuety_"

# Sized so that four-byte characters still fit a TEXT column.
_MAX_MESSAGE = 4_000
_MAX_TRACE = 16_000
_MAX_KIND = 255
_OUR_CODE = __file__.removesuffix("models.py")  # its frames tell a job's author nothing
Seconds = float | timedelta
OUR_THREADS = "queuety-"  # how their names begin


class Priority(IntEnum):
    """Within a queue, jobs with a higher priority start first. The default is `LOW`."""

    BACKGROUND = -1
    LOW = 0
    NORMAL = 1
    HIGH = 2
    URGENT = 3


class JobStatus(StrEnum):
    PENDING = "pending"
    PROCESSING = "processing"
    COMPLETED = "completed"
    FAILED = "failed"  # written by PHP Queuety alone, and treated as buried
    BURIED = "buried"
    CANCELLED = "cancelled"  # the column has only PHP's five values: see jobs/sql/conditions.py


UNFINISHED = (JobStatus.PENDING, JobStatus.PROCESSING)
SHOWN_STATUSES = tuple(status.value for status in JobStatus if status is not JobStatus.FAILED)
WAITING = "waiting"  # pending, at a sleep, a signal or a child
STATUS_FILTERS = (JobStatus.PENDING.value, WAITING, *SHOWN_STATUSES[1:])


class Outcome(StrEnum):
    COMPLETED = "completed"
    SKIPPED = "skipped"
    FAILED = "failed"
    BURIED = "buried"
    DEFERRED = "deferred"
    CANCELLED = "cancelled"
    EXPIRED = "expired"

    @property
    def succeeded(self) -> bool:
        return self is Outcome.COMPLETED or self is Outcome.SKIPPED

    @property
    def cancels(self) -> bool:
        return self is Outcome.CANCELLED or self is Outcome.EXPIRED

    @property
    def ends_the_job(self) -> bool:
        return self is not Outcome.FAILED and self is not Outcome.DEFERRED


class Reason(StrEnum):
    """Why a job waits."""

    CONCURRENCY = "concurrency"
    BUDGET = "budget"
    RATE = "rate"
    THROTTLE = "throttle"
    LOCK = "lock"
    WORKER_MEMORY = "worker_memory"
    SYSTEM_MEMORY = "system_memory"
    CPU = "cpu"
    ISOLATION = "isolation"  # it was running when its worker crashed, and needs a worker with few other jobs
    TIME = "time"
    REQUESTED = "requested"
    PROTECTION = "protection"  # it may outlast a drain, and its pod can still be evicted
    CHECKPOINT = "checkpoint"  # it was handed back at one
    SLEEP = "sleep"
    SIGNAL = "signal"
    CHILD = "child"
    UNDO = "undo"  # it has been retried, and its steps are still being undone
    PAUSED = "paused"  # its handler is, or its group
    ENCRYPTION = "encryption"  # its worker lacks the key
    RECEIVER = "receiver"  # a webhook's receiver is failing or slow
    TRANSACTION = "transaction"  # one that is still open has the job's row, or an earlier attempt's writes
    STOPPING = "stopping"  # an earlier run of it, which was cancelled or buried, has not stopped yet
    NEWER_RELEASE = "newer_release"  # one that this release does not know


def fold(name: str) -> str:
    """The form in which names are compared: like the tables, Queuety ignores their case."""
    return name.lower()


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """In order, with the first spelling of each."""
    found: dict[str, str] = {}
    for name in names:
        found.setdefault(fold(name), name)
    return tuple(found.values())


@lru_cache(maxsize=4096)
def collate(name: str) -> str:
    """As `fold`, but without accents and trailing spaces too, as the tables compare groups and queues.

    Only the server knows every such rule. So what counts against a limit is never counted by this.
    """
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf")).rstrip()


class Limits(Struct, frozen=True):
    """What a job takes of the shared limits."""

    group: str | None = None
    limit: int | None = None
    cost: int = 1

    def completed_by(self, job: "Limits", *, checked: bool) -> "Limits":
        """A row's limits, with what its writer left out taken from the job's definition."""
        return Limits(
            self.group or job.group,
            self.limit or job.limit,
            self.cost if checked or self.cost != 1 else job.cost,
        )


class Pace(Struct, frozen=True):
    """At most `capacity` starts in `window` seconds; with no window, at most that many at once."""

    capacity: int
    window: float | None = None


class Budgets(Struct, frozen=True):
    """The cost that may run at once, by folded queue and group name."""

    queues: Mapping[str, int] = msgspec.field(default_factory=dict)
    groups: Mapping[str, int] = msgspec.field(default_factory=dict)

    def of_queue(self, queue: str) -> int | None:
        return _budget(self.queues, queue) if self.queues else None

    def of_group(self, group: str | None) -> int | None:
        return _budget(self.groups, group) if self.groups and group else None


def _budget(budgets: Mapping[str, int], name: str) -> int | None:
    if (found := budgets.get(fold(name))) is not None:
        return found
    return next((most for each, most in budgets.items() if collate(each) == collate(name)), None)


class Profile(Struct, frozen=True):
    """What a handler's recent attempts took."""

    mean_seconds: float
    peak_bytes: int


class Parent(Struct, frozen=True):
    """The job that a child is dispatched for, the number of its step, and the child's place in that."""

    id: int
    step: int
    position: int
    is_undone: bool = False  # by the child


class NewJob(Struct, frozen=True):
    """A row to insert. `checked` says that a job definition accepted the payload."""

    handler: str
    payload: str
    queue: str = "default"
    priority: Priority = Priority.LOW
    max_attempts: int = 3
    limits: Limits = Limits()
    delay: float = 0
    after: int | None = None
    unique_keys: tuple[str, ...] = ()
    checked: bool = False
    has_failed_hook: bool = False
    run_id: int | None = None  # the workflow run that it is a step of
    at: datetime | None = None  # in UTC; in the place of a delay
    tags: tuple[str, ...] = ()
    metadata: str | None = None  # as JSON
    expires: float | datetime | None = None  # seconds from now, or a moment in UTC
    order_key: str | None = None
    debounce_max: float | None = None  # for a debounced job, whose `delay` each dispatch renews
    batch_id: int | None = None
    passes_key_on: bool | None = None  # its order key, if it is buried
    types: str | None = None  # those of the payload's values that JSON lacks
    supersedes: int | None = None  # the job that its debounced key had before it
    parent: Parent | None = None
    is_encrypted: bool = False  # so are its result, its steps and its signals
    follow_up: str | None = None  # the handler that is told of an end which this job does not see
    is_follow_up: bool = False


class Finality(IntEnum):
    OPEN = 0
    FINAL = 1  # those who wait for it need wait no longer
    FIXED = 2  # and nothing replaces it


class StoredValue(Struct, frozen=True):
    name: str
    text: str
    finality: Finality
    keep: float | None  # seconds, or for ever


class Gathering(Struct, frozen=True):
    """A change to what a gathering expects. It is complete once it has `size` and `added` parts."""

    name: str
    size: int | None = None
    added: int = 0
    layout: str | None = None  # for the job that reads the parts
    is_new: bool = False  # an earlier one of this name is forgotten


class Part(Struct, frozen=True):
    gathering: str
    name: str
    position: int | None
    text: str
    has_failed: bool
    then: NewJob | None  # to insert if this part is the last
    keep: float | None  # seconds for which the gathering is kept after that, or for ever


class Effects(Struct, omit_defaults=True):
    """What an attempt asks of the transaction that settles it. It is data, since any process may do that."""

    jobs: list[NewJob] = []  # to insert
    values: list[StoredValue] = []
    gatherings: list[Gathering] = []
    parts: list[Part] = []
    rewrite: NewJob | None = None  # what the job's own row becomes, if it is deferred

    @property
    def may_make_jobs(self) -> bool:
        return bool(self.jobs or self.gatherings or self.parts or self.rewrite)


class Claim(Struct, frozen=True):
    """The right to make one attempt at a job. The token fences every write that settles it."""

    id: int
    token: int
    queue: str
    handler: str
    payload: str | None  # None when the row's is past the size limit
    attempt: int
    checked: bool
    group: str | None
    waited: float
    prefetched: bool = False
    max_neighbours: int | None = None  # set since a crash: with how many other suspects it may run
    metadata: str | None = None
    run_id: int | None = None  # the workflow run that it is a step of
    batch_id: int | None = None  # the batch that it is a member of
    has_saved: bool = False  # an earlier attempt may have saved steps
    was_claimed: bool = False  # so an earlier attempt may still have its transaction open
    nonce: int = 0
    is_called_off: bool = False  # its batch, its parent or one of its tags has been cancelled
    types: str | None = None  # as in `NewJob`
    is_still_stopping: bool = False  # an earlier run of it, or of its unique key, that was ended from outside
    is_called: bool = False  # its parent waits for what it returns
    is_durable: bool = False  # an earlier run has left it halfway, at a wait
    is_encrypted: bool = False
    overriding_rate: Pace | None = None  # that `app.limits` has set for its group

    @property
    def is_counted_on(self) -> bool:
        """A batch, a workflow run or a parent waits for it to be done."""
        return bool(self.batch_id or self.run_id or self.is_called or self.is_durable)


class Failure(Struct, frozen=True):
    """An error as the tables can hold it: valid Unicode of bounded length."""

    kind: str
    message: str
    trace: str | None = None
    module: str | None = None  # of the exception's class

    @classmethod
    def of(cls, error: BaseException, *, context: str = "") -> Self:
        kind = type(error).__qualname__
        message, trace = _described(error)
        if type(error) is SystemExit:
            message = f"the job called sys.exit({message})"
        return cls(
            _storable(kind, _MAX_KIND),
            _storable(context + (message or kind), _MAX_MESSAGE),
            _storable(trace, _MAX_TRACE),
            _storable(str(type(error).__module__), _MAX_KIND),
        )

    def saying(self, message: str, trace: str | None) -> "Failure":
        return Failure(
            self.kind, _storable(message, _MAX_MESSAGE), trace and _storable(trace, _MAX_TRACE), self.module
        )


def _described(error: BaseException) -> tuple[str, str]:
    """Its message and its trace. Reading those runs the error's own code, which may raise."""
    with suppress(BaseException):
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = _the_apps(report.stack)
        return str(report), "".join(report.format())
    message, frames = "", []
    with suppress(BaseException):
        message = f"{error}"
    with suppress(BaseException):
        frames = traceback.format_list(_the_apps(traceback.extract_tb(error.__traceback__)))
    return message, "".join([*frames, f"{type(error).__qualname__}: {message}\n"])


def _the_apps(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in stack if not frame.filename.startswith(_OUR_CODE)]


def _storable(text: str, limit: int) -> str:
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= limit:
        return text
    half = (limit - len(" [cut] ")) // 2
    return f"{text[:half]} [cut] {text[-half:]}"


class Result(Struct, frozen=True):
    """How an attempt ended. Settlement turns FAILED into BURIED when no attempt is left."""

    job_id: int
    token: int
    outcome: Outcome
    seconds: float | None = None
    memory_bytes: int | None = None
    failure: Failure | None = None
    output: str | None = None  # what a workflow step returned, or the result to store, as JSON
    # For DEFERRED: with no delay the job keeps its place in the queue. For FAILED it is the backoff.
    delay: float | None = None
    reason: Reason | None = None
    run_alone: bool = False
    group: str | None = None
    # After a crash: with how many other jobs it may run next. `cleared` lifts that again.
    max_neighbours: int | None = None
    cleared: bool = False
    progress: str | None = None  # the last that it reported, as JSON
    waited: float | None = None  # from when the job was ready until it was claimed
    is_atomic: bool = False  # the job has left its transaction with no error, so that must have committed
    is_stand_in: bool = False  # for a result that cannot be saved; it holds even if the job has committed
    # A durable job's steps by number: those that it has left to wait for, and those whose errors ended it.
    awaits: tuple[int, ...] = ()
    blames: tuple[int, ...] = ()
    effects: Effects | None = None

    @property
    def is_plain(self) -> bool:
        return self.outcome.succeeded and not (self.effects and self.effects.may_make_jobs)

    @property
    def is_cut_short(self) -> bool:
        """The job was started, and was ended by something other than itself. That uses no attempt."""
        return self.outcome is Outcome.DEFERRED and self.failure is not None and self.reason is None


class Handler(Struct, frozen=True):
    """What workers publish about a job, for those who do not have the app."""

    name: str
    limits: Limits = Limits()
    paces: tuple[Pace, ...] = ()  # those known before any job has run
    fair: bool = False
    rates: Mapping[str, Pace] = msgspec.field(default_factory=dict)  # by gate, also those that handlers share
    group_rates: tuple[Pace, ...] = ()  # those that count each of its groups apart
    queue: str = "default"
    is_encrypted: bool = False
    arguments: Mapping[str, bool] | None = None  # by name, whether it is required; None if it takes any


class Catalog(Struct, frozen=True):
    """What one release of an app can run: its handlers by every folded name, and its budgets."""

    handlers: Mapping[str, Handler]
    budgets: Budgets = msgspec.field(default_factory=Budgets)
    queues: tuple[str, ...] = ()
    longest_time_limit: float | None = None  # None when some job has no limit
    schedules: frozenset[str] = frozenset()  # their versions
    buries_unknown: bool = False  # its workers end the jobs that have a follow-up, and that nobody can run
    concurrency: int | None = None  # of its workers
    connections_per_slot: int = 0  # those that its jobs are known to open, beside Queuety's own


class Closure(Struct, frozen=True):
    """Why lanes of a handler are closed, and for how much longer. None stands for any queue or group."""

    handler: str
    reason: Reason
    seconds_left: float
    queue: str | None = None
    group: str | None = None


class Closures:
    def __init__(self, closures: Iterable[Closure] = (), paused_queues: Iterable[str] = ()) -> None:
        self.paused_queues = frozenset(map(fold, paused_queues))
        self._by_handler: dict[str, list[Closure]] = {}
        for closure in sorted(closures, key=lambda closure: -closure.seconds_left):
            self._by_handler.setdefault(fold(closure.handler), []).append(closure)

    def __iter__(self) -> Iterator[Closure]:
        return (closure for closures in self._by_handler.values() for closure in closures)

    def of(self, queue: str, group: str | None, *names: str) -> Closure | None:
        """The longest closure of a lane, whose handler goes by these names."""
        for name in names:
            for closure in self._by_handler.get(fold(name), ()):
                if fold(closure.queue or queue) == fold(queue) and closure.group in (None, group):
                    return closure
        return None


class Usage(Struct, frozen=True):
    """What runs now in one job's group and queue."""

    group_jobs: int
    group_cost: int
    queue_cost: int
