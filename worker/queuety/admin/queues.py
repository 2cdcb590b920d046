"""`app.queues`: what each queue holds, what needs a person's attention, and holding work back."""

import builtins
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from queuety import checks
from queuety.admin import filters, overview
from queuety.admin.fleet import Capacity, Fleet
from queuety.admin.overview import Problem, QueueStatus
from queuety.db.callers_connection import past_the_snapshot
from queuety.db.server_errors import Denied
from queuety.db.server_status import OldTransaction
from queuety.db.session import Session, utc_now
from queuety.db.transactions import Transactions
from queuety.errors import QueuetyError, UsageError
from queuety.features import ordering
from queuety.features.schedules.listing import Listing
from queuety.jobs import search
from queuety.jobs.registry import Registry
from queuety.jobs.sql.search import Selection
from queuety.limits.sql import pauses
from queuety.models import Catalog, fold
from queuety.wording import count, span

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Overview:
    """The status of some queues, the capacity of their workers, and the problems that need your action."""

    at: datetime
    queues: list[QueueStatus]
    capacity: Capacity  # of the workers that serve them
    problems: list[Problem]
    old_transaction: OldTransaction | None
    transaction_waits: list[str]  # a sentence for each job that an open transaction has held up for long
    server_warnings: list[str]  # one for each guarantee that the server's set-up turns off
    schedule_problems: list[str]  # one for each schedule, or handler's schedules, that will not run


class Queues:
    """`app.queues`: inspect, pause and resume queues. A change joins the transaction on `connection`."""

    def __init__(
        self,
        transactions: Transactions,
        registry: Registry,
        catalog: Callable[[], Catalog | None],
        stale_timeout: float,
    ) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._registry = registry
        self._catalog = catalog
        self._stale_timeout = stale_timeout

    def list(self, queue: filters.Queues = None) -> builtins.list[QueueStatus]:
        """Return the status of these queues, or of every queue that has a job, a worker or a pause."""
        only = filters.queues(queue)
        return self._database().run(lambda db: overview.read(db, self._fleet(db), only, self._stale_timeout))

    def overview(self, queue: filters.Queues = None, *, brief: bool = False) -> Overview:
        """Return what `list` does, together with the workers' capacity and any problems.

        `brief` stops counting groups sooner, which is quicker where thousands of them wait.
        """
        only = filters.queues(queue)

        def read(db: Session) -> Overview:
            fleet = self._fleet(db)
            found = overview.read(db, fleet, only, self._stale_timeout, brief=brief)
            capacity = Capacity.of({worker for each in found for worker in fleet.serving(each.queue)})
            return Overview(
                utc_now(db),
                found,
                capacity,
                overview.problems_of(db, found),
                overview.old_transaction(db),
                overview.transaction_waits(db, found),
                overview.server_warnings(db),
                self._schedule_problems(db),
            )

        return self._database().run(read)

    def pause(
        self, queue: str | None = None, *, handler: str | None = None, connection: Any = None
    ) -> builtins.list[str]:
        """Pause a queue, a handler, or a handler in one queue. Running jobs finish, and dispatch works.

        Returns the given names that no job and no worker has, since they may be misspelt.
        """
        queue, handler = self._names(queue, handler)
        unknown = self._database().run(lambda db: self._unknown(db, queue, handler))
        if handler:
            self._write(connection, lambda db: pauses.pause_handler(db, handler, queue))
        elif queue:
            self._write(connection, lambda db: pauses.pause(db, queue))
        return unknown

    async def apause(
        self, queue: str | None = None, *, handler: str | None = None, connection: Any = None
    ) -> builtins.list[str]:
        """The async form of `pause`."""
        return await self._transactions.call(self.pause, connection, queue, handler=handler)

    def resume(self, queue: str | None = None, *, handler: str | None = None, connection: Any = None) -> bool:
        """Undo a `pause` with the same arguments. Returns whether there was such a pause."""
        queue, handler = self._names(queue, handler)
        if not handler:
            return self._write(connection, lambda db: pauses.resume(db, queue or ""))
        was_paused, is_paused = self._write(connection, lambda db: pauses.resume_handler(db, handler, queue))
        if is_paused:
            raise QueuetyError(f"{handler} is paused in all queues; resume it without naming one")
        return was_paused

    async def aresume(
        self, queue: str | None = None, *, handler: str | None = None, connection: Any = None
    ) -> bool:
        """The async form of `resume`."""
        return await self._transactions.call(self.resume, connection, queue, handler=handler)

    def _write(self, connection: Any, work: Callable[[Session], T]) -> T:
        joined = self._transactions.connection(connection)
        return self._transactions.write(joined, lambda db: work(past_the_snapshot(db)), atomic=True)

    def _names(self, queue: str | None, handler: str | None) -> tuple[str | None, str | None]:
        if queue is None and handler is None:
            raise UsageError("give a queue, a handler, or both")
        if handler is not None:  # a pause under the job's own name covers its aliases too
            handler = (
                job.name if (job := self._registry.find(handler := checks.handler(handler))) else handler
            )
        return None if queue is None else checks.queue(queue), handler

    def _unknown(self, db: Session, queue: str | None, handler: str | None) -> builtins.list[str]:
        fleet, names = self._fleet(db), []
        if queue and not fleet.serves(queue) and not search.find(db, Selection(queues=(queue,)), 1).ids:
            names.append(queue)
        known = handler and any(
            fold(handler) in each.handlers for each in (*fleet.published, fleet.own) if each
        )
        if handler and not known and not search.find(db, Selection(handler=handler), 1).ids:
            names.append(handler)
        return names

    def _schedule_problems(self, db: Session) -> builtins.list[str]:
        with suppress(Denied):  # this login may only read jobs
            return list(Listing(db, self._registry).problems())
        return []

    def _fleet(self, db: Session) -> Fleet:
        return Fleet.read(db, self._catalog())


def remarks(seen: Overview) -> Iterator[str]:
    """What needs a person's attention: a sentence each, with the cure."""
    queues, problems, old = seen.queues, seen.problems, seen.old_transaction
    for problem in problems:
        if problem.workers:
            first, *others = problem.workers
            who = f"{first} and {count(len(others), 'other')} are" if others else f"{first} is"
            yield f"Worker {who} not ready: {problem.cause}"
        else:
            yield f"No worker can run: {problem.cause}"
    for queue in queues:
        yield from _remarks(queue, workers_can_run=all(problem.workers for problem in problems))
    yield from seen.schedule_problems
    yield from seen.transaction_waits
    yield from seen.server_warnings
    if old:
        yield (
            f"Connection {old.connection_id} ({old.user}@{old.host}) has had a transaction open for"
            f" {span(old.seconds)}, so the server keeps old rows and claims slow down; commit it, end it"
            f" with the SQL `KILL {old.connection_id}`, or take backups from a replica"
        )


def _remarks(queue: QueueStatus, *, workers_can_run: bool) -> Iterator[str]:
    name = queue.queue
    if queue.ready and not queue.served and not queue.paused and workers_can_run:
        if queue.php_idle_seconds is None:
            work = f"`queuety work --queue={shlex.quote(name)}`"
            yield f"{name}: no worker serves it; start {work}, or add it to a QueuetyPool's queues"
        else:
            idle = span(queue.php_idle_seconds)
            yield f"{name}: PHP Queuety served it, and has started no job for {idle}; check its workers"
    if queue.shared_with_php:
        yield (
            f"{name}: shared by PHP and Python workers, so PHP fails the jobs that it does not know and its"
            " workers can die of deadlocks; give the Python jobs a queue of their own"
        )
    if queue.ready and queue.workers_short_of_cpu and queue.held_slots and not queue.paused:
        short = f"{queue.workers_short_of_cpu} of {count(queue.workers, 'worker')} short of CPU"
        yield f"{name}: {short}, so slots stay empty; add workers or CPU"
    for handler, number in queue.unknown_handlers.items():
        yield f"{name}: {count(number, 'job')} with the unknown handler {handler}; register that name"
    for handler in queue.paused_handlers:
        yield f"{name}: the handler {handler} is paused"
    if groups := queue.paused_groups:
        which = (
            f"the group {groups[0]} and {count(len(groups) - 1, 'other')} are"
            if groups[1:]
            else f"the group {groups[0]} is"
        )
        yield f"{name}: {which} paused with jobs waiting; see `queuety limit list`"
    if queue.abandoned and workers_can_run:
        yield f"{name}: {count(queue.abandoned, 'running job')} whose worker is gone; see `queuety recover`"
    if queue.stranded:
        yield f"{name}: {count(queue.stranded, 'job')} waiting for one that is buried or gone"
    if queue.blocking:
        first, keys = queue.blocking[0], count(len(queue.blocking), "order key")
        yield f"{name}: {keys} blocked by a buried job, such as job {first}; {ordering.cure_for(first)}"
    if queue.bad_priority:
        yield f"{name}: {count(queue.bad_priority, 'job')} never claimed, for a priority outside -1 to 3"
