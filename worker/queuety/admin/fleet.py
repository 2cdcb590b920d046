"""Who serves each queue, and what they can run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from queuety.db.session import Session
from queuety.models import Budgets, Catalog, Handler, fold
from queuety.scaling.sql import workers
from queuety.scaling.sql.catalogs import current_catalogs
from queuety.scaling.sql.workers import Worker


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

    @classmethod
    def read(cls, db: Session, own: Catalog | None) -> Self:
        return cls(workers.living(db), current_catalogs(db), own)

    @property
    def handlers(self) -> dict[str, Handler]:
        """Those of all queues, by every folded name."""
        catalogs = filter(None, (self.own, *self.published))
        return {name: handler for each in catalogs for name, handler in each.handlers.items()}

    def serving(self, queue: str) -> list[Worker]:
        return [worker for worker in self.living if fold(queue) in map(fold, worker.identity.queues)]

    def serves(self, queue: str) -> bool:
        """By a worker now, or by a pool that starts one when needed."""
        return bool(self.serving(queue) or self._catalogs(queue))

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
