"""Each budget, and each rate and lock of a handler, and how full it is."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from queuety.admin import sql
from queuety.admin.fleet import Fleet
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.limits.sql import gates, overrides, usage
from queuety.limits.sql.overrides import Override
from queuety.limits.sql.usage import InUse
from queuety.models import Catalog, Closure, Handler, Pace, Reason, collate, fold
from queuety.scaling.sql import counts

_MOST_RATES = 200


class Kind(StrEnum):
    GROUP_BUDGET = "group budget"
    QUEUE_BUDGET = "queue budget"
    RATE = "rate limit"
    LOCK = "lock"


@dataclass(frozen=True, slots=True)
class LimitUse:
    kind: Kind
    name: str  # of the group or the queue, or of the handlers that share it
    used: int
    most: int
    window: float | None = None  # seconds, for a rate
    capped: bool = False  # the count stopped short
    holds: tuple[tuple[str, str], ...] = ()  # whose jobs: "queue", "group" or "handler", and a folded name

    @property
    def is_full(self) -> bool:
        return self.used >= self.most


@dataclass(frozen=True, slots=True)
class LimitsInUse:
    uses: list[LimitUse]  # the fullest first
    closures: list[Closure]  # of handlers whose jobs start no more for a while, or until they are resumed


class SharedLimits:
    def __init__(self, database: Callable[[], Database], catalog: Callable[[], Catalog | None]) -> None:
        self._database = database
        self._catalog = catalog

    def waiting(self) -> Counter[tuple[str, str]]:
        """The jobs that are due, by what a limit may hold."""

        def read(db: Session) -> Counter[tuple[str, str]]:
            found: Counter[tuple[str, str]] = Counter()
            for lane in (each for queue in counts.names(db) for each in sql.ready_by_lane(db, queue)):
                names = {"queue": lane.queue, "group": lane.limits.group or "", "handler": lane.handler}
                found.update({(kind, fold(name)): lane.jobs for kind, name in names.items()})
            return found

        return self._database().run(read)

    def read(self) -> LimitsInUse:
        return self._database().run(self._read)

    def override_of(self, group: str) -> Override | None:
        return self._database().run(lambda db: overrides.get(db, group))

    def _read(self, db: Session) -> LimitsInUse:
        fleet = Fleet.read(db, self._catalog())
        catalogs = [each for each in (fleet.own, *fleet.published) if each]
        handlers = fleet.handlers
        running = [_completed(use, handlers) for use in usage.running(db)]
        uses = [*_budgets(running, catalogs), *_paces(db, running, handlers)]
        uses.sort(key=lambda use: (-use.used / use.most, use.kind, use.name))
        return LimitsInUse(uses, [each for each in gates.closures(db) if each.reason is not Reason.LOCK])


def _completed(use: InUse, handlers: Mapping[str, Handler]) -> InUse:
    handler = handlers.get(fold(use.handler), Handler(use.handler))
    return replace(
        use, handler=handler.name, limits=use.limits.completed_by(handler.limits, checked=use.checked)
    )


def _budgets(running: Sequence[InUse], catalogs: Sequence[Catalog]) -> Iterator[LimitUse]:
    costs: Counter[tuple[Kind, str]] = Counter()
    for use in running:
        for key in (
            (Kind.QUEUE_BUDGET, collate(use.queue)),
            (Kind.GROUP_BUDGET, collate(use.limits.group or "")),
        ):
            costs[key] += use.jobs * use.limits.cost
    budgets = {
        (kind, name): most
        for each in catalogs
        for kind, named in (
            (Kind.QUEUE_BUDGET, each.budgets.queues),
            (Kind.GROUP_BUDGET, each.budgets.groups),
        )
        for name, most in named.items()
    }
    for (kind, name), most in budgets.items():
        holds = (("queue" if kind is Kind.QUEUE_BUDGET else "group", fold(name)),)
        yield LimitUse(kind, name, costs[kind, collate(name)], most, holds=holds)


def _paces(db: Session, running: Sequence[InUse], handlers: Mapping[str, Handler]) -> Iterator[LimitUse]:
    """Those that the jobs' code declares, and those that a job has come upon while it ran."""
    paces: dict[str, Pace] = {}
    users: dict[str, set[str]] = defaultdict(set)
    declared = ((gate, each.name, pace) for each in handlers.values() for gate, pace in each.rates.items())
    for gate, handler, pace in (*gates.paced(db), *declared):
        paces[gate] = pace
        users[gate].add(handler)
    starts = usage.starts(db, [gate for gate, pace in paces.items() if pace.window][:_MOST_RATES])
    for gate, pace in paces.items():
        name = ", ".join(sorted(users[gate]))
        holds = tuple(("handler", fold(each)) for each in sorted(users[gate]))
        if not pace.window:
            jobs = sum(use.jobs for use in running if use.handler in users[gate])
            yield LimitUse(Kind.LOCK, name, min(jobs, pace.capacity), pace.capacity, holds=holds)
        elif (used := starts.get(gate)) is not None:
            capped = used == usage.MOST_STARTS_COUNTED
            yield LimitUse(Kind.RATE, name, used, pace.capacity, pace.window, capped, holds)
