"""`app.queues`: what each queue holds, what needs a person's attention, and holding work back."""

import builtins
from collections.abc import Callable
from typing import Any, TypeVar

from queuety import checks
from queuety.admin import filters, overview
from queuety.admin.fleet import Fleet
from queuety.admin.overview import Overview, QueueStatus
from queuety.db.callers_connection import past_the_snapshot
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import QueuetyError, UsageError
from queuety.jobs import search
from queuety.jobs.registry import Registry
from queuety.jobs.sql.search import Selection
from queuety.limits.sql import gates, pauses
from queuety.models import Catalog, fold

T = TypeVar("T")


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

        def read(db: Session) -> builtins.list[QueueStatus]:
            return overview.read(
                db, self._fleet(db), gates.closures(db), only, self._stale_timeout, brief=False
            )

        return self._database().run(read)

    def overview(self, queue: filters.Queues = None, *, brief: bool = False) -> Overview:
        """Return what `list` does, together with the workers' capacity and any problems.

        `brief` stops counting groups sooner, which is quicker where thousands of them wait.
        """
        only = filters.queues(queue)

        def read(db: Session) -> Overview:
            return overview.of_all(
                db, self._fleet(db), self._registry, only, self._stale_timeout, brief=brief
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

    def _fleet(self, db: Session) -> Fleet:
        return Fleet.read(db, self._catalog())
