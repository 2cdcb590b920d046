"""A task for each pool. kopf's own timers and daemons would put a finalizer on it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from queuety.storage import workers
from queuety_operator.cache import RESYNC_SECONDS, Timer
from queuety_operator.cluster import ApiError, Cluster
from queuety_operator.failures import Failures
from queuety_operator.publisher import Publisher
from queuety_operator.readings import Census, Fault
from queuety_operator.reconcile import Reconciler
from queuety_operator.service_mark import ServiceMark
from queuety_operator.spec import Pool, PoolName
from queuety_operator.status import Problem

WITNESS_SECONDS = 1.0
CENSUS_SECONDS = 10.0
# Whatever the interval, a pool that is changing size is looked at this often.
BUSY_SECONDS = 1.0
SHORTEST_PAUSE = 0.1
# Every request of a pass has a timeout, and together they stay far below this.
STUCK_SECONDS = 600.0


class PoolTasks:
    """All the pools that this operator serves."""

    def __init__(self, cluster: Cluster, user_id: int | None) -> None:
        """`user_id` is what pods run as, or None where the cluster assigns one."""
        self.cluster = cluster
        self.user_id = user_id
        self._tasks: dict[PoolName, PoolTask] = {}

    def __iter__(self) -> Iterator["PoolTask"]:
        return iter(self._tasks.values())

    def seen(self, body: Mapping[str, Any], *, deleted: bool = False) -> None:
        pool = Pool.parse(body)
        task = self._tasks.get(pool.id)
        gone = deleted or "deletionTimestamp" in body["metadata"]
        if task and task.pool.uid == pool.uid:
            if gone:
                self.forget(task, deleted=True)
            elif pool.generation > task.pool.generation:
                task.pool = pool
                task.wake()
        elif not gone:
            if task:
                self.forget(task, deleted=True)
            self._tasks[pool.id] = PoolTask(self, pool, dict(body.get("status", {})))

    def forget(self, task: "PoolTask", *, deleted: bool) -> None:
        del self._tasks[task.pool.id]
        task.cancel(deleted=deleted)

    def deployment_changed(self, namespace: str, name: str) -> None:
        for task in self._scaling(namespace, name):
            task.reconciler.workload.changed()
            task.wake()

    def rival(self, pool: Pool) -> Problem | None:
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
        self.pool = pool
        self.reconciler = Reconciler(tasks.cluster, pool, self._publisher, tasks.user_id)
        self.census: Census | None = None
        self.passes = 0
        self.reconciled_at = time.time()  # from the start, so that a pool that never succeeds alerts too
        self._loops = [asyncio.create_task(self._reconcile()), asyncio.create_task(self._attend())]

    @property
    def alive(self) -> bool:
        turning = time.monotonic() - self._turned_at < STUCK_SECONDS
        return turning and not any(loop.done() for loop in self._loops)

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, *, deleted: bool) -> None:
        for loop in self._loops:
            loop.cancel()
        self.reconciler.database.close(self._mark.withdraw if deleted else None)

    async def _reconcile(self) -> None:
        while True:
            started = self._turned_at = time.monotonic()
            self._woken.clear()
            pause = await self._pass()
            # Nothing cuts this short: a rollout, or a fight over the Deployment, wakes the task all the time.
            await asyncio.sleep(max(SHORTEST_PAUSE, self._failures.pause))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), started + pause - time.monotonic())

    async def _pass(self) -> float:
        """Returns the time from the start of this pass to the next."""
        try:
            if afresh := self._resync.due:
                if not await self._still_exists():
                    return 0
                self._resync.restart()
            report = await self.reconciler.reconcile(self.pool, self._tasks.rival(self.pool), afresh=afresh)
            self._failures.clear()
            if await self._write_status(lambda: self._publisher.publish(report)):
                self.passes += 1
                self.reconciled_at = time.time()
        except Exception as error:  # one pool's failure must end neither its task nor any other
            self._resync.expire()
            if problem := self._failures.note(error):
                await self._write_status(partial(self._publisher.publish_failure, self.pool, problem))
            return 0
        interval = self.pool.spec.scaling.interval_seconds
        at_rest = report.deployment and report.deployment.replicas == report.size.pods
        return interval if at_rest and not self._status_failures.pause else min(interval, BUSY_SECONDS)

    async def _write_status(self, write: Callable[[], Awaitable[None]]) -> bool:
        """It backs off by itself, so that a status that cannot be written slows no scaling."""
        if self._status_failures.pause:
            return False
        try:
            await write()
        except ApiError as error:
            self._resync.expire()  # the pool may be gone
            self._status_failures.note(error)
            return False
        self._status_failures.clear()
        return True

    async def _still_exists(self) -> bool:
        if body := await self._tasks.cluster.pool(self.pool.id):
            self._tasks.seen(body)
        else:
            self._tasks.forget(self, deleted=True)
        return self in self._tasks

    async def _attend(self) -> None:
        """The database's chores, which wait neither for the interval nor for the API server."""
        census = Timer(CENSUS_SECONDS)
        while True:
            await asyncio.sleep(WITNESS_SECONDS)
            sharing = self._tasks.sharing_tables(self)
            first = sharing[:1] == [self]
            if first:
                await self.reconciler.query(workers.stamp)
            if sharing and (report := self.reconciler.report) and self._mark.due(report):
                await self.reconciler.query(partial(self._mark.renew, pool=report.pool))
            if sharing and census.due:
                census.restart()
                await self._take_census(
                    [q for task in sharing for q in task.pool.spec.queues] if first else None
                )

    async def _take_census(self, served: list[str] | None) -> None:
        found = await self.reconciler.query(lambda db: self.reconciler.reader.census(db, served))
        self.census = None if isinstance(found, Fault) else found
