"""An action on many jobs, which says how many before it changes any."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from queuety.db.session import Session
from queuety.errors import NotFound, QueuetyError, UsageError
from queuety.jobs.sql import selections
from queuety.jobs.sql.selections import Selection
from queuety.models import UNFINISHED, JobStatus

Verb = Literal["cancel", "retry", "bury", "delete"]

_GIVEN_UP = (JobStatus.BURIED, JobStatus.FAILED, JobStatus.CANCELLED)
STATUSES: dict[str, tuple[JobStatus, ...]] = {
    "cancel": UNFINISHED,
    "retry": (JobStatus.PENDING, *_GIVEN_UP),
    "bury": UNFINISHED,
    "delete": (JobStatus.PENDING, JobStatus.COMPLETED, *_GIVEN_UP),
}


@dataclass(frozen=True, slots=True)
class BulkAction:
    """An action that `app.jobs.bulk` has prepared. Jobs dispatched since then are not affected.

    Attributes:
        count: How many jobs it would change.
    """

    count: int
    _apply: Callable[[], int] = field(repr=False)

    def apply(self) -> int:
        """Change the jobs, in one transaction for each page of them, and return how many changed."""
        return self._apply() if self.count else 0


def survey(db: Session, verb: str, selection: Selection) -> tuple[Selection, int]:
    """The jobs that the action would change, and their number. What is dispatched afterwards is spared."""
    if verb not in STATUSES:
        raise UsageError(f"there is no action {verb!r}; use {', '.join(STATUSES)}")
    if selection == Selection():
        raise UsageError("no jobs are selected; give ids, or a queue, handler, status, tag or time")
    if not set(selection.statuses) <= set(STATUSES[verb]):
        raise UsageError(f"cannot {verb} a job that is {selection.statuses[0]}")
    selection = replace(selection, statuses=selection.statuses or STATUSES[verb])
    _check_named(db, selection, verb)
    number, highest = selections.count(db, selection)
    return replace(selection, up_to_id=highest), number


def _check_named(db: Session, selection: Selection, verb: str) -> None:
    """One wrong id changes nothing."""
    rows = selections.latest(db, Selection(selection.ids), len(selection.ids))
    for missing in set(selection.ids) - {row.id for row in rows}:
        raise NotFound(f"there is no job {missing}; it may have been purged")
    matching = {row.id for row in selections.latest(db, selection, len(selection.ids))}
    for row in rows:
        if row.phps_own:
            raise QueuetyError(f"job {row.id} belongs to PHP Queuety; {verb} it there")
        if row.id not in matching:
            if row.status == JobStatus.PROCESSING and verb == "delete":
                raise QueuetyError(f"job {row.id} is running; cancel or bury it first")
            raise QueuetyError(
                f"job {row.id} is {row.status}, in {row.queue}, so this cannot {verb} it;"
                " check its status and your filters"
            )
        if verb == "retry" and row.parked and row.status == JobStatus.PENDING:
            awaited = f"job {row.after}" if row.after else "another job with its order key"
            raise QueuetyError(f"job {row.id} waits for {awaited}; see `queuety inspect {row.id}`")
