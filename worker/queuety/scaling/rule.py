"""The scaling rule, shared by the operator and by local pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from queuety.limits.group_state import GroupState, GroupStates
from queuety.models import Catalog, Closure, Closures, Handler, Limits, Pace, Profile, Reason, collate, fold

_STRAY_SECONDS = 3  # for so long a job that this pool does not know is left to others


@dataclass(frozen=True, slots=True)
class Lane:
    """The ready jobs of one queue, priority, handler and group."""

    queue: str
    handler: str
    ready: int
    oldest_seconds: float = 0
    capped: bool = False  # the count stopped short
    limits: Limits = Limits()
    checked: bool = True


@dataclass(frozen=True, slots=True)
class Running:
    """Jobs of one kind that one worker has claimed. Those that are prefetched may take no slot yet."""

    queue: str
    handler: str
    group: str | None = None
    worker: str | None = None  # None for PHP's
    jobs: int = 1
    slots: int = 1  # that they take
    cost: int = 1
    abandoned: bool = False  # its lease has lapsed, so it waits for recovery
    abandoned_seconds: int = 0  # for how long, if it is


@dataclass(frozen=True, slots=True)
class DueSchedule:
    """It stands for the stored schedules of one handler and queue."""

    handler: str
    queue: str
    is_overdue: bool = False


@dataclass(frozen=True, slots=True)
class Backlog:
    """One reading of some queues. Running jobs are those of all queues, since groups span them."""

    queues: tuple[str, ...]
    lanes: tuple[Lane, ...] = ()
    running: tuple[Running, ...] = ()
    paused: frozenset[str] = frozenset()
    closures: Closures = field(default_factory=Closures)
    group_states: GroupStates = field(default_factory=GroupStates)
    paces: Mapping[str, list[Pace]] = field(default_factory=dict)
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    chores_due: bool = False  # only a worker can move things on: recovery, or a release of dependants
    schedules_due: frozenset[str] = frozenset()  # their versions
    stored_due: tuple[DueSchedule, ...] = ()  # of all queues
    upcoming: tuple[Lane, ...] = ()  # jobs that fall due soon
    upcoming_seconds: float = 0  # over so long a time


@dataclass(frozen=True, slots=True)
class Load:
    """Of one pool. A worker that has been replaced, and only finishes its jobs, is no part of it."""

    children: int = 0  # worker processes
    busy: int = 0  # those that run any job
    short_of_memory: int = 0  # those that have a free slot, and leave a ready job for lack of memory
    draining: bool = False
    concurrency: int = 1  # the slots of each worker
    busy_slots: int = 0
    short_of_cpu: int = 0  # workers that take no more jobs for lack of CPU
    held_slots: int = 0  # free slots that stay empty for lack of CPU or memory, or after a crash

    @property
    def slots(self) -> int:
        return self.children * self.concurrency


@dataclass(frozen=True, slots=True)
class Demand:
    slots: int
    running: int  # slots at work in these queues
    runnable: int  # ready jobs that could start, given slots
    oldest_seconds: float
    capped: bool
    overdue: bool  # a capped lane's head has waited past the target, so `slots` may be too few
    paused: int
    blocked: Mapping[Reason, int]
    unknown: Mapping[str, int]  # by handler
    schedule_due: bool = False
    unknown_scheduled: frozenset[str] = frozenset()  # the handlers that it lacks for overdue stored schedules
    chore_due: bool = False  # it needs a worker with no ready job: for a schedule, or to move jobs on
    oldest_unlimited_seconds: float = 0  # of the jobs that no limit holds back
    ready_slots: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by folded queue and handler
    is_shared: bool = False  # `slots` is only this pool's part


def demand(
    backlog: Backlog,
    catalog: Catalog | None,
    target_seconds: float,
    *,
    own: Container[str | None] | None = None,
) -> Demand:
    """Slots wanted: the running jobs, and enough to start the ready ones within the target.

    With no catalog every handler counts as known. Given the names of a pool's `own` workers, the jobs
    that others run use up limits but ask for no slot.
    """
    served = {fold(queue) for queue in backlog.queues}
    running = sum(
        job.slots
        for job in backlog.running
        if fold(job.queue) in served and not job.abandoned and (own is None or job.worker in own)
    )
    room = _Room(backlog, catalog, target_seconds)
    blocked: Counter[Reason] = Counter()
    unknown: Counter[str] = Counter()
    wanted: dict[tuple[str, str], float] = defaultdict(float)
    oldest = oldest_unlimited = 0.0
    runnable = paused = 0
    overdue = has_strays = False
    for lane in backlog.lanes:
        handler = catalog.handlers.get(fold(lane.handler)) if catalog else Handler(lane.handler)
        if fold(lane.queue) in backlog.paused:
            paused += lane.ready
        elif handler is None:
            unknown[lane.handler] += lane.ready
            has_strays |= bool(catalog and catalog.buries_unknown) and lane.oldest_seconds > _STRAY_SECONDS
        elif closure := _closure(backlog, lane, handler):
            blocked[closure.reason] += lane.ready
        else:
            share, reason = room.take(lane, handler)
            if reason and not share:
                blocked[reason] += lane.ready
                continue
            wanted[fold(lane.queue), fold(lane.handler)] += share
            runnable += lane.ready
            oldest = max(oldest, lane.oldest_seconds)
            oldest_unlimited = max(oldest_unlimited, 0 if reason else lane.oldest_seconds)
            overdue |= lane.capped and not reason and lane.oldest_seconds > target_seconds
    slots = running + math.ceil(round(sum(wanted.values()), 6))
    schedule_due = bool(catalog and catalog.schedules & backlog.schedules_due)
    # An overdue one may name a queue that a release has moved its job from.
    stored = [each for each in backlog.stored_due if fold(each.queue) in served or each.is_overdue]
    lacking = [each for each in stored if catalog and fold(each.handler) not in catalog.handlers]
    schedule_due |= (
        len(lacking) < len(stored) if catalog else any(fold(each.queue) in served for each in stored)
    )
    return Demand(
        slots=max(slots, int(bool(runnable) or backlog.chores_due or schedule_due or has_strays)),
        running=running,
        runnable=runnable,
        oldest_seconds=oldest,
        capped=any(lane.capped for lane in backlog.lanes),
        overdue=overdue,
        paused=paused,
        blocked=blocked,
        unknown=unknown,
        schedule_due=schedule_due,
        unknown_scheduled=frozenset(
            each.handler for each in lacking if each.is_overdue and fold(each.queue) in served
        ),
        chore_due=backlog.chores_due or schedule_due,
        oldest_unlimited_seconds=oldest_unlimited,
        ready_slots=wanted,
    )


def _closure(backlog: Backlog, lane: Lane, handler: Handler) -> Closure | None:
    of_handler = backlog.closures.of(lane.queue, lane.limits.group, handler.name, lane.handler)
    return of_handler or _group_state(backlog, lane, handler).closure(lane.handler, handler.group_rates)


def _group_state(backlog: Backlog, lane: Lane, handler: Handler) -> GroupState:
    return backlog.group_states.of(lane.handler, lane.limits.group or handler.limits.group)


def demand_ahead(
    backlog: Backlog,
    catalog: Catalog | None,
    target_seconds: float,
    *,
    own: Container[str | None] | None = None,
) -> Demand:
    """That of the upcoming jobs. They come over time, and get the slots of the quick jobs that run now."""
    seconds = max(target_seconds, backlog.upcoming_seconds)
    staying = tuple(
        job
        for job in backlog.running
        if not (profile := backlog.profiles.get(fold(job.handler))) or profile.mean_seconds > seconds
    )
    ahead = replace(
        backlog,
        lanes=backlog.upcoming,
        running=staying,
        chores_due=False,
        schedules_due=frozenset(),
        stored_due=(),
    )
    return demand(ahead, catalog, seconds, own=own)


class _Room:
    """What the shared limits have left, handed out lane by lane."""

    def __init__(self, backlog: Backlog, catalog: Catalog | None, target_seconds: float) -> None:
        self._backlog = backlog
        self._budgets = (catalog or Catalog({})).budgets
        self._target = target_seconds
        self._used: dict[tuple[str, str], float] = {}
        for job in backlog.running:
            self._use(job.queue, job.handler, job.group, job.jobs, job.cost)

    def take(self, lane: Lane, handler: Handler) -> tuple[float, Reason | None]:
        """The slots that this lane can use, and the limit that holds it to that, if one does."""
        state = _group_state(self._backlog, lane, handler)
        limits = state.applied_to(lane.limits.completed_by(handler.limits, checked=lane.checked))
        group_rates = state.rates(handler.group_rates) if limits.group else ()
        profile = self._backlog.profiles.get(fold(lane.handler))
        seconds = max(profile.mean_seconds, 0.001) if profile else None
        share = lane.ready * (min(1, seconds / self._target) if seconds and self._target else 1)
        reason = None
        for bound, why in self._bounds(lane.queue, handler, limits, seconds):
            if bound < share:
                share, reason = max(bound, 0), why
        for rate in group_rates:
            # Not rounded up, since a thousand slow groups may need one slot between them.
            at_once = rate.capacity * seconds / (rate.window or 1) if seconds else 1
            if (bound := at_once - self._used.get(("group", collate(limits.group or "")), 0)) < share:
                share, reason = max(bound, 0), Reason.RATE
        self._use(lane.queue, handler.name, limits.group, share, share * limits.cost)
        return share, reason

    def _bounds(
        self, queue: str, handler: Handler, limits: Limits, seconds: float | None
    ) -> list[tuple[float, Reason]]:
        bounds = []
        group = collate(limits.group or "")
        if group and limits.limit:
            bounds.append((limits.limit - self._used.get(("group", group), 0), Reason.CONCURRENCY))
        for kind, name, budget in (
            ("group cost", group, self._budgets.of_group(limits.group)),
            ("queue cost", fold(queue), self._budgets.of_queue(queue)),
        ):
            if budget and limits.cost:
                used = self._used.get((kind, name), 0)
                fits = (budget - used) // limits.cost
                bounds.append((fits if used else max(fits, 1), Reason.BUDGET))  # one too big runs alone
        busy = self._used.get(("handler", fold(handler.name)), 0)
        for pace in (*handler.paces, *self._backlog.paces.get(fold(handler.name), ())):
            if pace.window is None:
                bounds.append((pace.capacity - busy, Reason.LOCK))
            else:
                # Little's law. With no history yet, one worker finds out how long a job takes.
                at_once = math.ceil(pace.capacity * seconds / pace.window) if seconds else 1
                bounds.append((at_once - busy, Reason.RATE))
        return bounds

    def _use(self, queue: str, handler: str, group: str | None, jobs: float, cost: float) -> None:
        for key, amount in (
            (("handler", fold(handler)), jobs),
            (("queue cost", fold(queue)), cost),
            (("group", collate(group or "")), jobs),
            (("group cost", collate(group or "")), cost),
        ):
            self._used[key] = self._used.get(key, 0) + amount


def workers_wanted(
    need: Demand, pods: Sequence[Load] = (), *, concurrency: int = 1, asked: int, started: int
) -> int:
    """The workers that an operator's pool wants, given the loads of its pods that claim jobs.

    A worker that memory keeps idle is no capacity, so its share is wanted again in another pod.
    """
    floor = _doubled(need, asked, started)
    if concurrency == 1:
        idle = sum(pod.children - pod.busy for pod in pods if pod.short_of_memory)
        return max(need.slots, floor) + (idle if need.runnable else 0)
    return max(_workers_for(need, [_sharing_memory(pod) for pod in pods], concurrency), floor)


def local_workers_wanted(need: Demand, load: Load, *, asked: int) -> int:
    """The workers that a local pool wants, before its bounds and its idle grace.

    Jobs that other pools or replaced workers run need no slot here, and one more worker brings no more
    memory. `load.children` counts the workers that have started up.
    """
    elsewhere = max(need.running - load.busy_slots, 0)
    own = without_running(need, elsewhere)
    wanted = own.slots if load.concurrency == 1 else _workers_for(own, [load], load.concurrency)
    wanted = max(wanted, _doubled(need, asked, load.children) - elsewhere // load.concurrency)
    return min(wanted, load.children) if load.short_of_memory else wanted


def without_running(need: Demand, slots: int) -> Demand:
    """The demand, less some running jobs that take none of the pool's slots."""
    return replace(need, slots=need.slots - slots, running=need.running - slots)


def _doubled(need: Demand, asked: int, started: int) -> int:
    """Behind an overdue capped lane the pool doubles each time that all it asked for has started."""
    if not need.overdue:
        return 0
    return 2 * asked if started >= asked else asked


def _sharing_memory(pod: Load) -> Load:
    """A pod's workers share its memory: what keeps one free slot empty would keep any."""
    if not pod.short_of_memory:
        return pod
    return replace(pod, short_of_memory=pod.children, held_slots=pod.slots - pod.busy_slots)


def _workers_for(need: Demand, loads: Sequence[Load], concurrency: int) -> int:
    """Turn slots into workers.

    A worker with held slots is full, however few jobs it runs, so it is wanted for those alone. The other
    jobs fill the other workers. What is left goes to new workers, at the rate that the present ones manage.
    """
    full = their_jobs = open_slots = 0
    for load in loads:
        held = max(load.short_of_cpu, load.short_of_memory, math.ceil(load.held_slots / load.concurrency))
        full += held
        their_jobs += held * load.concurrency - load.held_slots
        open_slots += (load.children - held) * concurrency
    their_jobs = min(their_jobs, need.running)  # a load may be a second older than the demand
    other_jobs = need.running - their_jobs
    ready = need.slots - need.running
    left = max(ready - max(open_slots - other_jobs, 0), 0)
    others = (other_jobs + ready - left) / concurrency + left / _slots_managed(loads, concurrency)
    return (full if need.runnable else min(full, their_jobs)) + math.ceil(round(others, 6))


def _slots_managed(loads: Sequence[Load], concurrency: int) -> float:
    """The slots that CPU and memory let a worker use, as a mean, so that one among many counts for little.

    Slots that are held after a crash say nothing about a new worker.
    """
    usable = 0
    for load in loads:
        short = min(load.short_of_cpu + load.short_of_memory, load.children)
        jobs_of_short = max(short * load.concurrency - load.held_slots, 0)
        usable += min(jobs_of_short, short * concurrency) + (load.children - short) * concurrency
    workers = sum(load.children for load in loads)
    return max(usable / workers, 1) if workers else concurrency


@dataclass(frozen=True, slots=True)
class Peaks:
    """The highest sizes wanted during the idle grace: growth is immediate, and shrinking waits."""

    seen: tuple[tuple[float, int], ...] = ()  # (when, size), sizes falling

    def after(self, now: float, size: int, grace_seconds: float) -> "Peaks":
        higher = tuple((at, old) for at, old in self.seen if old > size and now - at < grace_seconds)
        return Peaks((*higher, (now, size)))

    @property
    def highest(self) -> int:
        return self.seen[0][1] if self.seen else 0
