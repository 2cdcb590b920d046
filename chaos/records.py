"""The evidence of a chaos run. All times are seconds on the one machine's wall clock.

A key is the run's own name for a job or workflow. Unlike an id, it exists before the dispatch does.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Fate(StrEnum):
    COMMITTED = "committed"
    ROLLED_BACK = "rolled back"
    IN_DOUBT = "in doubt"  # the caller got an error


@dataclass(frozen=True, slots=True)
class Dispatch:
    """One transaction, as its caller saw it."""

    keys: range
    fate: Fate
    after: int | None = None  # the id of the job that these wait for
    began: float = 0
    returned: float = 0
    order_key: str | None = None
    debounce_key: str | None = None
    expires: float | None = None  # seconds from some moment between `began` and `returned`

    @property
    def committed_by(self) -> float:
        """A commit whose answer was lost may take effect after the caller has got its error."""
        return self.returned if self.fate is Fate.COMMITTED else math.inf


@dataclass(frozen=True, slots=True)
class Cancel:
    """One call of `cancel`, as its caller saw it."""

    job: int
    asked: float
    returned: float
    answer: bool | None  # None if the caller got an error


@dataclass(frozen=True, slots=True)
class Run:
    """One call of a job's code, as the job told the journal."""

    key: int
    job: int
    token: int  # that of the claim under which it ran
    handler: str
    pid: int
    started: float
    ended: float | None = None
    raised: bool = False
    item: int | None = None  # of a for_each
    interrupted: bool = False  # what it raised was not its own planned failure
    seen: float | None = None  # a sign of life from one that does not end
    crashed: bool = False  # it killed its process just after `seen`

    @property
    def last_alive(self) -> float:
        return self.ended or self.seen or self.started


class Ending(StrEnum):
    COMPLETED = "completed"
    CHARGED = "charged"  # pending again or buried, and the attempt is spent
    REFUNDED = "refunded"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Claim:
    """The time for which a job's row carried one token, as the server saw it."""

    job: int
    token: int
    handler: str
    pool: str
    batched: bool
    taken: float
    ended: float  # infinite while the claim stands
    ending: Ending | None


class FaultKind(StrEnum):
    KILL_CHILD = "kill child"
    KILL_POOL = "kill pool"
    FREEZE_POOL = "freeze pool"
    CRASH_JOB = "crashing job"
    HANG_JOB = "hanging job"
    TERMINATE_POOL = "terminate pool"
    DELAY_CLAIMS = "delay claims"
    KILL_CONNECTIONS = "kill connections"
    READ_ONLY = "read-only server"
    RESTART_SERVER = "restart server"
    KILL_SERVER = "kill server"
    DELETE_OPERATOR = "delete operator"
    STALL = "machine stall"  # observed, not caused


@dataclass(frozen=True, slots=True)
class Fault:
    kind: FaultKind
    began: float
    ended: float
    pool: str | None = None  # None for all of them
    pid: int | None = None


@dataclass(frozen=True, slots=True)
class JobRow:
    id: int
    key: int | None  # None for a workflow step
    status: str
    attempts: int
    max_attempts: int
    result: str | None = None
    cancelled_at: float | None = None  # when the server first wrote that, just before the commit
    expired: bool = False  # the log gives that as the reason why it is cancelled
    replaced_at: float | None = None  # when a debounced dispatch last gave it a new payload


@dataclass(frozen=True, slots=True)
class LogRow:
    job: int
    event: str
    error_class: str


@dataclass(frozen=True, slots=True)
class WorkflowRow:
    key: int
    status: str
    state: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Evidence:
    dispatches: Sequence[Dispatch] = ()
    faults: Sequence[Fault] = ()
    runs: Sequence[Run] = ()
    claims: Sequence[Claim] = ()
    jobs: Sequence[JobRow] = ()
    workflows: Sequence[WorkflowRow] = ()
    leftovers: Sequence[str] = ()  # a description of each lock, claim or the like that is still there
    logs: Sequence[LogRow] = ()  # those that name an error
    concurrency: Mapping[str, int] = field(default_factory=dict)  # by pool; 1 for any that is not named
    cancels: Sequence[Cancel] = ()
    failed_calls: Collection[int] = ()  # keys
    renewals: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of its lease, by pool
