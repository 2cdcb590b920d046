"""The one way to cancel, retry, bury and delete jobs, behind the API, the command line and the dashboard."""

import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from queuety import php
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import Bury
from queuety.features import dependencies, ordering
from queuety.features.batches import progress as batches
from queuety.features.expiry import sql as expiries
from queuety.features.steps import sql as checkpoints
from queuety.features.tags import sql as tags
from queuety.features.workflows import job_events as workflows
from queuety.jobs import search, settlement
from queuety.jobs.registry import Registry
from queuety.jobs.sql import claims, table
from queuety.jobs.sql.rows import JobRow, lock, read
from queuety.jobs.sql.search import Selection
from queuety.models import UNFINISHED, Failure, JobStatus

Verb = Literal["cancel", "retry", "bury", "delete"]
GIVEN_UP = (JobStatus.BURIED, JobStatus.FAILED, JobStatus.CANCELLED)
STATUSES: dict[str, tuple[JobStatus, ...]] = {
    "cancel": UNFINISHED,
    "retry": (JobStatus.PENDING, *GIVEN_UP),
    "bury": UNFINISHED,
    "delete": (JobStatus.PENDING, JobStatus.COMPLETED, *GIVEN_UP),
}

_PAGE = 200
_LOOK_SECONDS = claims.START_SECONDS + 0.05
_MOST_LOOKS = 9
_Action = Callable[[Session, Sequence[JobRow]], int]  # for locked rows; returns how many it has changed


def changeable(verb: Verb, only: Selection) -> Selection:
    """Those of the selected jobs that the verb applies to."""
    return replace(only, statuses=only.statuses or STATUSES[verb], changeable=True)


def retry_obstacles(db: Session, rows: Sequence[JobRow], earlier: Container[int] = ()) -> dict[int, str]:
    """The jobs that a retry of all of these leaves as they are, each with a clause that says why.

    The `earlier` jobs count as retried.
    """
    return (
        dependencies.retry_obstacles(db, rows, earlier)
        | ordering.retry_obstacles(db, rows)
        | workflows.retry_obstacles(db, rows)
    )


def retriable(db: Session, ids: Iterable[int]) -> set[int]:
    """Those that a retry of all of these would change."""
    found: set[int] = set()
    for page in _pages(ids):
        obstacles = retry_obstacles(db, read(db, page), found)
        found.update(job_id for job_id in page if job_id not in obstacles)
    return found


def _pages(ids: Iterable[int]) -> Iterator[list[int]]:
    """The oldest first, so that a job comes after its parent and after the earlier jobs of its key."""
    ordered = sorted(ids)
    return (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE))


class Changer:
    """Its methods return how many jobs they have changed."""

    def __init__(self, database: Callable[[], Database], registry: Registry) -> None:
        self._database = database
        self._registry = registry

    def apply_to_all(self, verb: Verb, only: Selection) -> int:
        only = changeable(verb, only)
        return self.apply(verb, self._database().run(lambda db: search.find(db, only)).ids, only.statuses)

    def apply(self, verb: Verb, ids: Iterable[int], statuses: Collection[str], reason: str = "") -> int:
        """To those of the jobs that still have one of these statuses. `reason` is for a burial."""
        if verb == "cancel":
            return self._cancel(ids, statuses)
        actions: dict[Verb, _Action] = {
            "retry": _retry,
            "bury": partial(self._bury, reason),
            "delete": _delete,
        }
        return self._in_pages(ids, statuses, actions[verb], parents_first=verb == "retry")

    def _in_pages(
        self, ids: Iterable[int], statuses: Collection[str], action: _Action, *, parents_first: bool = False
    ) -> int:
        """A page to a transaction.

        A row that another transaction holds gets one of its own, so that no worker waits for the rest.
        With `parents_first`, so do the jobs that run after it.
        """

        def change(db: Session, page: Sequence[int]) -> tuple[int, set[int]]:
            rows = lock(db, page, statuses)
            passed_by = set(page).difference(row.id for row in rows)
            for row in sorted(rows, key=lambda row: row.id) if parents_first and passed_by else ():
                if row.after in passed_by:
                    passed_by.add(row.id)
            rows = [row for row in rows if row.id not in passed_by]
            return action(db, rows) if rows else 0, passed_by

        database, changed = self._database(), 0
        for page in _pages(ids):
            more, passed_by = database.transact(partial(change, page=page))
            changed += more + sum(
                database.transact(partial(change, page=[each]))[0] for each in sorted(passed_by)
            )
        return changed

    def _cancel(self, ids: Iterable[int], statuses: Collection[str]) -> int:
        """None of them starts afterwards.

        A worker starts a fresh claim without asking again. So a claimed job is left until its claim is too
        old for that: by then it has run, is running, or will not start. Prefetched jobs are also given time
        to end or to be handed back, since some of them may have finished.
        """
        cancelled, look = 0, _Look({})
        for looks_left in reversed(range(_MOST_LOOKS)):
            cancelled += self._in_pages(ids, statuses, look.cancel if looks_left else _cancel)
            if not look.left:
                break
            ids, statuses, look = look.left, UNFINISHED, _Look(look.left)
            time.sleep(_LOOK_SECONDS)
        return cancelled

    def _bury(self, reason: str, db: Session, rows: Sequence[JobRow]) -> int:
        """It takes each claim over, so a worker that runs the job stops it."""
        hooks = {row.id: bool((self._registry.find(row.handler) or row).has_failed_hook) for row in rows}
        return settlement.bury(db, hooks, replace(Failure.of(Bury(reason)), trace=None))


class _Look:
    def __init__(self, before: dict[int, int | None]) -> None:
        self.left: dict[int, int | None] = {}
        self._before = before

    def cancel(self, db: Session, rows: Sequence[JobRow]) -> int:
        tokens = claims.sole_claims(db, [row.id for row in rows])
        left = {
            job_id: token
            for job_id, token in tokens.items()
            if not token or token != self._before.get(job_id)
        }
        self.left |= left
        return _cancel(db, [row for row in rows if row.id not in left])


def _cancel(db: Session, rows: Sequence[JobRow]) -> int:
    return settlement.cancel(db, [row.id for row in rows])


def _retry(db: Session, rows: Sequence[JobRow]) -> int:
    obstacles = retry_obstacles(db, rows)
    rows = [row for row in rows if row.id not in obstacles]
    ended = [row for row in rows if row.status != JobStatus.PENDING]
    batches.on_retry(db, ended)  # first: it may wait for a caller, and must then hold no order key
    table.revive(db, [row.id for row in rows])
    ordering.on_retry(db, ended)
    workflows.on_retry(db, ended)
    return len(rows)


def _delete(db: Session, rows: Sequence[JobRow]) -> int:
    erase(db, [row.id for row in rows])
    pending = [row for row in rows if row.status == JobStatus.PENDING]
    for feature in (ordering, php, workflows, batches):  # in the order of settlement
        feature.on_delete(db, pending)
    return len(rows)


def erase(db: Session, ids: Collection[int]) -> int:
    """Delete locked jobs, with the rows that features keep only for them."""
    if not ids:
        return 0
    tags.remove(db, ids)
    expiries.forget(db, ids)
    checkpoints.remove(db, ids)
    return table.delete(db, ids)
