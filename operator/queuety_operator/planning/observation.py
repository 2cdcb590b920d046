"""All that one turn over a pool has seen: of its database, of the cluster, and of the pools beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from queuety.db.server_status import Connections
from queuety.errors import DatabaseUnavailable, QueuetyError, SchemaError, SettingsError
from queuety.models import Catalog
from queuety.scaling.rule import Backlog, Load
from queuety.scaling.sql.workers import Worker
from queuety_operator.planning.evidence import Evidence
from queuety_operator.planning.objects import Deployment, Node, Pod
from queuety_operator.planning.spec import Pool, Shape


@dataclass(frozen=True)
class Reading:
    backlog: Backlog
    workers: tuple[Worker, ...] = ()  # the pool's own, while their leases last
    catalog: Catalog | None = None  # None with targetRef, where every handler counts as known
    published: bool = True  # whether the catalog is that of the current pod template
    concurrency: int | None = None  # as the pool's workers report it
    foreign_loads: tuple[Load, ...] = ()  # with targetRef: of the workers on its queues that no pool owns

    def concurrency_of(self, pool: Pool) -> int:
        return self.concurrency or pool.spec.given_concurrency or 1


@dataclass(frozen=True)
class Census:
    """Figures for metrics alone, and so taken less often."""

    buried: int
    unserved: Mapping[str, int] = field(default_factory=dict)
    blocked_keys: int = 0
    waiting: int = 0
    held_by_transactions: int = 0
    attempts: Mapping[tuple[str, str], int] = field(default_factory=dict)  # so far, by handler and outcome


class Cause(StrEnum):
    SETTINGS = "BadSettings"
    UNREACHABLE = "Unreachable"
    REFUSED = "Refused"
    TABLES = "TablesMissing"


@dataclass(frozen=True)
class Fault:
    cause: Cause
    message: str

    @classmethod
    def of(cls, error: QueuetyError) -> "Fault":
        match error:
            case SettingsError():
                return cls(Cause.SETTINGS, str(error))
            case SchemaError():
                return cls(Cause.TABLES, str(error))
            case DatabaseUnavailable():
                return cls(Cause.UNREACHABLE, str(error))
        return cls(Cause.REFUSED, str(error))


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = False
    once: bool = False  # for this generation of the pool, even across restarts


@dataclass(frozen=True)
class Secrets:
    """What may be shown of the Secrets that hold a pool's logins."""

    digest: str = field(repr=False)  # changes when the pods' login does
    versions: Mapping[str, str] = field(default_factory=dict)  # by name


@dataclass(frozen=True)
class Offer:
    """What a pool can take on, as the pools that share its tables see it."""

    rank: tuple[str, str]  # the same order for all of them
    queues: frozenset[str]  # folded
    handlers: frozenset[str] | None  # folded; None for all
    free_slots: int  # at its maximum size


@dataclass(frozen=True)
class Claim:
    """What a pool takes of its server's connections, as the other pools on that server see it."""

    rank: tuple[str, str]
    of_pod: int
    wanted: int  # pods
    reserved: int = 0  # all that its pods may open
    held: int = 0  # what they have open now


class Verdict(StrEnum):
    OPEN = "Open"
    PASSED = "Passed"
    STOPPED = "Stopped"


class Trial(Shape, frozen=True):
    """Of one release by a canary. The pool's status keeps it."""

    template: str
    key: str  # marks the canary's pod and its attempts
    generation: int  # of the pool, when the trial was last open
    verdict: Verdict = Verdict.OPEN
    message: str = ""
    old_pods: int | None = None  # so many leave the canary room in a full quota
    pods_before: str | None = None  # the old release's, in case somebody deletes the Deployment


@dataclass(frozen=True)
class Canary:
    """Its pod may outlast the trial, to finish its jobs."""

    trial: Trial | None = None
    pool: Pool | None = None  # with the release that is on trial
    deployment: Deployment | None = None
    problem: Problem | None = None  # why that cannot be written
    pods: tuple[Pod, ...] = ()
    workers: tuple[Worker, ...] = ()
    catalog: Catalog | None = None
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def is_present(self) -> bool:
        is_open = self.trial and self.trial.verdict is Verdict.OPEN
        return bool(
            is_open or self.pods or (self.deployment and (self.deployment.replicas or self.deployment.pods))
        )


@dataclass(frozen=True)
class Observation:
    pool: Pool  # while a release is on trial, is stopped or has no room, with the pods of the one before
    now: float  # on the monotonic clock
    found: Reading | Fault
    deployment: Deployment | None = None
    secrets: Secrets | None = None  # None if they cannot be read
    foreign: Problem | None = None  # why the Deployment is not this pool's to write at all
    contested: Problem | None = None  # who else scales it
    rejection: Problem | None = None  # why the API server has refused it
    no_room: Problem | None = None  # why the next release waits
    peers: tuple[Offer, ...] = ()
    claims: tuple[Claim, ...] = ()  # of the other pools on its server
    knows_claims: bool = True  # not so while an operator that has just started has yet to look at some pool
    canary: Canary = field(default_factory=Canary)
    reads_nodes: bool = False
    # These are dear to read, and so None unless a plan has asked for them.
    pods: tuple[Pod, ...] | None = None
    nodes: Mapping[str, Node] | None = None
    connections: Connections | None = None

    @property
    def reading(self) -> Reading | None:
        return self.found if isinstance(self.found, Reading) else None

    @property
    def fault(self) -> Fault | None:
        return self.found if isinstance(self.found, Fault) else None

    @property
    def all_pods(self) -> tuple[Pod, ...]:
        return (*(self.pods or ()), *self.canary.pods)

    def with_pods(self, pods: Sequence[Pod]) -> "Observation":
        """It sets the canary apart, with its worker. The pool is sized without them."""
        tried = tuple(pod for pod in pods if pod.canary)
        seen = replace(self, pods=tuple(pod for pod in pods if not pod.canary))
        rows = (*self.reading.workers, *self.canary.workers) if self.reading else ()
        names = {pod.name for pod in tried}
        workers = tuple(worker for worker in rows if worker.identity.pod in names)
        found = (
            replace(self.reading, workers=tuple(w for w in rows if w not in workers))
            if self.reading
            else self.found
        )
        return replace(seen, found=found, canary=replace(self.canary, pods=tried, workers=workers))

    @property
    def protects(self) -> bool:
        return self.pool.spec.protect_jobs and self.reads_nodes
