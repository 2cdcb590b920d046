"""All that a seed decides: the jobs, how they are dispatched, and which fault strikes when."""

import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from chaos import terms
from chaos.records import FaultKind

WORKFLOW = "workflow"

OUTAGES = (FaultKind.READ_ONLY, FaultKind.RESTART_SERVER, FaultKind.KILL_SERVER)
FAULTS = (
    *(FaultKind.KILL_CHILD, FaultKind.KILL_POOL, FaultKind.FREEZE_POOL, FaultKind.TERMINATE_POOL),
    *(FaultKind.CRASH_JOB, FaultKind.HANG_JOB),
    *(FaultKind.DELAY_CLAIMS, FaultKind.KILL_CONNECTIONS, *OUTAGES),
)
_OUTAGE_SECONDS = (0.2, 1.5, terms.LEASE_SECONDS + 0.5)


class Route(Enum):
    OWN_CONNECTION = auto()
    COMMIT = auto()  # these two are in a transaction of the caller's
    ROLL_BACK = auto()


@dataclass(frozen=True, slots=True)
class Order:
    """One dispatch: of a workflow, or of `count` jobs."""

    handler: str
    count: int = 1
    arguments: Mapping[str, object] = field(default_factory=dict)
    route: Route = Route.OWN_CONNECTION
    urgent: bool = False
    queue: str | None = None
    delay: float | None = None
    after: int | None = None
    tagged: bool = False
    arguments_for: int | None = None  # the position of the one job that gets them, if not all do
    order_key: str | None = None
    debounce_key: str | None = None
    expires: float | None = None
    batched: bool = False  # the jobs are the members of a new batch

    @property
    def jobs(self) -> int:
        """How many it adds to the queue, if no debounced one replaces another. Batches add some more."""
        if self.route is Route.ROLL_BACK:
            return 0
        return sum(map(len, terms.STAGES)) if self.handler == WORKFLOW else self.count


class Moment(Enum):
    """Where a cancel aims to find its job."""

    WAITING = auto()
    LIMITED = auto()  # behind others in its group, or at their lock
    DELAYED = auto()
    CLAIMED = auto()  # in a batch, behind a job that stays
    RUNNING = auto()
    ENDING = auto()  # the cancel races the completion
    STOPPING = auto()  # slow to stop, with others of its group waiting
    BURIED = auto()  # with others of its order key waiting


@dataclass(frozen=True, slots=True)
class Recall:
    """A job that is dispatched in order to be cancelled."""

    moment: Moment
    handler: str
    dependants: int = 0  # each waits for the one before
    order_key: str | None = None  # other jobs of this key wait behind it
    batched: bool = False


class Turn(Enum):
    """What is done to a batch that is dispatched in order to be steered."""

    RETRY_FINISHED = auto()
    RETRY_RUNNING = auto()  # once a member is buried, so the retry races the batch's end
    CANCEL = auto()  # while its members add members


@dataclass(frozen=True, slots=True)
class Act:
    """A fault, with the load that is dispatched before it and while it lasts."""

    fault: FaultKind
    before: Sequence[Order]
    during: Sequence[Order]
    outage_seconds: float
    choice: int  # picks the victim
    recalls: Sequence[Recall] = ()
    turns: Sequence[Turn] = ()


@dataclass(frozen=True, slots=True)
class _Ingredient:
    handler: str
    weight: int
    counts: tuple[int, ...]
    seconds: tuple[float, ...] = (0,)
    failures: tuple[int, ...] = (0,)
    expires: tuple[float | None, ...] = (None,)
    ordered: bool = False
    debounced: bool = False
    batched: float = 0.15  # the share of its dispatches that make a batch


# Limited jobs come in bursts, so that they press against their limits.
_MIX = (
    _Ingredient("quick", 30, (1, 20, 60, 120)),
    _Ingredient("slow", 8, (1, 3), seconds=(0.1, 0.3, 1)),
    _Ingredient("quick_async", 8, (1, 20, 60), failures=(0, 0, 0, 1)),
    _Ingredient("slow_async", 2, (3, 40), seconds=(0.05, 0.2)),  # more than all pools have slots
    _Ingredient("once", 3, (1, 4), seconds=(0, 0.1, 0.3), failures=(0, 0, 1)),
    _Ingredient("late", 1, (1,), seconds=(0.05,)),
    _Ingredient("late_async", 1, (1,), seconds=(0.05,)),
    _Ingredient("failing", 5, (1, 10), failures=(1, 2, 3)),
    _Ingredient("grouped", 4, (6,), seconds=(0.01, 0.05), failures=(0, 0, 1)),
    _Ingredient("cheap", 2, (8,), seconds=(0.05,)),
    _Ingredient("dear", 2, (3,), seconds=(0.05,)),
    _Ingredient("rated", 2, (12,)),
    _Ingredient("locked", 4, (6,), seconds=(0.01, 0.05), failures=(0, 0, 1)),
    _Ingredient("ordered", 8, (1, 1, 5), seconds=(0, 0.02), failures=(0, 0, 0, 0, 1, 3), ordered=True),
    _Ingredient("ordered_async", 4, (1, 5), seconds=(0, 0.02), failures=(0, 0, 0, 1), ordered=True),
    _Ingredient("ordered_expiring", 2, (1, 3), seconds=(0.02,), expires=(0.1, 1), ordered=True),
    _Ingredient("debounced", 16, (1, 1, 3), seconds=(0, 0.1), failures=(0, 0, 1), debounced=True, batched=0),
    _Ingredient("expiring", 5, (1, 10), seconds=(0, 0.1), failures=(0, 0, 1), expires=(0.02, 0.3, 1, 4)),
    _Ingredient("fair", 5, (1, 30), seconds=(0, 0, 0.02), failures=(0, 0, 0, 1)),
    _Ingredient("answer", 8, (1, 20, 60), failures=(0, 0, 0, 1)),
    _Ingredient("answer_async", 2, (1, 20), seconds=(0, 0.05), failures=(0, 0, 1)),
    _Ingredient("answer_slow", 3, (1, 3), seconds=(0.1, 0.3), failures=(0, 0, 1)),
    _Ingredient("answer_medium", 2, (12,)),
    _Ingredient("answer_large", 2, (1, 6), failures=(0, 0, 1)),
    _Ingredient("adding", 3, (1, 4), seconds=(0, 0.05), failures=(0, 0, 1, 3), batched=1),
    _Ingredient("paged", 2, (1, 3), seconds=(0, 0.05), failures=(0, 1, 2)),
    _Ingredient("paged_async", 2, (1, 8), seconds=(0, 0.05), failures=(0, 1, 2)),
    _Ingredient("paged_once", 1, (1,), seconds=(0.05,), failures=(0, 0, 1)),
    _Ingredient(WORKFLOW, 10, (1,), batched=0),
)
_ROUTES = (*[Route.OWN_CONNECTION] * 4, Route.COMMIT, Route.COMMIT, Route.ROLL_BACK)

_RECALLED = {
    Moment.WAITING: ("answer_slow", "answer_async"),
    Moment.LIMITED: ("grouped", "locked"),
    Moment.DELAYED: ("answer", "answer_async"),
    Moment.CLAIMED: ("answer",),
    Moment.RUNNING: ("answer_slow", "answer_async"),
    Moment.ENDING: ("answer_slow", "answer_async"),
    Moment.STOPPING: ("stopping",),
    Moment.BURIED: (terms.BLOCKER,),
}
_JOBS_PER_RECALL = 75
_JOBS_PER_TURN = 300
_SHARED_KEY = "shared"  # the one order key that lasts for the whole run, and that several threads dispatch to


def draw(seed: int, jobs: int, rounds: int, faults: Sequence[FaultKind] = FAULTS) -> list[Act]:
    """Each round has each fault once, and of all three outages one outlasts the lease."""
    chance = random.Random(seed)
    share, extra = divmod(jobs, rounds * len(faults))
    acts: list[Act] = []
    for _ in range(rounds):
        lengths = dict(zip(OUTAGES, chance.sample(_OUTAGE_SECONDS, len(OUTAGES)), strict=True))
        for fault in chance.sample(faults, len(faults)):
            load = orders(chance, share + (len(acts) < extra))
            cut = int(len(load) * chance.uniform(0.2, 0.6))
            choice, recalls = chance.getrandbits(32), _recalls(chance, share // _JOBS_PER_RECALL)
            turns = list(itertools.islice(itertools.cycle(Turn), share // _JOBS_PER_TURN))
            chance.shuffle(turns)
            acts.append(Act(fault, load[:cut], load[cut:], lengths.get(fault, 0), choice, recalls, turns))
    return acts


def _recalls(chance: random.Random, count: int) -> list[Recall]:
    """The moments take turns. Only jobs that are never buried get dependants, which would wait for ever."""
    drawn = []
    for moment in itertools.islice(itertools.cycle(Moment), count):
        handler = chance.choice(_RECALLED[moment])
        dependants = chance.choice((0, 2)) if handler in terms.ANSWERS else 0
        key = _SHARED_KEY if moment is Moment.WAITING else _new_key(chance)
        ordered = moment is not Moment.CLAIMED and chance.choice((True, False))  # a key's jobs share no batch
        ordered |= moment is Moment.BURIED
        batched = moment is not Moment.BURIED and chance.random() < 1 / 3
        drawn.append(Recall(moment, handler, dependants, key if ordered else None, batched))
    chance.shuffle(drawn)
    return drawn


def _new_key(chance: random.Random) -> str:
    return f"{chance.getrandbits(48):x}"


def orders(chance: random.Random, jobs: int) -> list[Order]:
    """For exactly this many jobs. Every ingredient is among them, if there is room."""
    drawn = []
    owed = list(reversed(_MIX))
    # New keys for each load, so that each fault meets the last update of some.
    keys = [_new_key(chance) for _ in range(2)]
    while jobs:
        kind = owed.pop(0) if owed else chance.choices(_MIX, [each.weight for each in _MIX])[0]
        arguments = {"seconds": chance.choice(kind.seconds), "failures": chance.choice(kind.failures)}
        order = Order(
            *(kind.handler, min(chance.choice(kind.counts), jobs), arguments, chance.choice(_ROUTES)),
            order_key=chance.choice((*keys, _SHARED_KEY)) if kind.ordered else None,
            debounce_key=chance.choice(keys) if kind.debounced else None,
            expires=chance.choice(kind.expires),
            batched=chance.random() < kind.batched,
        )
        if order.route is Route.ROLL_BACK:
            owed.append(kind)
        if order.jobs <= jobs:
            drawn.append(order)
            jobs -= order.jobs
    chance.shuffle(drawn)
    return drawn
