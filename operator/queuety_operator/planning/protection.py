"""Which pods must not be evicted, and which must leave their node.

A worker asks for protection before it starts a long job, and starts it once its pod has the marks. So no
eviction falls between the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from queuety.scaling.sql.workers import is_on_host
from queuety_operator.planning.objects import Node, Pod
from queuety_operator.planning.observation import Observation, Reading
from queuety_operator.planning.spec import Pool


@dataclass(frozen=True)
class Protection:
    pods: frozenset[str] = frozenset()  # those that are to have the marks; every other one loses them
    granted: frozenset[str] = frozenset()  # the workers to tell, once their pods have them


def plan(seen: Observation, reading: Reading) -> Protection:
    reading = replace(reading, workers=(*reading.workers, *seen.canary.workers))
    live = (pod for pod in seen.all_pods if not pod.terminating)
    protected = frozenset(pod.name for pod in live if _needs_it(seen.pool, pod, reading))
    asking = (worker for worker in reading.workers if worker.wants_protection and not worker.protected)
    return Protection(protected, frozenset(w.identity.name for w in asking if w.identity.pod in protected))


def displaced(pods: Sequence[Pod], nodes: Mapping[str, Node]) -> frozenset[str]:
    """Those on a node that is to go. One that tolerates that stays, or its successor could land there too."""
    return frozenset(
        pod.name
        for pod in pods
        if (node := nodes.get(pod.node or "")) and not all(map(pod.tolerates, node.removal_taints))
    )


def _needs_it(pool: Pool, pod: Pod, reading: Reading) -> bool:
    said = [worker.wants_protection for worker in reading.workers if worker.identity.pod == pod.name]
    if said and None not in said:
        return any(said)
    # It started without protectJobs, or it has lost its lease. So any of its jobs may be a long one.
    limit = reading.catalog.longest_time_limit if reading.catalog else None
    has_job = any(is_on_host(job.worker or "", pod.name) for job in reading.backlog.running)
    return has_job and (limit is None or limit > pool.spec.drain_seconds)
