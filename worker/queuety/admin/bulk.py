"""An action on many jobs, which says how many before it changes any."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from queuety.db.callers_connection import CallerSession, with_uncommitted
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import NotFound, QueuetyError, UsageError
from queuety.features.encryption.keyring import Keyring
from queuety.features.unique.retrying import UniqueRetry
from queuety.jobs import actions, changes
from queuety.jobs.changes import STATUSES, Verb
from queuety.jobs.sql import rows
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.search import Selection
from queuety.models import JobStatus


@dataclass(frozen=True, slots=True)
class BulkAction:
    """An action that `app.jobs.bulk` has prepared. It affects only the jobs that it has counted.

    Attributes:
        count: How many jobs it would change.
    """

    count: int
    _apply: Callable[..., int] = field(repr=False)
    _transactions: Transactions = field(repr=False)
    _connection: Any = field(repr=False)

    def apply(self, *, connection: Any = None) -> int:
        """Change the jobs, and return how many changed. The default `connection` is that given to `bulk`.

        Outside your transaction, each page of jobs has a transaction of its own.
        """
        return self._apply(self._connection if connection is None else connection)

    async def aapply(self, *, connection: Any = None) -> int:
        """The async form of `apply`."""
        return await self._transactions.call(
            self._apply, self._connection if connection is None else connection
        )


def selection(verb: Verb, only: Selection) -> Selection:
    """Those of the selected jobs that the action applies to."""
    if verb not in STATUSES:
        raise UsageError(f"there is no action {verb!r}; use {', '.join(STATUSES)}")
    if only == Selection():
        raise UsageError("no jobs are selected; give ids, or a queue, handler, status, tag or time")
    if not set(only.statuses) <= set(STATUSES[verb]):
        raise UsageError(f"cannot {verb} a job that is {only.statuses[0]}")
    return changes.changeable(verb, only)


def survey(
    database: Database, verb: Verb, only: Selection, caller: CallerSession | None, keyring: Keyring
) -> list[int]:
    """The jobs that the action would change."""
    found = changes.find(database, only, caller)

    def check(db: Session) -> list[int]:
        _check_named(db, verb, only, set(found), keyring)
        return list(changes.retriable(db, found, keyring)) if verb == "retry" else found

    return with_uncommitted(caller, check) if caller else database.run(check)


def require_ours(verb: Verb, row: JobRow) -> None:
    if row.phps_own:
        raise QueuetyError(f"job {row.id} belongs to PHP Queuety; {verb} it there")


def _check_named(db: Session, verb: Verb, only: Selection, found: set[int], keyring: Keyring) -> None:
    """One wrong id changes nothing."""
    named = rows.read(db, only.ids)
    for missing in set(only.ids) - {row.id for row in named}:
        raise NotFound(f"there is no job {missing}; it may have been purged")
    retried = [row for row in named if verb == "retry" and row.status in only.statuses]
    obstacles = actions.retry_obstacles(db, retried, UniqueRetry(keyring))
    for row in named:
        require_ours(verb, row)
        if row.id in obstacles:
            raise QueuetyError(f"job {row.id} {obstacles[row.id]}; see `queuety inspect {row.id}`")
        if row.id not in found:
            if row.status == JobStatus.PROCESSING and verb == "delete":
                raise QueuetyError(f"job {row.id} is running; cancel or bury it first")
            raise QueuetyError(
                f"job {row.id} is {row.status}, in {row.queue}, so this cannot {verb} it;"
                " check its status and your filters"
            )
