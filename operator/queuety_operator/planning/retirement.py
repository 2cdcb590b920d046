"""The next step towards a size, such that Kubernetes signals no pod that has a job.

A ReplicaSet that shrinks deletes pods that are not Ready first, and then the cheapest. So a pod is
retired in the database, confirms that it is idle, and only then is made cheap and counted out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from queuety import wording
from queuety.models import fold
from queuety.scaling.sql.workers import is_on_host
from queuety_operator.planning.objects import Deployment, Pod
from queuety_operator.planning.observation import Reading


@dataclass(frozen=True)
class Step:
    replicas: int
    retiring: frozenset[str] = frozenset()  # pods; every other one works
    leaving: frozenset[str] = frozenset()  # those of them that the lower `replicas` is to remove
    waiting: str | None = None  # what the rest of a scale-in waits for
    displaced: int = 0  # of the replicas, so many are on nodes that are to go


@dataclass(frozen=True)
class _Candidate:
    pod: Pod
    jobs: int
    retiring: bool
    removable: bool
    full: bool  # CPU or memory keeps its other slots empty, so few jobs are not little work

    @classmethod
    def of(cls, pod: Pod, reading: Reading) -> "_Candidate":
        workers = [worker for worker in reading.workers if worker.identity.pod == pod.name]
        names = {worker.identity.name for worker in workers}
        jobs = sum(job.slots for job in reading.backlog.running if job.worker in names)
        if workers:
            idle = not jobs and all(worker.retired for worker in workers)
        else:
            # A Ready pod that is silent may have a job whose lease lapsed in an outage.
            # So may one that stopped being Ready because the server refuses its writes.
            holds = any(is_on_host(job.worker or "", pod.name) for job in reading.backlog.running)
            idle = not pod.ready and not pod.starting and (pod.trouble is not None or not holds)
        loads = (worker.load for worker in workers)
        short = any(load.concurrency > 1 and (load.short_of_cpu or load.short_of_memory) for load in loads)
        return cls(pod, jobs, any(worker.retiring for worker in workers), idle, short and jobs > 0)

    @property
    def rank(self) -> tuple[bool, bool, int, bool, str]:
        """Lowest goes first. Ties favour the last choice, so a trickle of jobs cannot keep changing it."""
        return self.pod.ready, self.full, self.jobs, not self.retiring, self.pod.name


def is_busy(pod: Pod, reading: Reading) -> bool:
    return _Candidate.of(pod, reading).jobs > 0


def least_busy(pods: Sequence[Pod], reading: Reading) -> tuple[str, bool]:
    """The pod to retire first, and whether it can be removed already."""
    first = min((_Candidate.of(pod, reading) for pod in pods), key=lambda candidate: candidate.rank)
    return first.pod.name, first.removable


def step(
    desired: int,
    deployment: Deployment,
    pods: Sequence[Pod],
    reading: Reading,
    displaced: frozenset[str] = frozenset(),
) -> Step:
    """The `displaced` pods are retired at once. Each stays until it is idle, and its successor is Ready."""
    live = sorted((_Candidate.of(pod, reading) for pod in pods if not pod.terminating), key=lambda c: c.rank)
    others = [candidate for candidate in live if candidate.pod.name not in displaced]
    replaced = len(others) >= desired and all(candidate.pod.ready for candidate in others)
    going = [c for c in live if c.pod.name in displaced and c.removable and replaced]
    staying = [c for c in live if c.pod.name in displaced and c not in going]
    made = _step(desired + len(staying), deployment, [*going, *others, *staying])
    return replace(made, retiring=made.retiring | _names([*going, *staying]), displaced=len(staying))


def _step(desired: int, deployment: Deployment, live: Sequence[_Candidate]) -> Step:
    """`live` has the pods in the order in which they should go."""
    replicas = deployment.replicas
    if len(live) > replicas and not deployment.rolling_out:
        # The last removal is under way: a pod that went back to work now would be signalled.
        marked = _names([candidate for candidate in live if candidate.retiring])
        leaving = frozenset(c.pod.name for c in live if c.retiring and c.pod.deletion_cost)
        return Step(max(desired, replicas), marked, leaving)
    if desired >= replicas:
        return Step(desired)
    if deployment.rolling_out and desired:
        # Deletion costs compare only within one ReplicaSet.
        return Step(replicas, waiting="the rollout has finished")

    surplus = max(len(live) - desired, 0)
    unready = [candidate for candidate in live if not candidate.pod.ready]
    in_order = [*unready, *(candidate for candidate in live if candidate.pod.ready)]
    chosen = in_order[: max(surplus, len(unready))] if surplus else []
    # Kubernetes takes these before the cheapest, so all of them have to be idle.
    taken_first = live if deployment.rolling_out else unready
    if surplus and not (deployment.observed and all(candidate.removable for candidate in taken_first)):
        cause = "every pod is idle" if deployment.rolling_out else "the pods that are not Ready are idle"
        return Step(replicas, _names(chosen), waiting=cause if deployment.observed else None)
    going = [candidate for candidate in chosen if candidate.removable][:surplus]
    staying = surplus - len(going)
    waiting = (
        f"{wording.count(staying, 'retiring pod')} {'is' if staying == 1 else 'are'} idle"
        if staying
        else None
    )
    return Step(desired + staying, _names(chosen), _names(going), waiting)


def foreign_step(desired: int, deployment: Deployment, reading: Reading) -> Step:
    """For workers that cannot be retired, and do not say which pod has which job."""
    served = set(map(fold, reading.backlog.queues))
    busy = any(fold(job.queue) in served and not job.abandoned for job in reading.backlog.running)
    if desired < deployment.replicas and busy:
        return Step(deployment.replicas, waiting="no job runs")
    return Step(desired)


def _names(candidates: Sequence[_Candidate]) -> frozenset[str]:
    return frozenset(candidate.pod.name for candidate in candidates)
