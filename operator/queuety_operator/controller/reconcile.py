"""One turn over one pool: observe, plan, act."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from queuety.db import server_status
from queuety.db.server_status import Connections
from queuety.db.session import Session
from queuety.scaling.sql import workers
from queuety_operator.controller.cache import Logins, Nodes, Workload
from queuety_operator.controller.publisher import Publisher
from queuety_operator.database.connection import PoolDatabase, Target
from queuety_operator.database.credentials import Credentials
from queuety_operator.database.readings import Reader
from queuety_operator.kube.cluster import Cluster
from queuety_operator.planning import manifests, patience, status
from queuety_operator.planning.objects import CHEAPEST, Pod
from queuety_operator.planning.observation import Cause, Fault, Observation, Offer, Problem, Reading, Secrets
from queuety_operator.planning.plan import Missing, Plan, Rollout, plan
from queuety_operator.planning.protection import Protection
from queuety_operator.planning.retirement import Step
from queuety_operator.planning.sizing import Size
from queuety_operator.planning.spec import Json, Pool
from queuety_operator.planning.status import Report

T = TypeVar("T")


@dataclass(frozen=True)
class Neighbours:
    """What the other pools of this operator mean for one."""

    rival: Problem | None  # another pool's claim to the Deployment
    peers: tuple[Offer, ...]
    reserved_connections: int


class Reconciler:
    def __init__(
        self,
        cluster: Cluster,
        pool: Pool,
        stored_status: Json,
        publisher: Publisher,
        user_id: int | None,
        nodes: Nodes | None,
    ) -> None:
        """`nodes` is None where the operator may not read them."""
        self._cluster = cluster
        self._logins = Logins(cluster)
        self._credentials: Credentials | None = None
        self._publisher = publisher
        self._nodes = nodes
        self.workload = Workload(cluster, user_id)
        self.database = PoolDatabase(pool.id.namespace, cluster.require_lead)
        self.reader = Reader(pool)
        self.plan = status.remembered(stored_status)
        self.report: Report | None = None

    async def reconcile(self, pool: Pool, neighbours: Callable[[], Neighbours], *, afresh: bool) -> Report:
        """With `afresh`, nothing is taken as known."""
        seen = await self._plan(await self._observe(pool, afresh=afresh), neighbours)
        if (rollout := self.plan.rollout) and await self._apply(seen, rollout):
            # The rest was planned for the Deployment as it was.
            workload = self.workload
            seen = replace(seen, deployment=workload.deployment, rejection=workload.rejection, pods=None)
            seen = await self._plan(seen, neighbours)
        fault = await self._act(seen)
        report = Report.of(seen, self.plan, self.workload.deployment, fault)
        self.report = replace(report, budget_rejection=self.workload.budget_rejection)
        return self.report

    async def query(self, work: Callable[[Session], T]) -> T | Fault:
        if self._credentials is None:
            return Fault(Cause.SETTINGS, "the pool's Secrets have not been read")
        target = Target(self._credentials.operator, self.reader.pool.spec.database.table_prefix)
        return await self.database.run(target, work)

    async def _observe(self, pool: Pool, *, afresh: bool) -> Observation:
        if pool != self.reader.pool:
            self.reader, afresh = Reader(pool), True
        logins = await self._logins.get(pool, afresh=afresh, in_doubt=bool(self.report and self.report.fault))
        self._credentials = known = None if isinstance(logins, Fault) else logins
        lead = patience.lead_seconds(pool.spec.scaling, self.plan.start_times.seconds)
        found = (
            logins if isinstance(logins, Fault) else await self.query(lambda db: self.reader.read(db, lead))
        )
        await self.workload.refresh(pool, afresh=afresh)  # after the reading, which may have been slow
        return Observation(
            *(pool, time.monotonic(), found, self.workload.deployment),
            secrets=Secrets(known.digest, known.versions) if known else None,
            contested=self.workload.contested(),
            rejection=self.workload.rejection,
            reads_nodes=self._nodes is not None,
        )

    async def _plan(self, seen: Observation, neighbours: Callable[[], Neighbours]) -> Observation:
        """Returns all that the new plan rests on."""
        while True:
            # With no await until the plan is kept, so that two pools never promise the same connections.
            others = neighbours()
            seen = replace(
                seen,
                foreign=self.workload.foreign(seen.pool) or others.rival,
                peers=others.peers,
                reserved_connections=others.reserved_connections,
            )
            if isinstance(made := plan(seen, self.plan), Plan):
                self.plan = made
                return seen
            seen = await self._observe_too(seen, made)

    async def _observe_too(self, seen: Observation, missing: Missing) -> Observation:
        if missing is Missing.PODS:
            return replace(seen, pods=tuple(map(self._without_password, await self._cluster.pods(seen.pool))))
        if missing is Missing.NODES:
            names = {pod.node for pod in seen.pods or () if pod.node and not pod.terminating}
            return replace(seen, nodes=await self._nodes.get(names) if self._nodes else {})
        counted = await self.query(server_status.connections)
        return (
            replace(seen, connections=counted)
            if isinstance(counted, Connections)
            else replace(seen, found=counted)
        )

    def _without_password(self, pod: Pod) -> Pod:
        error = self._credentials.workers.masked(pod.error) if pod.error and self._credentials else None
        return replace(pod, error=error)

    async def _apply(self, seen: Observation, rollout: Rollout) -> bool:
        """Returns whether that has changed anything."""
        pool, before, size = seen.pool, seen.deployment, self._size
        if rollout.protects:
            await self.workload.apply_budget(pool)
        undone = await self.workload.apply(pool, rollout, replicas_if_new=size.pods)
        after = self.workload.deployment
        for event in status.of_update(pool, before, after, size, undone=undone):
            await self._publisher.announce(pool, event)
        return (after, self.workload.rejection) != (before, seen.rejection)

    async def _act(self, seen: Observation) -> Fault | None:
        pool, reading, deployment, step = seen.pool, seen.reading, seen.deployment, self.plan.step
        live = [pod for pod in seen.pods or () if not pod.terminating]
        if step and reading and pool.owns_pods and (fault := await self._retire(pool, live, reading, step)):
            return fault
        if self.plan.protection and (fault := await self._protect(pool, live, self.plan.protection)):
            return fault
        if step and deployment and step.replicas != deployment.replicas:
            await self.workload.scale(pool, deployment, step.replicas)
            await self._publisher.announce(
                pool, status.resized(deployment.replicas, step.replicas, self._size, step)
            )
        return None

    async def _retire(self, pool: Pool, pods: list[Pod], reading: Reading, step: Step) -> Fault | None:
        """Brings the marks in the database, and then the costs on the pods, in line with the step."""
        names = {pod.name for pod in pods}
        present = [worker for worker in reading.workers if worker.identity.pod in names]
        retire = {worker.identity.name for worker in present if worker.identity.pod in step.retiring}
        unretire = {worker.identity.name for worker in present if worker.retiring} - retire

        def mark(db: Session) -> None:
            workers.unretire(db, unretire)
            workers.retire(db, retire)

        if (retire or unretire) and (fault := await self.query(mark)):
            return fault
        for pod in pods:
            cost = CHEAPEST if pod.name in step.leaving else None
            if cost != pod.deletion_cost and CHEAPEST in (cost, pod.deletion_cost):
                await self._cluster.patch_pod(pool, pod.name, manifests.deletion_cost(cost))
        return None

    async def _protect(self, pool: Pool, pods: list[Pod], wanted: Protection) -> Fault | None:
        """First the marks on the pods, and then the word to their workers."""
        for pod in pods:
            if pod.protected != (protect := pod.name in wanted.pods):
                patched = await self._cluster.patch_pod(
                    pool, pod.name, manifests.protection(pool, on=protect)
                )
                if patched.terminating:
                    return None  # it has just been evicted, and must start no long job
        return (
            await self.query(lambda db: workers.grant_protection(db, wanted.granted))
            if wanted.granted
            else None
        )

    @property
    def _size(self) -> Size:
        assert self.plan.size
        return self.plan.size
