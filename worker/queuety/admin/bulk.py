"""An action on many jobs, which says how many before it changes any."""

from collections.abc import Callable
from dataclasses import dataclass, field

from queuety.db.session import Session
from queuety.errors import NotFound, QueuetyError, UsageError
from queuety.jobs import changes, search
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
    _apply: Callable[[], int] = field(repr=False)

    def apply(self) -> int:
        """Change the jobs, in one transaction for each page of them, and return how many changed."""
        return self._apply()


def survey(db: Session, verb: Verb, only: Selection) -> tuple[list[int], tuple[str, ...]]:
    """The jobs that the action would change, and the statuses that they must still have then."""
    if verb not in STATUSES:
        raise UsageError(f"there is no action {verb!r}; use {', '.join(STATUSES)}")
    if only == Selection():
        raise UsageError("no jobs are selected; give ids, or a queue, handler, status, tag or time")
    if not set(only.statuses) <= set(STATUSES[verb]):
        raise UsageError(f"cannot {verb} a job that is {only.statuses[0]}")
    only = changes.changeable(verb, only)
    found = search.find(db, only).ids
    _check_named(db, verb, only, set(found))
    return list(changes.retriable(db, found)) if verb == "retry" else found, only.statuses


def require_ours(verb: Verb, row: JobRow) -> None:
    if row.phps_own:
        raise QueuetyError(f"job {row.id} belongs to PHP Queuety; {verb} it there")


def _check_named(db: Session, verb: Verb, only: Selection, found: set[int]) -> None:
    """One wrong id changes nothing."""
    named = rows.read(db, only.ids)
    for missing in set(only.ids) - {row.id for row in named}:
        raise NotFound(f"there is no job {missing}; it may have been purged")
    retried = [row for row in named if verb == "retry" and row.status in only.statuses]
    obstacles = changes.retry_obstacles(db, retried)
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
