"""Who serves each queue, and what they can run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from queuety.db.server_errors import Denied
from queuety.db.session import Session
from queuety.models import Budgets, Catalog, Handler, fold
from queuety.scaling.sql import pool_reports, workers
from queuety.scaling.sql.catalogs import current_catalogs
from queuety.scaling.sql.pool_reports import PoolReport
from queuety.scaling.sql.workers import Worker

MOST_POOLS = 1000

_START_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Capacity:
    """Of some pools together."""

    workers: int
    busy_workers: int
    short_of_cpu: int  # workers
    slots: int
    busy_slots: int
    held_slots: int

    @classmethod
    def of(cls, pools: Iterable[Worker]) -> Self:
        loads = [pool.load for pool in pools]
        return cls(
            workers=sum(load.children for load in loads),
            busy_workers=sum(load.busy for load in loads),
            short_of_cpu=sum(load.short_of_cpu for load in loads),
            slots=sum(load.slots for load in loads),
            busy_slots=sum(load.busy_slots for load in loads),
            held_slots=sum(load.held_slots for load in loads),
        )

    @property
    def lacks_cpu(self) -> bool:
        """No slot takes a job, and some would with more CPU."""
        return bool(self.short_of_cpu and self.held_slots) and self.busy_slots + self.held_slots >= self.slots


@dataclass(frozen=True, slots=True)
class Fleet:
    living: Sequence[Worker]
    published: Sequence[Catalog]
    own: Catalog | None  # that of the app which the command was given
    on_call: Sequence[Catalog]  # of the pools that start a worker when needed
    pools: Mapping[str, PoolReport]
    stuck: Collection[str]  # the names of those that have had time to start a worker process, and have none

    @classmethod
    def read(cls, db: Session, own: Catalog | None) -> Self:
        pools = {}
        with suppress(Denied):  # this login may only read jobs
            pools = pool_reports.current(db, MOST_POOLS)
        living = workers.living(db)
        stuck = () if all(each.load.children for each in living) else workers.childless(db, _START_SECONDS)
        return cls(living, current_catalogs(db), own, current_catalogs(db, on_call=True), pools, stuck)

    @property
    def handlers(self) -> dict[str, Handler]:
        """Those of all queues, by every folded name."""
        catalogs = filter(None, (self.own, *self.published))
        return {name: handler for each in catalogs for name, handler in each.handlers.items()}

    def serving(self, queue: str) -> list[Worker]:
        return [worker for worker in self.living if fold(queue) in map(fold, worker.identity.queues)]

    def taking(self, queue: str) -> list[Worker]:
        return [
            worker
            for worker in self.serving(queue)
            if not worker.load.draining and worker.identity.name not in self.stuck
        ]

    def may_run(self, handler: str, queues: Iterable[str]) -> bool:
        """As far as is known."""
        return any(not each or fold(handler) in each.handlers for each in map(self.catalog, queues))

    def serves(self, queue: str) -> bool:
        """By a worker that takes jobs, or by a pool that starts one when needed."""
        on_call = [name for each in self.on_call for name in each.queues]
        on_call += (name for pool in self.pools.values() if not pool.suspended for name in pool.queues)
        return bool(self.taking(queue)) or fold(queue) in map(fold, on_call)

    def catalog(self, queue: str) -> Catalog | None:
        """What the queue's workers can run; with none, what the app can; and None if nothing is known."""
        catalogs = self._catalogs(queue)
        if not catalogs:
            return self.own
        return Catalog(
            {name: handler for each in catalogs for name, handler in each.handlers.items()},
            Budgets(
                {name: cost for each in catalogs for name, cost in each.budgets.queues.items()},
                {name: cost for each in catalogs for name, cost in each.budgets.groups.items()},
            ),
        )

    def _catalogs(self, queue: str) -> list[Catalog]:
        return [each for each in self.published if fold(queue) in map(fold, each.queues)]
