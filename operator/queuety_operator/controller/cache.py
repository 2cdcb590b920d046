"""What a pool's task knows of the cluster, and when it reads that again.

Watches only say that something changed. Everything is also read on a timer, so a watch that has gone
silent, or missed a deletion, delays the operator and never misleads it.
"""

import asyncio
import math
import random
import time
from collections.abc import Collection

from queuety.errors import SettingsError
from queuety_operator.database import credentials
from queuety_operator.database.credentials import Credentials
from queuety_operator.kube.cluster import ApiError, Cluster
from queuety_operator.planning import manifests
from queuety_operator.planning.manifests import Rollout
from queuety_operator.planning.objects import Deployment, Node
from queuety_operator.planning.observation import Fault, Problem
from queuety_operator.planning.spec import Pool

RESYNC_SECONDS = 30.0
SECRET_RETRY_SECONDS = 3.0
UNWATCHED_SECONDS = 3.0
NODE_SECONDS = 2.0


class Timer:
    """Due at first, and then a while after each `restart`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due = -math.inf

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def restart(self) -> None:
        # Pools that started together drift apart.
        self._due = time.monotonic() + self._seconds * random.uniform(0.7, 1)

    def expire(self) -> None:
        self._due = -math.inf


class Logins:
    """Secrets cannot be watched without the right to list them all, so they are read again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._retry = Timer(SECRET_RETRY_SECONDS)
        self._known: Credentials | Fault | None = None

    async def get(self, pool: Pool, *, afresh: bool, in_doubt: bool) -> Credentials | Fault:
        if self._known is None or afresh or (in_doubt and self._retry.due):
            names = credentials.secret_names(pool.spec.database)
            secrets = {name: await self._cluster.secret(pool.id.namespace, name) for name in names}
            self._retry.restart()
            try:
                self._known = credentials.resolve(pool.spec.database, secrets)
            except SettingsError as error:
                self._known = Fault.of(error)
        return self._known


class Nodes:
    """For all pools. Only the nodes of protected pools' pods are read, so no right to list them is needed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[str, tuple[float, Node]] = {}

    async def get(self, names: Collection[str]) -> dict[str, Node]:
        now = time.monotonic()
        self._known = {name: kept for name, kept in self._known.items() if now - kept[0] < NODE_SECONDS}
        found = {name: self._known[name][1] for name in names if name in self._known}
        stale = [name for name in names if name not in found]
        read = dict(zip(stale, await asyncio.gather(*map(self._cluster.node, stale)), strict=True))
        self._known |= {name: (now, node) for name, node in read.items()}
        return found | read


class Workload:
    """The pool's Deployment or its canary's as last seen, and the writes to it."""

    def __init__(self, cluster: Cluster, user_id: int | None, *, is_canary: bool = False) -> None:
        self._is_canary = is_canary
        self._cluster = cluster
        self._user_id = user_id
        self._has_changed = True
        self._poll = Timer(UNWATCHED_SECONDS)
        self._autoscaler: str | None = None
        self._applied: tuple[Pool, Rollout, int | None] | None = None
        self.deployment: Deployment | None = None
        self.rejection: Problem | None = None

    def changed(self) -> None:
        self._has_changed = True

    def is_stale(self, pool: Pool) -> bool:
        # Only the Deployments that pools own are watched.
        is_watched = pool.owns_pods and not self.foreign(pool)
        is_moving = self.deployment and not self.deployment.settled
        return bool(self._has_changed or is_moving or (not is_watched and self._poll.due))

    async def refresh(self, pool: Pool, *, afresh: bool) -> None:
        before = self.deployment
        # Most pools never have a canary.
        is_due = afresh and not (self._is_canary and before is None and not pool.spec.release.canary_seconds)
        if is_due or self.is_stale(pool):
            self._poll.restart()
            self._has_changed = False  # first, so that a change during the request is not lost
            self.deployment = await self._cluster.deployment(pool, self._name(pool))
        # A second autoscaler shows itself by changing the Deployment.
        if not self._is_canary and (afresh or _generation(before) != _generation(self.deployment)):
            self._autoscaler = await self._cluster.autoscaler(pool)
        if afresh and self.rejection:
            self._applied = None

    def foreign(self, pool: Pool) -> Problem | None:
        """Why this Deployment is not the pool's to write at all."""
        name, found = self._name(pool), self.deployment
        if not pool.owns_pods:
            return None if found else Problem("TargetMissing", f"The Deployment {name} does not exist.")
        if found and (not found.owner or found.owner.uid != pool.uid):
            message = f"The Deployment {name} is not this pool's; rename the pool, or use targetRef."
            return Problem("Conflict", message)
        return None

    def contested(self) -> Problem | None:
        if not self._autoscaler:
            return None
        message = f"The HorizontalPodAutoscaler {self._autoscaler} also scales this Deployment; delete it."
        return Problem("Conflict", message)

    async def apply(self, pool: Pool, rollout: Rollout, *, replicas_if_new: int) -> bool:
        """Writes only if the pool, the rollout or the Deployment changed since the last write.

        Returns whether it has taken back what somebody else had changed.
        """
        before, applied = self.deployment, self._applied
        if applied == (pool, rollout, _generation(before)):
            return False
        replicas = before.replicas if before else replicas_if_new
        manifest = manifests.deployment(pool, rollout, replicas=replicas, user_id=self._user_id)
        try:
            self.deployment = await self._cluster.apply(pool, manifest, before)
            self.rejection = None
        except ApiError as error:
            if not error.is_rejection:
                raise
            self.rejection = Problem("DeploymentRejected", str(error))
        self._applied = (pool, rollout, _generation(self.deployment))
        return (
            applied is not None
            and applied[:2] == self._applied[:2]
            and _generation(before) != self._applied[2]
        )

    async def scale(self, pool: Pool, deployment: Deployment, replicas: int) -> None:
        self.deployment = await self._cluster.scale(pool, deployment, replicas)
        if self._applied and self.deployment.generation == deployment.generation + 1:
            self._applied = (*self._applied[:2], self.deployment.generation)

    def _name(self, pool: Pool) -> str:
        return pool.canary_name if self._is_canary else pool.deployment_name


def _generation(deployment: Deployment | None) -> int | None:
    return deployment.generation if deployment else None
