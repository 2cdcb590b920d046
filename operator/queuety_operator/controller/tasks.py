"""A task for each pool. kopf's own timers and daemons would put a finalizer on it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from queuety.db.session import Session
from queuety.models import fold
from queuety.scaling.sql import workers
from queuety_operator.controller import concerns
from queuety_operator.controller.cache import RESYNC_SECONDS, Nodes, Timer
from queuety_operator.controller.failures import Failures
from queuety_operator.controller.publisher import Publisher
from queuety_operator.controller.reconcile import Neighbours, Reconciler
from queuety_operator.controller.reporter import Reporter
from queuety_operator.controller.service_mark import ServiceMark
from queuety_operator.kube.cluster import ApiError, Cluster, NotLeading
from queuety_operator.planning.observation import Census, Fault, Problem
from queuety_operator.planning.spec import Pool, PoolName
from queuety_operator.planning.status import abandoned

WITNESS_SECONDS = 1.0
CENSUS_SECONDS = 10.0
VERDICT_SECONDS = 20.0
# Whatever the interval, a pool that is changing size is looked at this often.
BUSY_SECONDS = 1.0
SHORTEST_PAUSE = 0.1
UNSEEN_SECONDS = 15.0
# Every request of a pass has a timeout, and together they stay far below this.
STUCK_SECONDS = 600.0


class PoolTasks:
    """All the pools that this operator serves. A standby only keeps track of them."""

    def __init__(self, cluster: Cluster, user_id: int | None, *, reads_nodes: bool) -> None:
        """`user_id` is what pods run as, or None where the cluster assigns one."""
        self.cluster = cluster
        self.user_id = user_id
        self.nodes = Nodes(cluster) if reads_nodes else None
        self.leads = cluster.leads
        self._bodies: dict[PoolName, Mapping[str, Any]] = {}
        self._tasks: dict[PoolName, PoolTask] = {}

    def __iter__(self) -> Iterator["PoolTask"]:
        return iter(self._tasks.values())

    def set_lead(self, leads: bool) -> None:
        self.leads = leads
        for task in list(self):
            self._tasks.pop(task.pool.id).cancel(deleted=False)
        for body in list(self._bodies.values()):
            self.seen(body)

    def seen(self, body: Mapping[str, Any], *, deleted: bool = False) -> None:
        pool = Pool.parse(body)
        task = self._tasks.get(pool.id)
        if deleted or "deletionTimestamp" in body["metadata"]:
            self.forget(pool)
            return
        if task and task.pool.uid != pool.uid:
            self.forget(task.pool)
        self._bodies[pool.id] = body
        if pool.id not in self._tasks and self.leads:
            self._tasks[pool.id] = PoolTask(self, pool, dict(body.get("status", {})))
        elif task and task.pool.uid == pool.uid and pool.generation > task.pool.generation:
            task.change(pool)

    def forget(self, pool: Pool) -> None:
        """It has been deleted. Another of its name may have come since."""
        if (body := self._bodies.get(pool.id)) and body["metadata"]["uid"] == pool.uid:
            del self._bodies[pool.id]
            if task := self._tasks.pop(pool.id, None):
                task.cancel(deleted=True)

    def deployment_changed(self, namespace: str, name: str) -> None:
        for task in self._scaling(namespace, name):
            task.reconciler.workload.changed()
            task.wake()
        for task in self:
            if (task.pool.id.namespace, task.pool.canary_name) == (namespace, name):
                task.reconciler.canary.changed()
                task.wake()

    def neighbours(self, task: "PoolTask") -> Neighbours:
        own, others = task.reconciler.database, [other for other in self if other is not task]
        # A pool that has lost its own connection still has its pods.
        on_server = [
            o.reconciler for o in others if own.server and o.reconciler.database.server == own.server
        ]
        return Neighbours(
            self._rival(task.pool),
            tuple(
                o.plan.offer
                for o in on_server
                if o.plan.offer and own.place and o.database.place == own.place
            ),
            tuple(o.plan.claim for o in on_server if o.plan.claim),
            not any(other.is_unseen for other in others),
        )

    def _rival(self, pool: Pool) -> Problem | None:
        """Of several pools aimed at one Deployment, its owner scales it, or else the oldest."""
        pools = [task.pool for task in self._scaling(pool.id.namespace, pool.deployment_name)]
        first = min(pools, key=lambda other: (not other.owns_pods, other.created, other.id))
        if first.id == pool.id:
            return None
        return Problem(
            "Conflict", f"The pool {first.id.name} already scales the Deployment {pool.deployment_name}."
        )

    def sharing_tables(self, task: "PoolTask") -> list["PoolTask"]:
        """The pools that are connected to this one's tables, always in the same order."""
        place = task.reconciler.database.place
        return [other for other in self if place and other.reconciler.database.place == place]

    def _scaling(self, namespace: str, deployment: str) -> list["PoolTask"]:
        return [t for t in self if (t.pool.id.namespace, t.pool.deployment_name) == (namespace, deployment)]


class PoolTask:
    def __init__(self, tasks: PoolTasks, pool: Pool, status: dict[str, Any]) -> None:
        self._tasks = tasks
        self._woken = asyncio.Event()
        self._resync = Timer(RESYNC_SECONDS)
        self._turned_at = time.monotonic()
        self._failures = Failures(pool.id, "Scaling")
        self._status_failures = Failures(pool.id, "Writing the status")
        self._publisher = Publisher(tasks.cluster, pool, status)
        self._mark = ServiceMark(pool.id)
        self._reporter = Reporter(pool.id)
        self.pool = pool
        self.reconciler = Reconciler(tasks.cluster, pool, status, self._publisher, tasks.user_id, tasks.nodes)
        self._dropped_queues: set[str] = set()  # folded; until it has warned of them
        self.census: Census | None = None
        self.concerns: Mapping[
            concerns.Series, int
        ] = {}  # of its whole database, if it is the first pool there
        self.passes = 0
        # Only one that had pods before this operator began can have connections that nobody has counted.
        self._unseen_until = time.monotonic() + UNSEEN_SECONDS * bool(status.get("replicas"))
        self.reconciled_at = time.time()  # from the start, so that a pool that never succeeds alerts too
        self._loops = [asyncio.create_task(self._reconcile()), asyncio.create_task(self._attend())]

    @property
    def alive(self) -> bool:
        turning = time.monotonic() - self._turned_at < STUCK_SECONDS
        return turning and not any(loop.done() for loop in self._loops)

    @property
    def is_unseen(self) -> bool:
        return self.reconciler.plan.size is None and time.monotonic() < self._unseen_until

    @property
    def conditions(self) -> list[dict[str, Any]]:
        return self._publisher.conditions

    def change(self, pool: Pool) -> None:
        self._dropped_queues = {*self._dropped_queues, *map(fold, self.pool.spec.queues)}.difference(
            map(fold, pool.spec.queues)
        )
        self.pool = pool
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, *, deleted: bool) -> None:
        for loop in self._loops:
            loop.cancel()
        self.reconciler.database.close(self._withdraw if deleted else None)

    def _withdraw(self, db: Session) -> None:
        self._mark.withdraw(db)
        self._reporter.withdraw(db)

    async def _reconcile(self) -> None:
        while True:
            started = self._turned_at = time.monotonic()
            self._woken.clear()
            pause = await self._pass()
            # Nothing cuts this short: a rollout, or a fight over the Deployment, wakes the task all the time.
            await asyncio.sleep(max(SHORTEST_PAUSE, self._failures.pause))
            with suppress(TimeoutError):
                # Python 3.11's `wait_for` would swallow a cancel that comes with a wake-up.
                async with asyncio.timeout(started + pause - time.monotonic()):
                    await self._woken.wait()

    async def _pass(self) -> float:
        """Returns the time from the start of this pass to the next."""
        try:
            if afresh := self._resync.due:
                if not await self._still_exists():
                    return 0
                self._resync.restart()
            report = await self.reconciler.reconcile(
                self.pool, partial(self._tasks.neighbours, self), afresh=afresh
            )
            self._failures.clear()
            if await self._write_status(lambda: self._publisher.publish(report)):
                self.passes += 1
                self.reconciled_at = time.time()
        except NotLeading:
            self._resync.expire()
            return BUSY_SECONDS  # the election is about to end this task
        except Exception as error:  # one pool's failure must end neither its task nor any other
            self._resync.expire()
            if self._tasks.cluster.leads and (problem := self._failures.note(error)):
                await self._write_status(partial(self._publisher.publish_failure, self.pool, problem))
            return 0
        interval = self.pool.spec.scaling.interval_seconds
        at_rest = report.deployment and report.deployment.replicas == report.size.pods
        at_rest = at_rest and not (
            report.pending or report.canary_pods or (report.protects and report.size.pods)
        )
        return interval if at_rest and not self._status_failures.pause else min(interval, BUSY_SECONDS)

    async def _write_status(self, write: Callable[[], Awaitable[None]]) -> bool:
        """It backs off by itself, so that a status that cannot be written slows no scaling."""
        if self._status_failures.pause:
            return False
        try:
            await write()
        except NotLeading:
            return False
        except ApiError as error:
            self._resync.expire()  # the pool may be gone
            if self._tasks.cluster.leads:
                self._status_failures.note(error)
            return False
        self._status_failures.clear()
        return True

    async def _still_exists(self) -> bool:
        if body := await self._tasks.cluster.pool(self.pool.id):
            self._tasks.seen(body)
        else:
            self._tasks.forget(self.pool)
        return self in self._tasks

    async def _attend(self) -> None:
        """The database's chores, which wait neither for the interval nor for the API server."""
        census, verdict = Timer(CENSUS_SECONDS), Timer(VERDICT_SECONDS)
        while True:
            await asyncio.sleep(WITNESS_SECONDS)
            with suppress(NotLeading):
                await self._do_chores(census, verdict)

    async def _do_chores(self, census: Timer, verdict: Timer) -> None:
        if not (sharing := self._tasks.sharing_tables(self)):
            return
        if first := sharing[0] is self:
            await self.reconciler.query(workers.stamp)
        if (report := self.reconciler.report) and self._mark.due(report):
            await self.reconciler.query(partial(self._mark.renew, pool=report.pool))
        if (summary := self._publisher.summary) and self._reporter.due(summary):
            await self.reconciler.query(partial(self._reporter.publish, report=summary))
        if census.due:
            census.restart()
            await self._take_census(
                [q for task in sharing for q in task.reconciler.reader.pool.spec.queues], first=first
            )
        if verdict.due:
            verdict.restart()
            self.concerns = await self._take_verdict(sharing) if first else {}

    async def _take_verdict(self, sharing: "Sequence[PoolTask]") -> Mapping[concerns.Series, int]:
        stale_timeout = max(task.reconciler.reader.stale_timeout for task in sharing)
        found = await self.reconciler.query(partial(concerns.read, stale_timeout=stale_timeout))
        if isinstance(found, Fault):
            return {}
        # A suspended pool raises no alert.
        readers = (
            task.reconciler.reader for task in sorted(sharing, key=lambda task: task.pool.spec.suspend)
        )
        return concerns.count(
            found, {each.pool.id: concerns.Scope(each.queues, each.handlers) for each in readers}
        )

    async def _take_census(self, served: list[str], *, first: bool) -> None:
        """The first pool of a database reports the queues that none serves."""
        wanted = served if first or self._dropped_queues else None
        found = await self.reconciler.query(lambda db: self.reconciler.reader.census(db, wanted))
        if isinstance(found, Fault):
            self.census = None
            return
        self.census = found if first else replace(found, unserved={})
        for queue, ready in found.unserved.items():
            if fold(queue) in self._dropped_queues:
                self._dropped_queues.remove(fold(queue))
                await self._publisher.announce(self.pool, abandoned(queue, ready))
