"""The evidence of a chaos run. All times are seconds on the one machine's wall clock.

A key is the run's own name for a job or workflow. Unlike an id, it exists before the dispatch does.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

CHECKPOINT = ""  # in place of the name of a step done once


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
    batched: bool = False  # the jobs are the members of a new batch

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


class BatchAction(StrEnum):
    RETRY = "retry"
    CANCEL = "cancel"


@dataclass(frozen=True, slots=True)
class BatchCall:
    """One call of `app.batches.retry` or `cancel`, whether or not it was answered."""

    batch: int
    action: BatchAction
    asked: float
    returned: float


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
    handed_back: bool = False  # it was ended at a checkpoint

    @property
    def last_alive(self) -> float:
        return self.ended or self.seen or self.started


class StepKind(StrEnum):
    FOUND = "found"  # the checkpoint from which a run starts
    OFFERED = "offered"  # a checkpoint is about to be saved, or the function of a `once` is called
    CONFIRMED = "confirmed"  # `checkpoint` or `once` has returned


@dataclass(frozen=True, slots=True)
class Step:
    """What a run told the journal of a checkpoint or a `once`."""

    job: int
    token: int
    kind: StepKind
    name: str
    value: str | None


@dataclass(frozen=True, slots=True)
class Write:
    """A committed checkpoint or record of a `once`, as the server saw it."""

    job: int
    name: str
    value: str
    at: float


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
    taken: float
    ended: float  # infinite while the claim stands
    ending: Ending | None
    prefetched: bool = False  # still so when it ended
    handed_in: float = math.inf  # when its result was left in the outbox, since its row was held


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
    SWITCH = "planned switch"  # the old primary becomes the replica
    SWITCH_AND_DETACH = "planned switch, old primary detached"
    KILL_PRIMARY = "kill primary"
    FREEZE_PRIMARY = "freeze primary"
    KILL_WRITER = "kill Galera writer"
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
class Change:
    """A member is added, ends or is retried. The server notes it just before the commit."""

    status: str  # pending, until it has ended
    at: float


@dataclass(frozen=True, slots=True)
class JobRow:
    id: int
    key: int | None  # None for a workflow step, a callback, and a member that another added
    status: str
    attempts: int
    max_attempts: int
    result: str | None = None
    cancelled_at: float | None = None  # when the server first wrote that, just before the commit
    expired: bool = False  # the log gives that as the reason why it is cancelled
    superseded: bool = False  # it was debounced, and a later job stands for it
    replaced_at: float | None = None  # when a debounced dispatch last gave it a new payload
    batch: int | None = None
    history: Sequence[Change] = ()  # of a member

    @property
    def retried_at(self) -> float | None:
        """When it was last made pending again after it had ended."""
        return max((change.at for change in self.history[1:] if change.status == "pending"), default=None)


@dataclass(frozen=True, slots=True)
class BatchRow:
    id: int
    key: int  # of its first member
    counts: Mapping[str, int]  # by status


@dataclass(frozen=True, slots=True)
class Callback:
    """A committed dispatch of a batch's callback, as the server saw it."""

    batch: int
    handler: str
    job: int
    at: float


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
    batches: Sequence[BatchRow] = ()
    callbacks: Sequence[Callback] = ()
    batch_calls: Sequence[BatchCall] = ()
    steps: Sequence[Step] = ()  # those of each run are in order
    writes: Sequence[Write] = ()
    sums: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # as summed, and as in the log
