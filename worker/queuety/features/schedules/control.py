"""`app.schedules`: setting schedules at run time, and looking at and steering all of them."""

import builtins
import difflib
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from queuety import checks
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import NotFound, UsageError
from queuety.features.schedules import (
    Overlap,
    Schedule,
    checked_overlap,
    in_code,
    registration,
    scheduler,
    sql,
)
from queuety.features.schedules.family import Family
from queuety.features.schedules.listing import Listing, ScheduleInfo
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.stored import Stored, changes, storable_options
from queuety.features.schedules.stored import sql as stored_sql
from queuety.features.schedules.stored.published import Published
from queuety.jobs.options import DispatchOptions
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchRequest
from queuety.models import Priority, Seconds, collate, fold

T = TypeVar("T")
_Given = Mapping[str, object]
Request = Callable[[object, _Given | None, DispatchOptions], tuple[DispatchRequest, _Given]]

_PAGE = 1000


class Schedules:
    """`app.schedules`: set and delete schedules at run time, and list, pause and run those in the code too.

    Names ignore case. A method that takes one raises `NotFound` if there is no such schedule. Each joins the
    transaction on `connection`, and finds the schedules that were set there.
    """

    def __init__(self, transactions: Transactions, registry: Registry, request: Request) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._registry = registry
        self._request = request

    def set(
        self,
        name: str,
        job: object,
        payload: Mapping[str, object] | None = None,
        *,
        cron: str | None = None,
        every: Seconds | None = None,
        timezone: str | ZoneInfo = "UTC",
        overlap: Overlap = "allow",
        queue: str | None = None,
        priority: Priority | int | str | None = None,
        connection: Any = None,
    ) -> None:
        """Store a schedule, or replace the stored one of that name. It takes the options of `app.schedule`.

        A schedule that is replaced stays paused if it was, and keeps its next run if its times are the same.

        Raises:
            PayloadError: The payload does not fit the job.
            UsageError: The times or an option are not valid, or the code defines a schedule of that name.
        """
        name, times, overlap = (
            checks.schedule(name),
            Recurrence.of(cron, every, timezone),
            checked_overlap(overlap),
        )
        published = Published(self._database(), self._registry, job)
        given = published.options({"queue": queue, "priority": priority})
        request, arguments = self._request(job, payload, given)
        published.require_fit(arguments)
        row = published.routed(request.stored_form(request.recurring_row(arguments)), given)
        stored = Stored(row, storable_options(request), times, overlap)
        self._require_not_in_code(name, "change it there, or choose another name")
        self._write(
            connection, partial(changes.put, name=name, stored=stored, keyring=self._registry.keyring)
        )

    async def aset(
        self,
        name: str,
        job: object,
        payload: Mapping[str, object] | None = None,
        *,
        connection: Any = None,
        **options: Any,
    ) -> None:
        """The async form of `set`, with the same options."""
        await self._transactions.call(self.set, connection, name, job, payload, **options)

    def get(self, name: str, *, connection: Any = None) -> ScheduleInfo:
        """Return a schedule, with its payload and its next and last runs."""
        self._register(self._own(name := checks.schedule(name)))
        found = self._infos([name], connection)
        for info in sorted(found, key=lambda info: info.state in ("removed", "shadowed")):
            return info
        raise self._no_such_schedule(name)

    async def aget(self, name: str, *, connection: Any = None) -> ScheduleInfo:
        """The async form of `get`."""
        return await self._transactions.call(self.get, connection, name)

    def list(
        self, *, prefix: str = "", limit: int | None = None, after: str | None = None, connection: Any = None
    ) -> builtins.list[ScheduleInfo]:
        """Return the schedules in the order of their names.

        Args:
            prefix: Only those whose names begin with this.
            limit: The most to return. The default is all.
            after: For the next page, the name of the last schedule of this one.
            connection: Your own connection or session.
        """
        prefix = checks.prefix(prefix)
        self._register(
            each for name, each in self._registry.schedules.items() if name.startswith(fold(prefix))
        )
        return self._find(sql.Search(prefix=prefix), limit, after, connection)

    async def alist(self, *, connection: Any = None, **options: Any) -> builtins.list[ScheduleInfo]:
        """The async form of `list`, with the same options."""
        return await self._transactions.call(self.list, connection, **options)

    def delete(self, name: str, *, connection: Any = None) -> None:
        """Delete a stored schedule. Its jobs stay. For one in the code this raises `UsageError`."""
        name = checks.schedule(name)
        if not self._write(connection, partial(changes.delete, name=name)):
            self._require_not_in_code(name, "remove it there, or pause it")
            raise self._no_such_schedule(name, "stored schedule")

    async def adelete(self, name: str, *, connection: Any = None) -> None:
        """The async form of `delete`."""
        await self._transactions.call(self.delete, connection, name)

    def pause(self, name: str, *, connection: Any = None) -> None:
        """Dispatch no more of its jobs until it is resumed. The pause lasts across releases."""
        self._steer(name, connection, changes.pause, scheduler.pause)

    async def apause(self, name: str, *, connection: Any = None) -> None:
        """The async form of `pause`."""
        await self._transactions.call(self.pause, connection, name)

    def resume(self, name: str, *, connection: Any = None) -> None:
        """Go on from its next due time. Those that fell within the pause are not made up for."""
        self._steer(name, connection, changes.resume, scheduler.resume)

    async def aresume(self, name: str, *, connection: Any = None) -> None:
        """The async form of `resume`."""
        await self._transactions.call(self.resume, connection, name)

    def run(self, name: str, *, connection: Any = None) -> int | None:
        """Dispatch its job now, whatever its times, its pause and its overlap. Returns the job's id.

        If the schedule is stored and this process lacks its job's code or key, a worker dispatches it within
        about a second, and this returns None.
        """
        return self._run(name, {each.version for each in self._own(checks.schedule(name))}, connection)

    async def arun(self, name: str, *, connection: Any = None) -> int | None:
        """The async form of `run`."""
        return await self._transactions.call(self.run, connection, name)

    def _run(self, name: str, versions: Container[str], connection: Any) -> int | None:
        of_code = partial(scheduler.run, keyring=self._registry.keyring, versions=versions)
        return self._steer(name, connection, partial(changes.run, registry=self._registry), of_code)

    def _find(
        self, search: sql.Search, limit: int | None, after: str | None, connection: Any = None
    ) -> builtins.list[ScheduleInfo]:
        """It writes nothing, so it has only those of the code that have been registered."""
        most = 2**31 if limit is None else checks.whole("limit", limit, 2**31)
        after, found = None if after is None else checks.schedule(after), builtins.list[ScheduleInfo]()
        while (count := min(most - len(found), _PAGE)) > 0:
            names = self._transactions.read(
                connection, partial(sql.names, only=search, after=after, count=count)
            )
            places = {collate(name): place for place, name in enumerate(names)}
            infos = [each for each in self._infos(names, connection) if collate(each.name) in places]
            found += sorted(infos, key=lambda each: places[collate(each.name)])
            if len(names) < count:
                break
            after = names[-1]
        return found

    def _infos(self, names: builtins.list[str], connection: Any) -> builtins.list[ScheduleInfo]:
        entries = self._transactions.read(connection, partial(stored_sql.read, names=names))

        def read(db: Session) -> builtins.list[ScheduleInfo]:
            listing = Listing(db, self._registry)
            return listing.of_code(names) + listing.of_stored(entries)

        return self._database().run(read)

    def _steer(
        self,
        name: str,
        connection: Any,
        of_stored: Callable[[Session, stored_sql.Entry], T],
        of_code: Callable[[Session, Family], T],
    ) -> T:
        self._register(self._own(name := checks.schedule(name)))
        is_in_code = self._is_in_code(name)

        def steer(db: Session) -> builtins.list[T]:
            if not is_in_code and (entry := stored_sql.lock(db, name)):
                return [of_stored(db, entry)]
            return [of_code(db, family)] if (family := scheduler.lock(db, name)) else []

        for done in self._write(connection, steer):
            return done
        raise self._no_such_schedule(name)

    def _write(self, connection: Any, work: Callable[[Session], T]) -> T:
        return self._transactions.write(self._transactions.connection(connection), work, atomic=True)

    def _own(self, name: str) -> builtins.list[Schedule]:
        """The one that goes by this name in the app's code, which may be an alias of its job."""
        schedules, job = self._registry.schedules, self._registry.find(name)
        found = (schedules.get(fold(each)) for each in (name, *(job.names if job else ())))
        return [each for each in found if each and fold(name) in map(fold, (each.name, *each.aliases))][:1]

    def _register(self, schedules: Iterable[Schedule]) -> None:
        """In case no worker has done so yet."""
        for page in registration.pages(registration.contents_of(schedules, self._registry.keyring)):
            self._database().transact(partial(registration.register, page=page))

    def _is_in_code(self, name: str) -> bool:
        among = partial(in_code.defined_among, registry=self._registry, names=[name])
        return bool(self._own(name) or self._database().run(among))

    def _require_not_in_code(self, name: str, cure: str) -> None:
        if self._is_in_code(name):
            raise UsageError(f"the schedule {name} is defined in the code; {cure}")

    def _no_such_schedule(self, name: str, what: str = "schedule") -> NotFound:
        """It suggests no stored name, which may be another tenant's."""
        others = [entry.name for entry in self._database().run(sql.entries)]
        others += (each.name for each in self._registry.schedules.values())
        nearest = difflib.get_close_matches(name, [each for each in others if fold(each) != fold(name)], 1)
        cure = (
            f"did you mean {nearest[0]}?" if nearest else "set it, start a worker that has it, or pass --app"
        )
        return NotFound(f"there is no {what} {name}; {cure}")
