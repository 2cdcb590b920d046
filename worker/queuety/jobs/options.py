"""Every option of a job and of a dispatch, each declared once, and the row that they ask for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, Never, Protocol, TypedDict, TypeVar
from uuid import UUID

from msgspec.structs import replace

from queuety import checks
from queuety.errors import UsageError
from queuety.features import dependencies, encryption, expiry, ordering, tags, unique
from queuety.jobs import payloads
from queuety.jobs.feature import Defined, Draft
from queuety.models import Limits, NewJob, Priority, Seconds

KeyFunction = TypeVar("KeyFunction")  # only a job's definition can give one


class Middleware(Protocol):
    """Any object with a plain `handle` method, which wraps plain and async jobs alike."""

    def handle(self, job: Any, call_next: Callable[[Any], Any], /) -> Any:
        """Call `call_next(job)` to run the job, and return its value. Not calling it skips the job."""


class SharedOptions(TypedDict, Generic[KeyFunction], total=False):
    """The keywords that both a job and a dispatch take. A dispatch's override the job's.

    None is the same as leaving an option out. A length of time is seconds or a `timedelta`. In `@app.job`,
    a group or a key may also be a function of the job's arguments.

    Attributes:
        queue: The default is `"default"`.
        priority: A `Priority`, its name, or -1 to 3. The default is `LOW`.
        max_attempts: How often it may run before it is buried, up to 255. The default is 3.
        concurrency_group: The group that the limit applies to.
        concurrency_limit: How many jobs of the group may run at once, across all workers.
        cost_units: The job's cost against the budgets of its queue and group. The default is 1.
        expires: Start no attempt later than this long after the dispatch, or than this time.
        unique: If an equal job is waiting or running, return its id and store nothing. True compares the
            arguments, and a key compares that key.
        debounce: With `unique`, run the last dispatch once no other has come for this long.
        debounce_max: The longest that `debounce` may delay the job. The default is ten times `debounce`.
        order_key: Jobs with the same key run one at a time, in dispatch order.
        order_on_burial: If the job is buried, the later jobs of its order key `"wait"` until it is retried,
            cancelled or deleted, which is the default; or they `"continue"`.
        encrypted: Store its payload, result, steps and signals encrypted, with the setting `ENCRYPTION_KEYS`.
    """

    queue: str | None
    priority: Priority | int | str | None
    max_attempts: int | None
    concurrency_group: str | KeyFunction | None
    concurrency_limit: int | None
    cost_units: int | None
    expires: Seconds | datetime | None
    unique: bool | str | UUID | KeyFunction | None
    debounce: Seconds | None
    debounce_max: Seconds | None
    order_key: str | int | UUID | KeyFunction | None
    order_on_burial: Literal["wait", "continue"] | None
    encrypted: bool | None


class JobOptions(SharedOptions[Callable[..., str | int | UUID | None]], total=False):
    """The keywords of `@app.job` and `@app.step`: the `SharedOptions`, and these.

    Attributes:
        name: The name that rows are stored under. The default is that of the function or class.
        aliases: Former names, so that rows written before a rename still run.
        backoff: The wait after a failed attempt. The default is the setting `RETRY_BACKOFF`.
        timeout: The time limit of an attempt, or 0 for none. The default is `MAX_EXECUTION_TIME`.
        middleware: A list of middleware, or a function of the job's arguments that returns one.
        failed: A function to call with the error when the job is buried.
        injected: Parameters that a decorator supplies, and that are not in the payload.
        store_result: Store what the job returns, for `result`.
        give_up_on: Exception classes that bury the job at once.
        fair: Let the job's groups take turns, instead of running the oldest job first.
        atomic: Run the job in the app's `transaction`, so that its writes there take effect exactly once.
    """

    name: str
    aliases: Sequence[str]
    backoff: Literal["exponential", "linear", "fixed"] | Sequence[Seconds] | None
    timeout: Seconds | None
    middleware: Sequence[Middleware] | Callable[..., Iterable[Middleware]]
    failed: Callable[..., object] | None
    injected: Sequence[str]
    store_result: bool
    give_up_on: type[BaseException] | Sequence[type[BaseException]]
    fair: bool
    atomic: bool


class DispatchOptions(SharedOptions[Never], total=False):
    """The keywords of `job.options` and `app.dispatch`: the `SharedOptions`, and these.

    Attributes:
        delay: How long to wait before the job is due.
        at: When the job is due, with a time zone.
        after: The id of a job that must complete first.
        connection: Your own connection or session. The job exists only if you commit.
        tags: Up to 20 labels to find the job by.
        metadata: Up to 8 KiB of JSON, which the job reads from `current_job().metadata`.
    """

    delay: Seconds | None
    at: datetime | None
    after: int | None
    connection: Any
    tags: str | Sequence[str] | None
    metadata: Mapping[str, object] | None


def _read_terms(draft: Draft) -> None:
    """Those that every row has."""
    options, job = draft.options, draft.job
    group, limit = options.get("concurrency_group"), options.get("concurrency_limit")
    if group is None and limit is not None:
        group = checks.own_group(job.handler)
    elif callable(group):
        group_for, group = draft.function("concurrency_group"), None
        draft.for_each_payload.append(lambda job, arguments: _in_group(job, group_for(arguments)))
    draft.set(
        queue=checks.queue(options.get("queue", job.queue)),
        priority=checks.priority(options.get("priority", job.priority)),
        max_attempts=checks.max_attempts(options.get("max_attempts", job.max_attempts)),
        limits=Limits(
            None if group is None else checks.group(group),
            None if limit is None else checks.concurrency_limit(limit),
            checks.cost_units(options.get("cost_units", job.limits.cost)),
        ),
        metadata=payloads.encode_metadata(options["metadata"]) if "metadata" in options else None,
    )


def _in_group(job: NewJob, group: object) -> NewJob:
    return replace(job, limits=replace(job.limits, group=checks.computed_group(group)))


def _read_due_time(draft: Draft) -> None:
    options = draft.options
    if "delay" in options and "at" in options:
        raise UsageError("delay= and at= both say when the job is due; give one of them")
    if isinstance(options.get("delay"), datetime):
        raise UsageError("delay must be a length of time; for a datetime use at=")
    if "delay" in options:
        draft.set(delay=checks.delay("delay", options["delay"]))
    if "at" in options:
        draft.set(at=checks.moment("at", options["at"]))


# Each sees what those before it have put in the row, and refuses what contradicts its own options.
_READERS: tuple[Callable[[Draft], None], ...] = (
    _read_terms,
    _read_due_time,
    tags.read_options,
    dependencies.read_options,
    unique.read_options,
    ordering.read_options,
    expiry.read_options,
    encryption.read_options,
)


def read(job: NewJob, definition: Defined | None, given: Mapping[str, Any]) -> Draft:
    """Check a dispatch's options together with the job's own."""
    draft = Draft(job, definition, without_none(given))
    for reader in (*_READERS, *(definition.readers if definition else ())):
        reader(draft)
    return draft


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def require_fit_for_a_step(draft: Draft) -> None:
    """A workflow's plan keeps a step's queue, priority, attempts, limits and encryption, and nothing else."""
    job, options = draft.job, draft.options
    terms = {
        "queue",
        "priority",
        "max_attempts",
        "concurrency_group",
        "concurrency_limit",
        "cost_units",
        "encrypted",
    }
    unset = {name for name in ("delay", "at", "tags", "metadata") if not getattr(job, name)}
    if not options.get("unique"):
        unset.add("unique")
    if others := [name for name in options if name not in terms | unset]:
        raise UsageError(f"the workflow decides when step {job.handler} starts; remove {', '.join(others)}")
