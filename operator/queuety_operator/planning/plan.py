"""One turn's decisions about a pool, from what was observed and from the plan before."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from queuety.models import fold
from queuety_operator.planning import protection, releases, retirement, sharing, sizing
from queuety_operator.planning.objects import Deployment
from queuety_operator.planning.observation import Cause, Observation, Offer, Problem, Reading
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
class Rollout:
    """What the Deployment is to have, beside the pool's spec."""

    credentials: str = field(repr=False)
    protects: bool = False
    max_unavailable: int = 0


@dataclass(frozen=True)
class Plan:
    size: Size | None = None  # None only before the first turn
    rollout: Rollout | None = None  # None where the Deployment is not ours to write
    step: Step | None = None  # None where it is not ours to scale
    protection: Protection | None = None  # None where the pods' marks stay as they are
    release: Release = field(default_factory=Release)
    start_times: StartTimes = field(default_factory=StartTimes)
    problem: Problem | None = None  # with the Deployment
    # For the other pools.
    offer: Offer | None = None
    reserved_connections: int = 0


def plan(seen: Observation, last: Plan) -> Plan | Missing:
    pool, deployment = seen.pool, seen.deployment
    has_pods = pool.owns_pods and deployment is not None and not seen.foreign
    if has_pods and seen.protects and deployment and deployment.pods and seen.nodes is None:
        return Missing.PODS if seen.pods is None else Missing.NODES
    size = _size(seen, last)
    if isinstance(size, Missing):
        return size
    if has_pods and deployment and seen.pods is None and _pods_matter(seen, deployment, size, last):
        return Missing.PODS
    made = Plan(
        size,
        rollout=_rollout(seen) if pool.owns_pods and not seen.foreign else None,
        release=releases.progress(seen, last.release),
        start_times=_start_times(seen, last.start_times),
        problem=seen.foreign or seen.contested or seen.rejection,
    )
    if seen.reading and seen.pods is not None:
        wanted = protection.plan(pool, seen.pods, seen.reading) if seen.protects else Protection()
        made = replace(made, protection=wanted)
    if problem := seen.foreign or seen.contested:
        # Two writers would undo each other's sizes, and interrupt jobs as they did.
        return replace(
            made, size=Size(deployment.replicas if deployment else 0, problem.message, size.demand)
        )
    if deployment:
        made = _with_step(made, seen, deployment, size)
    return _with_offer(made, seen, size) if seen.reading else made


def _size(seen: Observation, last: Plan) -> Size | Missing:
    pool, deployment, reading = seen.pool, seen.deployment, seen.found
    if not isinstance(reading, Reading):
        return sizing.hold(pool, reading, deployment.replicas if deployment else None)
    replicas, ready = (deployment.replicas, deployment.ready) if deployment else (0, 0)
    size = sizing.size(
        *(pool, reading, last.size),
        replicas=replicas,
        ready=ready,
        now=seen.now,
        start_seconds=last.start_times.seconds,
        offer=last.offer,
        peers=seen.peers,
    )
    if not size.pods and releases.needs_trial(seen, last.release):
        size = replace(size, pods=1, reason="One pod runs to try the new login.")
    # A pod that is to leave its node is among the replicas, and its successor needs connections too.
    kept = max(replicas - len(_displaced(seen)), 0)
    if size.pods <= kept:
        return size
    if (connections := seen.connections) is None:
        return Missing.CONNECTIONS
    of_pod = sharing.connections_of_pod(pool.spec, reading.concurrency_of(pool))
    reserved = seen.reserved_connections + max(replicas - ready, 0) * of_pod
    if size.pods <= (most := kept + sharing.room_for_pods(connections, reserved, of_pod)):
        return size
    ceiling = f"another pod would leave the database under a tenth of its {connections.most} connections"
    return replace(
        size, pods=most, reason=f"{size.reason.removesuffix('.')}; it stays at {most}, since {ceiling}."
    )


def _displaced(seen: Observation) -> frozenset[str]:
    return protection.displaced([pod for pod in seen.pods or () if not pod.terminating], seen.nodes or {})


def _pods_matter(seen: Observation, deployment: Deployment, size: Size, last: Plan) -> bool:
    return (
        size.pods < deployment.replicas
        or not deployment.settled
        or not releases.is_finished(seen, last.release)
        or bool(last.start_times.starting)
        or any(worker.retiring for worker in (seen.reading.workers if seen.reading else ()))
    )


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
    return Rollout(digest, seen.protects, before.max_unavailable if before else 0)


def _with_step(made: Plan, seen: Observation, deployment: Deployment, size: Size) -> Plan:
    reading, pods = seen.reading, seen.pods or ()
    if reading is None:
        return replace(made, step=Step(size.pods))
    if made.rollout is None:
        return replace(made, step=retirement.foreign_step(size.pods, deployment, reading))
    step = retirement.step(size.pods, deployment, pods, reading, _displaced(seen))
    step, max_unavailable = releases.make_room(step, deployment, pods, reading)
    return replace(made, step=step, rollout=replace(made.rollout, max_unavailable=max_unavailable))


def _with_offer(made: Plan, seen: Observation, size: Size) -> Plan:
    pool, deployment, reading = seen.pool, seen.deployment, seen.reading
    assert reading and size.demand
    concurrency, spec = reading.concurrency_of(pool), pool.spec
    unready = max(
        (made.step.replicas if made.step else size.pods) - (deployment.ready if deployment else 0), 0
    )
    made = replace(made, reserved_connections=unready * sharing.connections_of_pod(spec, concurrency))
    if (
        spec.suspend
        or made.problem
        or (deployment and deployment.failure)
        or releases.failing(seen.pods or ())
    ):
        return made
    offer = Offer(
        (pool.created, str(pool.id)),
        frozenset(map(fold, spec.queues)),
        frozenset(reading.catalog.handlers) if reading.catalog else None,
        sizing.free_slots(pool, reading, size.demand),
    )
    return replace(made, offer=offer)
