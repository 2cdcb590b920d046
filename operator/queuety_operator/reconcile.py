"""One pass over one pool: observe, plan, apply."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from queuety.storage import workers
from queuety.storage.session import Session
from queuety_operator import retirement, sizing, status
from queuety_operator.cache import Logins, Workload
from queuety_operator.cluster import Cluster
from queuety_operator.credentials import Credentials
from queuety_operator.databases import PoolDatabase, Target
from queuety_operator.objects import Deployment
from queuety_operator.publisher import Publisher
from queuety_operator.readings import Cause, Fault, Reader, Reading
from queuety_operator.spec import Pool
from queuety_operator.status import Problem, Report

T = TypeVar("T")

CHEAPEST = "-1000000"


class Reconciler:
    def __init__(self, cluster: Cluster, pool: Pool, publisher: Publisher, user_id: int | None) -> None:
        self._cluster = cluster
        self._logins = Logins(cluster)
        self._target: Target | None = None
        self._publisher = publisher
        self.workload = Workload(cluster, user_id)
        self.database = PoolDatabase(pool.id.namespace)
        self.reader = Reader(pool)
        self.report: Report | None = None

    async def reconcile(self, pool: Pool, rival: Problem | None, *, afresh: bool) -> Report:
        """`rival` is another pool's claim to the Deployment. With `afresh`, nothing is taken as known."""
        if pool != self.reader.pool:
            self.reader, afresh = Reader(pool), True
        in_doubt = bool(self.report and self.report.fault)
        logins = await self._logins.get(pool, afresh=afresh, in_doubt=in_doubt)
        found = await self._read(pool, logins)
        # After the reading, which may have been slow.
        await self.workload.refresh(pool, afresh=afresh)

        report = self._plan(pool, found)
        if problem := self.workload.foreign(pool) or rival:
            report = _standing_back(report, problem)
        else:
            if pool.owns_pods:
                await self._apply_template(report, logins)
            report = await self._apply_size(report)
        self.report = report
        return report

    async def query(self, work: Callable[[Session], T]) -> T | Fault:
        if self._target is None:
            return Fault(Cause.SETTINGS, "the pool's Secrets have not been read")
        return await self.database.run(self._target, work)

    async def _read(self, pool: Pool, logins: Credentials | Fault) -> Reading | Fault:
        if isinstance(logins, Fault):
            self._target = None
            return logins
        self._target = Target(logins.operator, pool.spec.database.table_prefix)
        return await self.query(self.reader.read)

    def _plan(self, pool: Pool, found: Reading | Fault) -> Report:
        deployment = self.workload.deployment
        if isinstance(found, Fault):
            size = sizing.hold(pool, found, deployment.replicas if deployment else None)
            return Report(pool, size, deployment, fault=found)
        replicas, ready = (deployment.replicas, deployment.ready) if deployment else (0, 0)
        last = self.report.size if self.report else None
        size = sizing.size(pool, found, last, replicas=replicas, ready=ready, now=time.monotonic())
        return Report(pool, size, deployment, reading=found)

    async def _apply_template(self, report: Report, logins: Credentials | Fault) -> None:
        # Pods are rolled onto a rotated Secret only once it has been seen to work.
        before = report.deployment
        logged_in = not report.fault or report.fault.cause is Cause.TABLES
        if isinstance(logins, Credentials) and (logged_in or not before):
            digest = logins.digest
        else:
            digest = (before and before.credentials) or ""
        await self.workload.apply(report.pool, digest=digest, replicas_if_new=report.size.pods)
        if not before and self.workload.deployment and report.size.pods:
            await self._publisher.announce(report.pool, status.resized(0, report.size.pods, report.size))

    async def _apply_size(self, report: Report) -> Report:
        pool, reading, deployment = report.pool, report.reading, self.workload.deployment
        report = replace(report, deployment=deployment, problem=self.workload.rejection)
        if deployment is None:
            return report
        if problem := self.workload.contested():
            return _standing_back(report, problem)
        if pool.owns_pods and _pods_matter(report, deployment):
            report = replace(report, pods=await self._cluster.pods(pool))

        if reading is None:
            step = retirement.Step(report.size.pods)
        elif pool.owns_pods:
            step = retirement.step(report.size.pods, deployment, report.pods, reading)
            if fault := await self._mark(report, reading, step):
                return replace(report, fault=fault)
        else:
            step = retirement.foreign_step(report.size.pods, deployment, reading)
        if step.replicas != deployment.replicas:
            await self.workload.scale(pool, deployment, step.replicas)
            await self._publisher.announce(
                pool, status.resized(deployment.replicas, step.replicas, report.size)
            )
        return replace(report, deployment=self.workload.deployment, waiting=step.waiting)

    async def _mark(self, report: Report, reading: Reading, step: retirement.Step) -> Fault | None:
        """Brings the marks in the database, and then the costs on the pods, in line with the step."""
        live = {pod.name: pod for pod in report.pods if not pod.terminating}
        present = [worker for worker in reading.workers if worker.identity.pod in live]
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
                await self._cluster.set_deletion_cost(report.pool, pod.name, cost)
        return None


def _standing_back(report: Report, problem: Problem) -> Report:
    """Two writers would undo each other's sizes, and interrupt jobs as they did."""
    replicas = report.deployment.replicas if report.deployment else 0
    size = sizing.Size(replicas, problem.message, report.size.demand)
    return replace(report, size=size, problem=problem)


def _pods_matter(report: Report, deployment: Deployment) -> bool:
    """A pool at rest lists no pods."""
    marked = report.reading and any(worker.retiring for worker in report.reading.workers)
    return bool(marked) or report.size.pods < deployment.replicas or not deployment.settled
