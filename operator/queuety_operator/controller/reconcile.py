"""One turn over one pool: observe, plan, act."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from queuety.db import server_status
from queuety.db.server_status import Connections
from queuety.db.session import Session
from queuety.scaling.sql import counts, workers
from queuety.scaling.sql.workers import Worker
from queuety_operator.controller.cache import Logins, Nodes, Workload
from queuety_operator.controller.disruptions import DisruptionBudget
from queuety_operator.controller.publisher import Publisher
from queuety_operator.database.connection import PoolDatabase, Target
from queuety_operator.database.credentials import Credentials
from queuety_operator.database.readings import Reader
from queuety_operator.database.trials import TrialReader
from queuety_operator.kube.cluster import Cluster
from queuety_operator.planning import budget, canary, manifests, patience, releases, status
from queuety_operator.planning.manifests import Rollout
from queuety_operator.planning.objects import CHEAPEST, Pod
from queuety_operator.planning.observation import (
    Canary,
    Cause,
    Claim,
    Fault,
    Observation,
    Offer,
    Problem,
    Reading,
    Secrets,
    Trial,
    Verdict,
)
from queuety_operator.planning.plan import Missing, Plan, is_at_rest, plan
from queuety_operator.planning.protection import Protection
from queuety_operator.planning.retirement import Step
from queuety_operator.planning.sizing import Size
from queuety_operator.planning.spec import Json, Pool, PoolSpec
from queuety_operator.planning.status import Report

T = TypeVar("T")


@dataclass(frozen=True)
class Neighbours:
    """What the other pools of this operator mean for one."""

    rival: Problem | None  # another pool's claim to the Deployment
    peers: tuple[Offer, ...]
    claims: tuple[Claim, ...]
    knows_claims: bool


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
        self._disruptions = DisruptionBudget(cluster)
        self._resting: Pool | None = None
        self._admitted: PoolSpec | None = None
        self._no_room: Problem | None = None
        self._trial_reader: TrialReader | None = None
        self.workload = Workload(cluster, user_id)
        self.canary = Workload(cluster, user_id, is_canary=True)
        self.database = PoolDatabase(pool.id.namespace, cluster.require_lead)
        self.reader = Reader(pool)
        self.plan = status.remembered(stored_status)
        self.report: Report | None = None

    async def reconcile(self, pool: Pool, neighbours: Callable[[], Neighbours], *, afresh: bool) -> Report:
        """With `afresh`, nothing is taken as known."""
        if self.report and not afresh and await self._still_rests(pool):
            return self.report
        trial, self._resting = self.plan.trial, None
        seen = await self._plan(await self._admit(pool, neighbours, afresh=afresh), neighbours)
        for event in status.of_trial(trial, self.plan.trial):
            await self._publisher.announce(pool, event)
        if (rollout := self.plan.rollout) and await self._apply(seen, rollout):
            # The rest was planned for the Deployment as it was.
            workload = self.workload
            seen = replace(seen, deployment=workload.deployment, rejection=workload.rejection, pods=None)
            seen = await self._plan(seen, neighbours)
        fault = await self._act(seen)
        report = Report.of(seen, self.plan, self.workload.deployment, fault)
        self.report = replace(report, budget_rejection=self._disruptions.rejection)
        self._resting = pool if is_at_rest(seen, self.plan) and not fault else None
        return self.report

    async def query(self, work: Callable[[Session], T]) -> T | Fault:
        if self._credentials is None:
            return Fault(Cause.SETTINGS, "the pool's Secrets have not been read")
        target = Target(self._credentials.operator, self.reader.pool.spec.database.table_prefix)
        return await self.database.run(target, work)

    async def _still_rests(self, pool: Pool) -> bool:
        has_news = self.workload.is_stale(pool) or (pool.owns_pods and self.canary.is_stale(pool))
        if has_news or pool is not self._resting:
            return False
        lead = patience.lead_seconds(pool.spec.scaling, self.plan.start_times.seconds)
        return await self.query(lambda db: counts.is_quiet(db, pool.spec.queues, lead)) is True

    async def _admit(
        self, latest: Pool, neighbours: Callable[[], Neighbours], *, afresh: bool
    ) -> Observation:
        """A release begins only once a pod of it could fit. Until then the pool runs the one before."""
        if latest.owns_pods and self.workload.deployment is None:
            await self.workload.refresh(latest, afresh=afresh)  # it tells which release runs
        deployment = self.workload.deployment
        trial, pool = canary.trial_of(latest, deployment, self.plan.trial)
        is_new = self._admitted != latest.spec and (not trial or trial.verdict is Verdict.OPEN)
        if is_new and deployment and (before := releases.running(latest, deployment.pod_fields)):
            seen = await self._observe(before, trial, latest, afresh=afresh)
            if seen.reading:
                seen = replace(await self._observe_too(seen, Missing.CONNECTIONS), claims=neighbours().claims)
            if seen.reading:
                self._no_room = budget.no_room_for(latest.spec, seen, seen.reading)
            if self._no_room:  # also through an outage
                return replace(seen, no_room=self._no_room)
            self._admitted = latest.spec
        self._no_room = None
        return await self._observe(pool, trial, latest, afresh=afresh)

    async def _observe(self, pool: Pool, trial: Trial | None, latest: Pool, *, afresh: bool) -> Observation:
        if pool != self.reader.pool:
            self.reader, afresh = Reader(pool, before=self.reader), True
        logins = await self._logins.get(pool, afresh=afresh, in_doubt=bool(self.report and self.report.fault))
        self._credentials = known = None if isinstance(logins, Fault) else logins
        lead = patience.lead_seconds(pool.spec.scaling, self.plan.start_times.seconds)
        found = (
            logins if isinstance(logins, Fault) else await self.query(lambda db: self.reader.read(db, lead))
        )
        if isinstance(found, Reading):
            found = await self._follow(trial, latest) or found
        await self.workload.refresh(pool, afresh=afresh)  # after the reading, which may have been slow
        if pool.owns_pods:
            await self.canary.refresh(pool, afresh=afresh)
        if afresh:
            self._disruptions.doubt()
        return Observation(
            *(pool, time.monotonic(), found, self.workload.deployment),
            secrets=Secrets(known.digest, known.versions) if known else None,
            contested=self.workload.contested(),
            rejection=self.workload.rejection,
            reads_nodes=self._nodes is not None,
            canary=self._canary(trial, latest),
        )

    async def _follow(self, trial: Trial | None, latest: Pool) -> Fault | None:
        if not (trial and trial.verdict is Verdict.OPEN and self._credentials):
            self._trial_reader = None
            return None
        if not (self._trial_reader and self._trial_reader.key == trial.key):
            self._trial_reader = TrialReader(trial.key)
        reader, login = self._trial_reader, self._credentials.workers
        return await self.query(lambda db: reader.read(db, latest, login))

    def _canary(self, trial: Trial | None, latest: Pool) -> Canary:
        foreign = self.canary.foreign(latest) if latest.owns_pods else None
        seen = Canary(
            trial,
            latest if trial else None,
            None if foreign else self.canary.deployment,
            foreign or self.canary.rejection,
        )
        reader = self._trial_reader
        is_read = trial and reader and reader.key == trial.key
        return replace(seen, catalog=reader.catalog, evidence=reader.evidence) if is_read and reader else seen

    async def _plan(self, seen: Observation, neighbours: Callable[[], Neighbours]) -> Observation:
        """Returns all that the new plan rests on."""
        while True:
            # With no await until the plan is kept, so that two pools never promise the same connections.
            others = neighbours()
            seen = replace(
                seen,
                foreign=self.workload.foreign(seen.pool) or others.rival,
                peers=others.peers,
                claims=others.claims,
                knows_claims=others.knows_claims,
            )
            if isinstance(made := plan(seen, self.plan), Plan):
                self.plan = made
                return seen
            seen = await self._observe_too(seen, made)

    async def _observe_too(self, seen: Observation, missing: Missing) -> Observation:
        if missing is Missing.PODS:
            return seen.with_pods(list(map(self._without_password, await self._cluster.pods(seen.pool))))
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
        undone = await self.workload.apply(pool, rollout, replicas_if_new=size.pods)
        after = self.workload.deployment
        for event in status.of_update(pool, before, after, size, undone=undone):
            await self._publisher.announce(pool, event)
        return (after, self.workload.rejection) != (before, seen.rejection)

    async def _act(self, seen: Observation) -> Fault | None:
        pool, reading, deployment, step = seen.pool, seen.reading, seen.deployment, self.plan.step
        rows = reading.workers if reading and pool.owns_pods else None
        if step and rows is not None and (fault := await self._retire(pool, seen.pods or (), rows, step)):
            return fault
        if fault := await self._protect(seen, self.plan.protection):
            return fault
        if step and deployment and step.replicas != deployment.replicas:
            await self.workload.scale(pool, deployment, step.replicas)
            await self._publisher.announce(
                pool, status.resized(deployment.replicas, step.replicas, self._size, step)
            )
        for pod in seen.all_pods:
            if pod.keeps_its_node and not pod.terminating:
                await self._cluster.patch_pod(pool, pod.name, manifests.evictable_volumes())
        return await self._act_on_canary(seen, self.plan.canary_step) if self.plan.canary_step else None

    async def _act_on_canary(self, seen: Observation, step: Step) -> Fault | None:
        tried, trial, rollout = seen.canary, self.plan.trial, self.plan.rollout
        if fault := await self._retire(seen.pool, tried.pods, tried.workers, step):
            return fault
        if (
            trial
            and tried.pool
            and rollout
            and canary.is_running(seen, trial)
            and not self.canary.foreign(seen.pool)
        ):
            own = Rollout(rollout.credentials, rollout.protects, canary=trial.key)
            await self.canary.apply(tried.pool, own, replicas_if_new=step.replicas)
            if self.canary.rejection and not seen.canary.problem:
                return None  # the step is for this release, and the Deployment still has an earlier one
        if (
            tried.deployment
            and (deployment := self.canary.deployment)
            and deployment.replicas != step.replicas
        ):
            await self.canary.scale(seen.pool, deployment, step.replicas)
        return None

    async def _retire(
        self, pool: Pool, pods: Sequence[Pod], rows: Sequence[Worker], step: Step
    ) -> Fault | None:
        """Brings the marks in the database, and then the costs on the pods, in line with the step."""
        live = {pod.name: pod for pod in pods if not pod.terminating}
        present = [worker for worker in rows if worker.identity.pod in live]
        retire = {worker.identity.name for worker in present if worker.identity.pod in step.retiring}
        unretire = {worker.identity.name for worker in present if worker.retiring} - retire

        def mark(db: Session) -> None:
            workers.unretire(db, unretire)
            workers.retire(db, retire)

        if (retire or unretire) and (fault := await self.query(mark)):
            return fault
        for pod in live.values():
            cost = CHEAPEST if pod.name in step.leaving else None
            if cost != pod.deletion_cost and CHEAPEST in (cost, pod.deletion_cost):
                await self._cluster.patch_pod(pool, pod.name, manifests.deletion_cost(cost))
        return None

    async def _protect(self, seen: Observation, wanted: Protection | None) -> Fault | None:
        """First the budget, then the marks on the pods, and then the word to their workers."""
        pool, has_pods = seen.pool, seen.deployment and seen.deployment.pods
        if self._nodes and self.plan.rollout and (wanted or not (seen.protects and has_pods)):
            await self._disruptions.keep(pool, protects=seen.protects, is_needed=bool(wanted and wanted.pods))
        if wanted is None:
            return None
        for pod in seen.all_pods:
            if not pod.terminating and pod.protected != (protect := pod.name in wanted.pods):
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
