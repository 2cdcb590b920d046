"""`app.limits`: each concurrency group's limits, use and backlog, and overriding those limits at run time."""

import builtins
import os
import reprlib
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from queuety import checks
from queuety.admin import sql
from queuety.admin.fleet import Fleet
from queuety.db import collation
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import UsageError
from queuety.limits.sql import gates, group_states, overrides, usage
from queuety.limits.sql.overrides import Override
from queuety.limits.sql.usage import InUse
from queuety.models import Catalog, Handler, Pace, Seconds, collate, fold
from queuety.scaling.sql import counts

_PAGE = 200


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A snapshot of a concurrency group. Its limits are those in force: the override's, or else the code's.

    Attributes:
        group: The group's name.
        concurrency: How many of its jobs may run at once. 0 is a pause, and None is no limit.
        running: How many run now.
        rate: How many may start, and in how many seconds; or None. Of several rates, it is the fullest.
        started: How many starts count towards that rate now, up to 10,000.
        waiting: How many of its jobs are due and have not started.
        override: What `set` has set for it, by whom and when; or None.
    """

    group: str
    concurrency: int | None
    running: int
    rate: tuple[int, float] | None
    started: int
    waiting: int
    override: Override | None


class Change(NamedTuple):
    """The arguments of `set`, checked."""

    group: str
    concurrency: int | None
    rate: Pace | None
    by: str

    @classmethod
    def of(cls, group: object, concurrency: object, rate: object, by: str | None) -> "Change":
        if concurrency is None and rate is None:
            raise UsageError("give concurrency, rate or both; to remove an override, clear it")
        most = None if concurrency is None else checks.whole("concurrency", concurrency, 2**16 - 1, 0)
        return cls(checked_name(group), most, None if rate is None else _pace(rate), _who(by))


@dataclass(slots=True)
class _Group:
    name: str
    limit: int | None = None
    running: int = 0
    waiting: int = 0
    handlers: dict[str, Handler] = field(default_factory=dict)  # by their rows' names
    override: Override | None = None


class GroupLimits:
    """`app.limits`: list concurrency groups, and change their limits without a release.

    A group's name ignores case and accents. A change joins the transaction on `connection`.
    """

    def __init__(self, transactions: Transactions, catalog: Callable[[], Catalog | None]) -> None:
        self._transactions = transactions
        self._catalog = catalog

    def set(
        self,
        group: str,
        *,
        concurrency: int | None = None,
        rate: tuple[int, Seconds] | None = None,
        by: str | None = None,
        connection: Any = None,
    ) -> None:
        """Override a group's limits until they are cleared. A limit that is left out stays as it is.

        It applies within a second to the jobs that already wait, and stops none that runs.

        Args:
            group: The concurrency group. It need not have a job yet.
            concurrency: How many of its jobs may run at once. 0 pauses the group.
            rate: How many may start, and in how many seconds, such as `(1000, 60)`.
            by: Who sets it, for `list` to show. The default is this process's user and host.
            connection: Your own connection or session.
        """
        put = partial(overrides.put, **Change.of(group, concurrency, rate, by)._asdict())
        self._transactions.write(self._transactions.connection(connection), put, atomic=True)

    async def aset(self, group: str, *, connection: Any = None, **options: Any) -> None:
        """The async form of `set`, with the same options."""
        await self._transactions.call(self.set, connection, group, **options)

    def clear(
        self,
        group: str,
        *,
        only: str | None = None,
        by: str | None = None,
        connection: Any = None,
    ) -> bool:
        """Go back to the code's limits, or `only` for `"concurrency"` or `"rate"`.

        Returns whether there was such an override.
        """
        parts = overrides.PARTS if only is None else (checks.one_of("limit", only, overrides.PARTS),)
        clear = partial(overrides.clear, group=checked_name(group), parts=parts, by=_who(by))
        return self._transactions.write(self._transactions.connection(connection), clear, atomic=True)

    async def aclear(self, group: str, *, connection: Any = None, **options: Any) -> bool:
        """The async form of `clear`, with the same options."""
        return await self._transactions.call(self.clear, connection, group, **options)

    def list(
        self, *, prefix: str = "", limit: int | None = None, connection: Any = None
    ) -> builtins.list[GroupInfo]:
        """Return the groups that have a job, an override or a fixed limit, with the fullest backlog first.

        Args:
            prefix: Only those whose names begin with this.
            limit: The most to return. The default is all.
            connection: Your own connection or session, to see the overrides that were set there.
        """
        prefix, most = checks.prefix(prefix), None if limit is None else checks.whole("limit", limit, 2**31)
        overridden = self._transactions.read(connection, partial(overrides.starting_with, prefix=prefix))

        def read(db: Session) -> builtins.list[GroupInfo]:
            groups = _groups(db, Fleet.read(db, self._catalog()).handlers, overridden, prefix)[:most]
            pages = (groups[start : start + _PAGE] for start in range(0, len(groups), _PAGE))
            return [info for page in pages for info in _infos(db, page)]

        return self._transactions.database().run(read)

    async def alist(self, *, connection: Any = None, **options: Any) -> builtins.list[GroupInfo]:
        """The async form of `list`, with the same options."""
        return await self._transactions.call(self.list, connection, **options)


def checked_name(group: object) -> str:
    """As a job's function may give it."""
    return checks.computed_group(group) or checks.group(group)


def _pace(rate: object) -> Pace:
    if not isinstance(rate, tuple | list) or len(rate) != 2:
        raise UsageError(f"rate must be starts and seconds, such as (1000, 60), not {reprlib.repr(rate)}")
    starts = checks.whole("the starts of a rate", rate[0], 2**31)
    return Pace(starts, checks.seconds("the window of a rate", rate[1], positive=True))


def _who(given: str | None) -> str:
    user = os.environ.get("USER") or os.environ.get("USERNAME") or "someone"
    return checks.name("by", f"{user}@{socket.gethostname()}" if given is None else given, 255)


def _groups(
    db: Session, handlers: Mapping[str, Handler], overridden: Mapping[str, Override], prefix: str
) -> list[_Group]:
    """The fullest backlog first."""
    idle = [
        InUse("", each.name, each.limits, True, 0)
        for each in handlers.values()
        if each.limits.limit or each.group_rates
    ]
    running = usage.running(db)
    waiting = [jobs for queue in counts.names(db) for jobs in sql.ready_by_lane(db, queue)]
    named = [each.limits.group or "" for each in (*running, *waiting)]
    named += (each.limits.group or "" for each in handlers.values())
    keys = collation.keys(db, ["", *named, *overridden])
    found: dict[str, _Group] = {}

    def note(jobs: InUse) -> _Group:
        handler = handlers.get(fold(jobs.handler), Handler(jobs.handler))
        limits = jobs.limits.completed_by(handler.limits, checked=jobs.checked)
        group = found.setdefault(keys[limits.group or ""], _Group(limits.group or ""))
        group.limit = limits.limit or group.limit
        group.handlers[jobs.handler] = handler
        return group

    for jobs in idle:
        note(jobs)
    for jobs in running:
        note(jobs).running += jobs.jobs
    for jobs in waiting:
        note(jobs).waiting += jobs.jobs
    for name, override in overridden.items():
        found.setdefault(keys[name], _Group(name)).override = override
    wanted = (
        each
        for each in found.values()
        if each.name and (each.override or collate(each.name).startswith(collate(prefix)))
    )
    return sorted(wanted, key=lambda group: (-group.waiting, -group.running, collate(group.name)))


def _infos(db: Session, groups: Sequence[_Group]) -> Iterable[GroupInfo]:
    states = group_states.read(db, [group.name for group in groups])
    rates: list[dict[str, Pace]] = []
    for group in groups:
        if group.override and group.override.rate:
            paces = {Pace(*group.override.rate)}
        else:
            lanes = ((states.of(name, group.name), each) for name, each in group.handlers.items())
            paces = {
                pace for state, each in lanes for pace in replace(state, rate=None).rates(each.group_rates)
            }
        by_size = sorted(paces, key=lambda pace: -pace.capacity)  # of two with one window the smaller stays
        rates.append({gates.for_group_rate(group.name, pace.window or 0): pace for pace in by_size})
    starts = usage.starts(db, [gate for each in rates for gate in each])
    for group, own in zip(groups, rates, strict=True):
        fullest = max(own, key=lambda gate: starts[gate] / own[gate].capacity, default=None)
        overriding = group.override.concurrency if group.override else None
        yield GroupInfo(
            *(group.name, group.limit if overriding is None else overriding, group.running),
            (own[fullest].capacity, own[fullest].window or 0) if fullest else None,
            *(starts[fullest] if fullest else 0, group.waiting, group.override),
        )
