"""The three steps that a feature may have on a job's path.

Each kind has one list: in options.py, insertion.py and settlement.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from queuety import checks
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.jobs.sql.endings import Held
from queuety.jobs.sql.table import Columns
from queuety.models import Failure, NewJob, Outcome, Result


class Defined(Protocol):
    """What a dispatch needs of the job's definition."""

    parameters: Parameters
    options: dict[str, Any]  # those that a dispatch may override
    readers: list[Callable[["Draft"], None]]  # of options, for a kind of job that has its own

    @property
    def names(self) -> tuple[str, ...]: ...

    def computed(self, option: str) -> Callable[[Arguments], object]:
        """For an option that the job gives as a function of its arguments."""


class Draft:
    """The row that some options ask for. Each feature's `read_options` checks its own, and adds to it."""

    def __init__(self, job: NewJob, definition: Defined | None, given: Mapping[str, Any]) -> None:
        self.job = job  # with no payload yet
        self.definition = definition
        self.given = given  # the dispatch's options
        self.options = {**definition.options, **given} if definition else dict(given)
        # Each gets the row with its payload, and the arguments that the job will get.
        self.for_each_payload: list[Callable[[NewJob, Arguments], NewJob]] = []

    def set(self, **fields: Any) -> None:
        self.job = replace(self.job, **fields)

    def function(self, option: str) -> Callable[[Arguments], object]:
        """For an option that is given as a function of the job's arguments."""
        if option in self.given or self.definition is None:
            raise UsageError(f"{option} takes a function only in @app.job(); here give the key itself")
        return self.definition.computed(option)

    def key(self, option: str, noun: str) -> Callable[[Arguments], str | None]:
        """For an option that is a key, or a function that gives one, or None for a job that has no key."""
        if not callable(value := self.options[option]):
            key = _key(noun, value)
            return lambda _: key
        compute = self.function(option)
        return lambda arguments: None if (found := compute(arguments)) is None else _key(noun, found)


def _key(noun: str, value: object) -> str:
    is_id = isinstance(value, int | UUID) and not isinstance(value, bool)
    return checks.name(noun, str(value) if is_id else value, 191)


class InsertStep(ABC):
    """A feature's part in storing the jobs of one dispatch. It is made for the first that it applies to."""

    has_rows: ClassVar[bool] = True  # in tables of its own, so that storing a job needs a transaction

    def __init__(self, db: Session) -> None:
        self.db = db

    @staticmethod
    @abstractmethod
    def applies(job: NewJob) -> bool: ...

    @abstractmethod
    def columns(self, job: NewJob) -> Columns:
        """What it adds to the job's row, or changes there."""

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:  # noqa: B027
        """Write its own rows for these jobs, by id. A large dispatch comes a part at a time."""

    def finish(self) -> None:  # noqa: B027
        """After the last of them."""


class Settled(Struct):
    job: Held
    result: Result
    outcome: Outcome  # the result's, or BURIED for a failure with no attempt left
    hook_job: int | None = None  # the internal job that will call `failed()`
    finished_batch: str | None = None  # the status of the batch whose last member it was

    @property
    def is_plain(self) -> bool:
        """The job has succeeded, and no feature had a step to take."""
        is_unseen = self.job.follow_up and self.result.effects is None
        return self.result.is_plain and not (is_unseen or any(self.job.for_features))

    @property
    def cause(self) -> Failure:
        """For an attempt that has failed."""
        return self.result.failure or Failure("JobFailed", "the attempt failed")


Concerned = Sequence[tuple[Settled, Any]]  # each with the value of the step's column


class SettleStep(NamedTuple):
    """A feature's part in the transaction that ends some attempts."""

    # SQL that is read with the jobs of these ids, in the one query. Where it is NULL or 0 the step is spared.
    column: Callable[[Session, Collection[int]], str]
    settled: Callable[[Session, Concerned], None]
    # For jobs that had been ended from outside, and have now stopped; each with the hash of its order key.
    stopped: Callable[[Session, Mapping[int, int | None]], None] | None = None
