"""One turn's decisions about a pool, from what was observed and from the plan before."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from queuety import wording
from queuety.models import fold
from queuety_operator.planning import budget, canary, pacing, protection, releases, retirement, sizing
from queuety_operator.planning.budget import Budget
from queuety_operator.planning.manifests import Rollout, Strategy, release_key, template_key
from queuety_operator.planning.objects import Deployment, Pod
from queuety_operator.planning.observation import Cause, Claim, Observation, Offer, Problem, Reading, Trial
from queuety_operator.planning.patience import StartTimes
from queuety_operator.planning.protection import Protection
from queuety_operator.planning.releases import Release
from queuety_operator.planning.retirement import Step
from queuety_operator.planning.sizing import Size


class Missing(Enum):
    """What has to be observed too, before there can be a plan. A pool at rest needs none of it."""

    CONNECTIONS = auto()
    PODS = auto()
    NODES = auto()


@dataclass(frozen=True)
class Plan:
    size: Size | None = None  # None only before the first turn
    rollout: Rollout | None = None  # None where the Deployment is not ours to write
    step: Step | None = None  # None where it is not ours to scale
    protection: Protection | None = None  # None where the pods' marks stay as they are
    release: Release = field(default_factory=Release)
    start_times: StartTimes = field(default_factory=StartTimes)
    problem: Problem | None = None  # with the Deployment
    budget: Budget | None = None  # as it was last worked out
    trial: Trial | None = None
    canary_step: Step | None = None  # None where the canary stays as it is
    pods_seen_at: str | None = None  # the Deployment's version, if its pods then needed no further look
    # For the other pools.
    offer: Offer | None = None
    claim: Claim | None = None


@dataclass(frozen=True)
class _Extras:
    """The pods that need connections beside those of the pool's size."""

    draining: int
    busy: int  # of those, the ones that will not be gone in a moment
    displaced: frozenset[str]
    canaries: int
    in_release: bool

    def count(self, draining: int) -> int:
        return max(draining, self.in_release) + len(self.displaced) + self.canaries


def plan(seen: Observation, last: Plan) -> Plan | Missing:
    pool, deployment, reading = seen.pool, seen.deployment, seen.reading
    has_pods = pool.owns_pods and deployment is not None and not seen.foreign
    if has_pods and seen.protects and deployment and deployment.pods and seen.nodes is None:
        return Missing.PODS if seen.pods is None else Missing.NODES
    if has_pods and deployment and seen.pods is None and _pods_matter(seen, deployment, last):
        return Missing.PODS
    made = Plan(
        rollout=_rollout(seen) if pool.owns_pods and not seen.foreign else None,
        release=releases.progress(seen, last.release),
        start_times=_start_times(seen, last.start_times),
        problem=seen.foreign or seen.contested or seen.rejection,
        budget=last.budget,
        trial=canary.judge(seen),
        pods_seen_at=_pods_seen_at(seen, last),
        claim=last.claim,
    )
    size = wish = _size(seen, last, made.trial)
    extras = _extras(seen, made)
    if reading and _connections_matter(seen, reading, wish, extras, last):
        if seen.connections is None:
            return Missing.CONNECTIONS
        made = replace(made, budget=(allowed := budget.plan(seen, reading, last.budget)))
        size = _within(allowed, wish, extras, seen)
    if has_pods and deployment and seen.pods is None and size.pods < deployment.replicas:
        return Missing.PODS
    made = replace(made, size=size)
    if reading and seen.pods is not None:
        made = replace(made, protection=protection.plan(seen, reading) if seen.protects else Protection())
    if problem := seen.foreign or seen.contested:
        # Two writers would undo each other's sizes, and interrupt jobs as they did.
        held = Size(deployment.replicas if deployment else 0, problem.message, size.demand)
        return replace(made, size=held)
    if deployment:
        made = _with_canary(_with_step(made, seen, deployment, size, extras), seen, deployment, extras)
    return _with_offer(_with_claim(made, seen, reading, wish, extras), seen, size) if reading else made


def is_at_rest(seen: Observation, made: Plan) -> bool:
    """Then the next plan is the same, unless a job comes or an object changes. Time alone changes nothing."""
    deployment, reading, size, spec = seen.deployment, seen.reading, made.size, seen.pool.spec
    if not (deployment and reading and size and size.demand) or made.problem or made.release.pending:
        return False
    has_work = size.demand.slots or size.demand.running or reading.backlog.lanes or reading.backlog.upcoming
    is_watched = (
        (seen.protects and deployment.pods)
        or made.trial
        or seen.no_room
        or size.held_by
        or not reading.published
    )
    is_least = deployment.settled and deployment.replicas == size.pods == spec.min_replicas * (
        not spec.suspend
    )
    is_changing = seen.pool.owns_pods and _pods_matter(seen, deployment, made)
    return is_least and not (has_work or is_watched or is_changing)


def _size(seen: Observation, last: Plan, trial: Trial | None) -> Size:
    pool, deployment, reading = seen.pool, seen.deployment, seen.found
    if not isinstance(reading, Reading):
        return sizing.hold(pool, reading, deployment.replicas if deployment else None)
    size = sizing.size(
        *(pool, reading, last.size),
        replicas=deployment.replicas if deployment else 0,
        ready=deployment.ready if deployment else 0,
        now=seen.now,
        start_seconds=last.start_times.seconds,
        offer=last.offer,
        peers=seen.peers,
    )
    if trial and canary.is_running(seen, trial):
        if trial.old_pods is not None and max(size.pods, 1) > trial.old_pods:
            return replace(size, pods=trial.old_pods, reason="The canary needs one pod's place in a quota.")
        if not size.pods:
            return replace(size, pods=1, reason="One old pod runs, for the canary to be compared with.")
    if not size.pods and releases.needs_trial(seen, last.release):
        return replace(size, pods=1, reason="One pod runs to try the new login.")
    return size


def _extras(seen: Observation, made: Plan) -> _Extras:
    pods, deployment, reading = seen.pods or (), seen.deployment, seen.reading
    draining = [pod for pod in pods if pod.terminating and not pod.ended]
    live = [pod for pod in pods if not pod.terminating]
    is_changing = deployment and (deployment.rolling_out or not _has_begun(seen, deployment, made.rollout))
    tried = seen.canary.deployment
    canaries = sum(not pod.ended for pod in seen.canary.pods), tried.replicas if tried else 0
    return _Extras(
        draining=len(draining),
        busy=sum(retirement.is_busy(pod, reading) for pod in draining) if reading else 0,
        displaced=protection.displaced(live, seen.nodes or {}),
        canaries=max(*canaries, canary.is_running(seen, made.trial) and not seen.no_room),
        in_release=bool(
            made.rollout and deployment and deployment.replicas and (is_changing or _old(seen, made))
        ),
    )


def _connections_matter(seen: Observation, reading: Reading, wish: Size, extras: _Extras, last: Plan) -> bool:
    replicas = seen.deployment.replicas if seen.deployment else 0
    is_at_work = replicas and (last.budget is None or reading.backlog.running or last.pods_seen_at is None)
    return bool(wish.pods > replicas or extras.count(extras.draining) or is_at_work)


def _within(allowed: Budget, wish: Size, extras: _Extras, seen: Observation) -> Size:
    present = max((seen.deployment.replicas if seen.deployment else 0) - len(extras.displaced), 0)
    kept = max(min(present, allowed.kept - extras.count(extras.busy)), 0)
    if not seen.knows_claims:
        return wish if wish.pods <= present else replace(wish, pods=present)
    if wish.pods <= (most := max(allowed.pods - extras.count(extras.draining), kept)):
        return wish
    others = "a release" if extras.in_release or extras.canaries else "pods that are draining"
    ceiling = "maxConnections" if allowed.ceiling.reason == "PoolBudget" else "the server's max_connections"
    beside = f" beside {others}" * bool(extras.count(extras.draining))
    reason = f"The pool wants {wording.count(wish.pods, 'pod')}, but {ceiling} has room for {most}{beside}."
    return replace(wish, pods=most, reason=reason, held_by=allowed.ceiling)


def _pods_matter(seen: Observation, deployment: Deployment, last: Plan) -> bool:
    workers = seen.reading.workers if seen.reading else ()
    return (
        deployment.version != last.pods_seen_at
        or not deployment.settled
        or not releases.is_finished(seen, last.release)
        or bool(last.start_times.starting)
        or seen.canary.is_present
        or any(worker.retiring for worker in workers)
        or len({worker.identity.pod for worker in workers}) > deployment.pods
    )


def _pods_seen_at(seen: Observation, last: Plan) -> str | None:
    if seen.pods is None:
        return last.pods_seen_at
    is_over = all(pod.ended or not pod.terminating for pod in seen.pods) and not seen.canary.pods
    return seen.deployment.version if seen.deployment and is_over else None


def _start_times(seen: Observation, last: StartTimes) -> StartTimes:
    if seen.fault and seen.fault.cause is not Cause.TABLES:
        return StartTimes(last.samples)  # a pod that waits for the database is not slow
    return last if seen.pods is None else last.after(seen.pods)


def _rollout(seen: Observation) -> Rollout:
    """Pods are rolled onto a rotated Secret only once it has been seen to work."""
    before, logged_in = seen.deployment, not seen.fault or seen.fault.cause is Cause.TABLES
    if seen.secrets and (logged_in or not before):
        digest = seen.secrets.digest
    else:
        digest = (before and before.credentials) or ""
    return Rollout(digest, seen.protects, before.strategy if before else Strategy())


def _version(seen: Observation, rollout: Rollout) -> tuple[str, str]:
    return release_key(template_key(seen.pool), protects=rollout.protects), rollout.credentials


def _has_begun(seen: Observation, deployment: Deployment, rollout: Rollout | None) -> bool:
    return not rollout or (deployment.template, deployment.credentials or "") == _version(seen, rollout)


def _old(seen: Observation, made: Plan) -> list[Pod]:
    version = _version(seen, made.rollout) if made.rollout else None
    return [p for p in seen.pods or () if not p.terminating and (p.template, p.credentials or "") != version]


def _with_step(made: Plan, seen: Observation, deployment: Deployment, size: Size, extras: _Extras) -> Plan:
    reading, pods = seen.reading, seen.pods or ()
    if reading is None:
        return replace(made, step=Step(size.pods))
    if made.rollout is None:
        return replace(made, step=retirement.foreign_step(size.pods, deployment, reading))
    connected = {worker.identity.pod for worker in (*reading.workers, *seen.canary.workers)}
    if (size.held_by and extras.busy) or (made.budget and len(connected) >= made.budget.kept):
        # A pod that starts now waits for room before it claims, and would never show itself idle.
        pods = tuple(replace(pod, starting=pod.starting and pod.name in connected) for pod in pods)
    strategy = _strategy(made, seen, deployment, size, extras)
    # Paused before its first new pod, a release is no obstacle to an ordinary scale-in.
    is_waiting = strategy.is_paused and not (deployment.updated and deployment.rolling_out)
    shrinking = replace(deployment, updated=deployment.pods) if is_waiting else deployment
    step = retirement.step(size.pods, shrinking, pods, reading, extras.displaced)
    if not strategy.is_paced:
        step, max_unavailable = releases.make_room(step, deployment, pods, reading)
        strategy = replace(strategy, max_unavailable=max_unavailable)
    elif not (is_waiting or extras.draining) and made.budget:
        is_stuck = pacing.is_stuck(deployment, strategy, made.budget.kept - extras.canaries)
        step = Step(deployment.replicas - 1) if is_stuck else step
    return replace(made, step=step, rollout=replace(made.rollout, strategy=strategy))


def _strategy(made: Plan, seen: Observation, deployment: Deployment, size: Size, extras: _Extras) -> Strategy:
    begun = _has_begun(seen, deployment, made.rollout)
    if begun and not deployment.observed:
        return deployment.strategy
    if made.budget is None or deployment.lacks_quota:  # a quota counts the pods that drain too
        return Strategy()
    room = made.budget.pods * seen.knows_claims - extras.draining - extras.canaries
    if not extras.in_release:
        return pacing.at_rest(max(size.pods, deployment.replicas), made.budget.kept)
    return pacing.in_release(deployment, _old(seen, made), size.pods, room, begun=begun)


def _with_canary(made: Plan, seen: Observation, deployment: Deployment, extras: _Extras) -> Plan:
    tried, reading = seen.canary, seen.reading
    if not (reading and tried.is_present and made.rollout):
        return made
    others = max(deployment.pods, made.step.replicas if made.step else 0) + extras.draining
    fits = seen.knows_claims and made.budget and others + extras.canaries <= made.budget.pods
    has_one = tried.deployment and tried.deployment.replicas
    can_start = not (tried.problem or seen.no_room)
    wanted = int(canary.is_running(seen, made.trial) and can_start and bool(has_one or fits))
    if not tried.deployment:
        return replace(made, canary_step=Step(wanted))
    own = replace(reading, workers=tried.workers)
    return replace(made, canary_step=retirement.step(wanted, tried.deployment, tried.pods, own))


def _with_claim(made: Plan, seen: Observation, reading: Reading, wish: Size, extras: _Extras) -> Plan:
    deployment, cost = seen.deployment, made.budget.of_pod if made.budget else 0
    replicas = made.step.replicas if made.step else made.size.pods if made.size else 0
    pods = max(replicas, deployment.pods if deployment else 0)
    if extras.in_release and made.rollout and deployment:
        strategy = made.rollout.strategy
        # Unless it is paced, all the old pods may drain beside all the new ones.
        surge = int(strategy.max_surge) * (not strategy.is_paused) if strategy.is_paced else replicas
        pods = max(pods, replicas + surge)
    wanted = min(wish.pods + extras.count(extras.busy), budget.own_limit(seen.pool.spec, cost or 1))
    reserved = (pods + extras.draining + extras.canaries) * cost
    return replace(
        made, claim=Claim(seen.pool.rank, cost or 1, int(wanted), reserved, budget.held(seen, reading))
    )


def _with_offer(made: Plan, seen: Observation, size: Size) -> Plan:
    pool, deployment, reading = seen.pool, seen.deployment, seen.reading
    assert reading and size.demand
    is_failing = (deployment and deployment.failure) or releases.failing(seen.pods or ())
    if pool.spec.suspend or made.problem or is_failing:
        return made
    offer = Offer(
        pool.rank,
        frozenset(map(fold, pool.spec.queues)),
        frozenset(reading.catalog.handlers) if reading.catalog else None,
        sizing.free_slots(pool, reading, size.demand),
    )
    return replace(made, offer=offer)
