"""Looking at schedules, and steering them."""

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import NewerRelease
from queuety.features.schedules import registration, scheduler
from queuety.features.schedules.family import Content, families
from queuety.features.schedules.sql import entries
from queuety.jobs.registry import Registry
from queuety.models import fold
from queuety.scaling.sql.catalogs import current_catalogs

T = TypeVar("T")

# A once-a-minute flush may be all that ticks it.
_OVERDUE = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    name: str
    times: str
    handler: str
    queue: str
    overlap: str
    state: str
    next_at: datetime | None
    last_at: datetime | None
    last_job: int | None


class Schedules:
    def __init__(self, database: Callable[[], Database], registry: Registry) -> None:
        self._database = database
        self._registry = registry

    def list(self) -> list[ScheduleInfo]:
        return self._registered(lambda db: list(_infos(db, self._registry)))

    def stored(self) -> builtins.list[ScheduleInfo]:
        """As `list`, but it writes nothing, and so has only those that have been registered."""
        return self._database().run(lambda db: list(_infos(db, self._registry)))

    def pause(self, name: str) -> None:
        self._registered(lambda db: scheduler.pause(db, name))

    def resume(self, name: str) -> None:
        self._registered(lambda db: scheduler.resume(db, name))

    def run(self, name: str) -> int:
        return self._registered(lambda db: scheduler.run(db, name))

    def _registered(self, work: Callable[[Session], T]) -> T:
        """The app's schedules are registered first, in case no worker has done so yet."""

        def register_and_work(db: Session) -> T:
            for page in registration.pages(registration.contents_of(self._registry.schedules.values())):
                registration.register(db, page)
            return work(db)

        return self._database().transact(register_and_work)


def _infos(db: Session, registry: Registry) -> Iterator[ScheduleInfo]:
    now, catalogs = utc_now(db), current_catalogs(db)
    in_code = {version for catalog in catalogs for version in catalog.schedules}
    in_code |= {each.version for each in registry.schedules.values()}
    served = {fold(queue) for catalog in catalogs for queue in catalog.queues}
    for family in families(entries(db)):
        last, shown = (family.last_at, family.last_job), set()
        for entry in [entry for entry in family.entries if entry.version in in_code] or family.entries[:1]:
            try:
                content = Content.of(entry)
            except NewerRelease:
                yield ScheduleInfo(entry.name, "?", "?", "?", "?", "newer release", None, *last)
                continue
            if content.recurrence in shown:  # under another of its names
                continue
            shown.add(content.recurrence)
            state = "paused" if family.paused else "overdue" if entry.next_at < now - _OVERDUE else "active"
            if entry.version not in in_code and fold(content.job.queue) in served:
                state = "removed"
            yield ScheduleInfo(
                *(entry.name, str(content.recurrence), content.job.handler, content.job.queue),
                *(content.overlap, state, None if state in ("paused", "removed") else entry.next_at),
                *last,
            )
