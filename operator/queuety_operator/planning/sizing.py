"""How many pods a pool should have, and why."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from queuety import wording
from queuety.models import fold
from queuety.scaling.rule import Demand, Load, Peaks, demand, demand_ahead, without_running, workers_wanted
from queuety.scaling.sql.workers import Worker
from queuety_operator.planning import patience, sharing
from queuety_operator.planning.observation import Cause, Fault, Offer, Problem, Reading
from queuety_operator.planning.patience import Trend
from queuety_operator.planning.spec import Pool, PoolSpec

FIRST_LOOK_PAUSE = 300.0
LONGEST_LOOK_PAUSE = 6 * 3600.0

_LEAST_PATIENCE = 30  # with another pool on the same queue


@dataclass(frozen=True)
class Lookout:
    """An image's tag may have moved, so a handler missing from its catalog is worth a look now and then."""

    missing: frozenset[str] = frozenset()
    due: float = math.inf
    pause: float = FIRST_LOOK_PAUSE

    def after(self, now: float, unknown: frozenset[str], *, pod_is_up: bool) -> "Lookout":
        if not unknown:
            return Lookout()
        if not unknown <= self.missing:
            return Lookout(self.missing | unknown, due=now).after(now, unknown, pod_is_up=pod_is_up)
        if pod_is_up and self.due <= now:
            return Lookout(self.missing, now + self.pause, min(2 * self.pause, LONGEST_LOOK_PAUSE))
        return self


@dataclass(frozen=True)
class Size:
    """One decision. The next is made from it, and all of it can be rebuilt after a restart."""

    pods: int
    reason: str
    demand: Demand | None = None  # None while the database cannot be read
    peaks: Peaks | None = None  # None when there is no unbroken record of demand
    lookout: Lookout = field(default_factory=Lookout)
    needed: int = 0  # the pods for the present demand, before any bound
    trend: Trend | None = None  # None unless its pods are slow to start
    held_by: Problem | None = None  # the ceiling of connections that keeps it smaller than it wants to be


def hold(pool: Pool, fault: Fault, replicas: int | None) -> Size:
    """The size while the database cannot be read. `replicas` is None before there is a Deployment."""
    spec = pool.spec
    if replicas is None:
        replicas = 0 if spec.suspend else spec.min_replicas
    if fault.cause is Cause.TABLES and pool.owns_pods and spec.database.migrate and not spec.suspend:
        return Size(max(replicas, 1), "Tables are missing, and pods create them when they start.")
    return Size(replicas, "The database cannot be read, so the size stays as it is.")


def size(
    pool: Pool,
    reading: Reading,
    last: Size | None,
    *,
    replicas: int,
    ready: int,
    now: float,
    start_seconds: float | None = None,
    offer: Offer | None = None,
    peers: Sequence[Offer] = (),
) -> Size:
    spec, target = pool.spec, pool.spec.scaling.target_latency_seconds
    # A terminating pod is no replica, so its jobs are no demand for one.
    staying = [worker for worker in reading.workers if not worker.load.draining]
    claiming = [worker for worker in staying if not worker.retiring]
    own = {worker.identity.name for worker in staying} if pool.owns_pods else None
    own_part = partial(
        sharing.own_part, own=offer, peers=peers, patience=max(target, _LEAST_PATIENCE) + (start_seconds or 0)
    )
    need = own_part(demand(reading.backlog, reading.catalog, target, own=own))
    if spec.suspend:
        return Size(0, "The pool is suspended.", need, Peaks())

    # With no record, the present size counts as just wanted, less the pods that were on their way out.
    kept = max(replicas - len({worker.identity.pod for worker in staying if worker.retiring}), 0)
    peaks = last.peaks if last and last.peaks else Peaks().after(now, kept, 0)
    capacity = _Capacity(
        spec,
        [*(worker.load for worker in claiming), *reading.foreign_loads],
        reading.concurrency_of(pool),
        asked=min(peaks.highest, spec.max_replicas) * spec.workers_per_pod,
        started=sum(w.load.children for w in claiming) if pool.owns_pods else ready * spec.workers_per_pod,
    )
    present = without_running(need, _beyond_their_slots(staying, reading))
    needed = capacity.pods_for(present)
    wish = _Wish(needed, _work(need, capacity.describe(need, present), reading))

    trend = None
    if slow := patience.slow_start(spec.scaling, start_seconds):
        trend = ((last and last.trend) or Trend.level(now, need.running)).after(now, need.running, slow)
        risen = replace(present, slots=present.slots + trend.spare_slots) if need.slots else present
        # A slow pod would come too late for such a backlog, and then sit out its grace.
        in_time = claiming and patience.clears_in_time(spec.scaling, reading.backlog, need)
        wish = wish.for_slow_pods(capacity.pods_for(risen), replicas if in_time else None)
        needed = min(needed, wish.pods)

    soon = own_part(demand_ahead(reading.backlog, reading.catalog, target, own=own))
    ahead = math.ceil(soon.slots / capacity.concurrency / spec.workers_per_pod)
    if soon.runnable and ahead > wish.pods:
        wish = _Wish(ahead, f"Pods start ahead of {wording.count(soon.runnable, 'delayed job')}")

    unknown = frozenset(need.unknown if reading.published else ())
    lookout = (last.lookout if last else Lookout()).after(now, unknown, pod_is_up=bool(claiming))
    looking = not reading.published or lookout.due <= now
    wanted = min(max(wish.pods, int(looking)), spec.max_replicas)
    peaks = peaks.after(now, wanted, patience.idle_grace(spec.scaling, start_seconds))
    pods = max(min(peaks.highest, spec.max_replicas), spec.min_replicas)
    if looking and not needed and pods == 1:
        reason = "One pod runs to report which jobs its image knows."
    else:
        reason = f"{wish.cause}{_bound(spec, wish.pods, pods)}."
    return Size(pods, reason, need, peaks, lookout, needed, trend)


@dataclass(frozen=True)
class _Wish:
    """A number of pods, before the bounds and the idle grace."""

    pods: int
    cause: str

    def for_slow_pods(self, with_spare: int, enough: int | None) -> "_Wish":
        """`enough` is a size that will start the ready jobs in time."""
        if enough is not None and self.pods > enough:
            return _Wish(enough, f"{self.cause}, but the present pods will start them in time")
        if (spare := min(with_spare, with_spare if enough is None else enough) - self.pods) > 0:
            return _Wish(
                self.pods + spare,
                f"{self.cause}, and the rising load adds {wording.count(spare, 'spare pod')}",
            )
        return self


@dataclass(frozen=True)
class _Capacity:
    """Turns slots into workers and pods, by what the pool's present workers manage."""

    spec: PoolSpec
    loads: Sequence[Load]
    concurrency: int
    # In workers.
    asked: int
    started: int

    def workers_for(self, need: Demand) -> int:
        return workers_wanted(
            need, self.loads, concurrency=self.concurrency, asked=self.asked, started=self.started
        )

    def pods_for(self, need: Demand) -> int:
        return math.ceil(self.workers_for(need) / self.spec.workers_per_pod)

    def describe(self, need: Demand, present: Demand) -> str:
        spec, loads, concurrency, workers = self.spec, self.loads, self.concurrency, self.workers_for(present)
        text = wording.count(workers, "worker")
        if concurrency > 1:
            text = f"{wording.count(need.slots, 'slot')} in {text}"
            shortages = {
                "CPU": sum(load.short_of_cpu for load in loads),
                "memory": sum(load.short_of_memory for load in loads),
            }
            causes = [
                f"{wording.count(count, 'worker')} {'is' if count == 1 else 'are'} short of {resource}"
                for resource, count in shortages.items()
                if count
            ]
            if causes and workers > math.ceil(need.slots / concurrency):
                text += f", because {' and '.join(causes)}"
        if spec.concurrency not in (None, concurrency):
            text += f" (the image runs with concurrency {concurrency}, not {spec.concurrency})"
        return text


def free_slots(pool: Pool, reading: Reading, need: Demand) -> int:
    """Those that it would have at its maximum size."""
    spec, held = pool.spec, sum(worker.load.held_slots for worker in reading.workers)
    return max(
        spec.max_replicas * spec.workers_per_pod * reading.concurrency_of(pool) - need.running - held, 0
    )


def _beyond_their_slots(pods: Sequence[Worker], reading: Reading) -> int:
    """A replaced worker finishes its jobs beside its successor, and those jobs need no further pod."""
    served = set(map(fold, reading.backlog.queues))
    running: Counter[str | None] = Counter()
    for job in reading.backlog.running:
        if fold(job.queue) in served and not job.abandoned:
            running[job.worker] += job.slots
    return sum(
        max(running[pod.identity.name] - pod.load.slots, 0) for pod in pods if pod.load.concurrency > 1
    )


def _work(need: Demand, capacity: str, reading: Reading) -> str:
    if need.running or need.runnable:
        ready = f"{need.runnable}{'+' if need.capped and need.runnable else ''}"
        text = (
            f"{need.running} running and {ready} ready jobs need {capacity}{' of this pool' * need.is_shared}"
        )
    elif need.schedule_due:
        text = "A schedule is due, or soon will be"
    elif reading.backlog.chores_due:
        text = "Jobs wait for a worker to recover or release them"
    else:
        text = "No job can run" if reading.backlog.lanes else "No job is ready"
    held = {f"held by {reason}": count for reason, count in sorted(need.blocked.items())}
    held |= {"paused": need.paused, "unknown to the image": sum(need.unknown.values())}
    aside = ", ".join(f"{count} {why}" for why, count in held.items() if count)
    return f"{text} ({aside})" if aside else text


def _bound(spec: PoolSpec, needed: int, pods: int) -> str:
    if needed > pods:
        return f", but maxReplicas is {pods}"
    if needed == pods:
        return ""
    if pods == spec.min_replicas:
        return f", and minReplicas is {pods}"
    return f", and the idle grace keeps {wording.count(pods, 'pod')}"
