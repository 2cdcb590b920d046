"""The one way to cancel, retry, bury and delete jobs, behind the API, the command line and the dashboard."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Literal

from queuety.db.callers_connection import CallerSession, existing
from queuety.db.database import Database
from queuety.db.session import Session, snapshot, uncommitted
from queuety.features import follow_ups
from queuety.features.encryption.keyring import Keyring
from queuety.features.unique.retrying import UniqueRetry
from queuety.jobs import actions, context, joined, relay, search
from queuety.jobs.registry import Registry
from queuety.jobs.sql import claims
from queuety.jobs.sql.rows import JobRow, Ties, having, lock, read
from queuety.jobs.sql.search import Selection
from queuety.models import UNFINISHED, JobStatus

Verb = Literal["cancel", "retry", "bury", "delete"]
GIVEN_UP = (JobStatus.BURIED, JobStatus.FAILED, JobStatus.CANCELLED)
STATUSES: dict[str, tuple[JobStatus, ...]] = {
    "cancel": (*UNFINISHED, JobStatus.BURIED),  # of the last, only one that blocks its order key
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
    return replace(
        only, statuses=only.statuses or STATUSES[verb], changeable=True, cancellable=verb == "cancel"
    )


def retriable(db: Session, ids: Iterable[int], keyring: Keyring) -> set[int]:
    """Those that a retry of all of these would change."""
    found, unique = set[int](), UniqueRetry(keyring)
    for page in _pages(ids):
        obstacles = actions.retry_obstacles(db, rows := read(db, page), unique, found)
        unique.count_as_retried(db, [row for row in rows if row.id not in obstacles])
        found.update(job_id for job_id in page if job_id not in obstacles)
    return found


def _pages(ids: Iterable[int]) -> Iterator[list[int]]:
    """The oldest first, so that a job comes after its parent and after the earlier jobs of its key."""
    ordered = sorted(ids)
    return (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE))


def find(database: Database, only: Selection, caller: CallerSession | None) -> list[int]:
    """The selected jobs as they are now, with those that the `caller` has dispatched or changed."""

    def found(reading: Callable[[Session], AbstractContextManager[None]]) -> list[int]:
        return database.run(lambda db: search.find(db, only, reading=reading)).ids

    committed = found(snapshot)
    if not caller:
        return committed
    if changed := set(committed).difference(latest := found(uncommitted)):
        for page in _pages(changed):
            joined.await_others(caller, page)
        latest = found(uncommitted)
    return sorted(each for page in _pages(latest) for each in existing(caller, partial(having, ids=page)))


class Changer:
    """Its methods return how many jobs they have changed. They join the `caller`'s transaction."""

    def __init__(self, database: Callable[[], Database], registry: Registry) -> None:
        self._database = database
        self._registry = registry

    def apply_to_all(self, verb: Verb, only: Selection, caller: CallerSession | None = None) -> int:
        only = changeable(verb, only)
        return self.apply(verb, find(self._database(), only, caller), only.statuses, caller=caller)

    def apply(
        self,
        verb: Verb,
        ids: Iterable[int],
        statuses: Collection[str],
        reason: str = "",
        caller: CallerSession | None = None,
        began: datetime | None = None,
    ) -> int:
        """To those of the jobs that still have one of these statuses.

        `reason` is for a burial, and `began` for a retry that goes on from earlier calls.
        """
        if caller:
            return self._apply_in(caller, verb, list(ids), statuses, reason)
        if verb == "cancel":
            return self._cancel(ids, statuses)
        by_verb: dict[Verb, _Action] = {
            "retry": partial(actions.retry, unique=UniqueRetry(self._registry.keyring, began)),
            "bury": lambda db, rows: actions.bury(db, self._hooks(rows), reason),
            "delete": _delete,
        }
        return self._in_pages(ids, statuses, by_verb[verb], parents_first=verb == "retry")

    def _apply_in(
        self, caller: CallerSession, verb: Verb, ids: Sequence[int], statuses: Collection[str], reason: str
    ) -> int:
        by_verb: dict[Verb, Callable[[CallerSession, Sequence[JobRow]], int]] = {
            "cancel": joined.cancel,
            "retry": partial(joined.retry, unique=UniqueRetry(self._registry.keyring)),
            "bury": lambda db, rows: joined.bury(db, rows, self._hooks(rows), reason),
            "delete": joined.delete,
        }
        changed, has_met_a_claim = 0, False
        relay.catch_up(self._database)  # or an earlier transaction's change would be summed with ours
        if (attempt := context.attempt_if_any()) and attempt.transactions.atomic:
            ids = [each for each in ids if each != attempt.claim.id]  # its commit wins, or there is none
        if verb == "cancel":
            self._await_prefetches(ids)
        for page in _pages(ids):
            rows = joined.lock(caller, page, statuses)
            joined.require_steady_runs(caller, page)
            changed += by_verb[verb](caller, rows)
            has_met_a_claim |= any(row.worker for row in rows)
        if verb == "cancel" and has_met_a_claim:
            time.sleep(_LOOK_SECONDS)  # as in `_cancel`: then no claim is fresh at the commit
        return changed

    def _await_prefetches(self, ids: Sequence[int]) -> None:
        for _ in range(_MOST_LOOKS):
            tokens = [self._database().run(partial(claims.single_tokens, ids=page)) for page in _pages(ids)]
            if not (ids := [job_id for page in tokens for job_id, token in page.items() if not token]):
                return
            time.sleep(_LOOK_SECONDS)

    def _in_pages(
        self, ids: Iterable[int], statuses: Collection[str], action: _Action, *, parents_first: bool = False
    ) -> int:
        """A page to a transaction.

        A row that another transaction holds gets one of its own, so that no worker waits for the rest.
        With `parents_first`, so do the jobs that run after it.
        """

        def change(db: Session, page: Sequence[int]) -> tuple[int, set[int]]:
            rows = lock(db, page, statuses)
            if joined.follow_up(db, [row.id for row in rows]) is not None:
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

    def _hooks(self, rows: Sequence[JobRow]) -> dict[int, bool]:
        return {row.id: bool((self._registry.find(row.handler) or row).has_failed_hook) for row in rows}


class _Look:
    def __init__(self, before: dict[int, int | None]) -> None:
        self.left: dict[int, int | None] = {}
        self._before = before

    def cancel(self, db: Session, rows: Sequence[JobRow]) -> int:
        tokens = claims.single_tokens(db, [row.id for row in rows])
        left = {
            job_id: token
            for job_id, token in tokens.items()
            if not token or token != self._before.get(job_id)
        }
        self.left |= left
        return _cancel(db, [row for row in rows if row.id not in left])


def _cancel(db: Session, rows: Sequence[JobRow]) -> int:
    return actions.cancel(db, _ties([row for row in rows if row.can_be_cancelled]))


def _delete(db: Session, rows: Sequence[JobRow]) -> int:
    follow_ups.before_delete(db, [row.id for row in rows if row.follow_up and row.status in UNFINISHED])
    return actions.delete(db, _ties(rows))


def _ties(rows: Sequence[JobRow]) -> list[Ties]:
    return list(map(Ties.of, rows))
