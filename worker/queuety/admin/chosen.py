"""The dashboard's actions on many jobs. It notes which jobs it has counted, and changes no others.

Both go a step at a time. Each step of the count leaves a *part*: a note with the ids that it has found.
"""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from queuety import checks
from queuety.admin import search
from queuety.admin.notes import Notes
from queuety.admin.search import JobFilter, statuses_for
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.batches import progress as batches
from queuety.features.dependencies import sql as dependants
from queuety.features.durable.sql import children
from queuety.features.workflows import listing as runs
from queuety.jobs.changes import Changer, Verb
from queuety.jobs.search import find
from queuety.jobs.sql.search import Selection
from queuety.models import UNFINISHED, JobStatus

MOST_FOLLOWERS = 10_000

_MOST_CHANGED = 1000
_IDS_AT_ONCE = 10_000
_NOT_CANCELLED = (*UNFINISHED, JobStatus.COMPLETED, JobStatus.BURIED)


@dataclass(frozen=True, slots=True)
class Counted:
    part: str | None  # None if it has found no job
    jobs: int
    followers: int  # the other jobs that are cancelled with those
    cursor: int | None  # for the next step; None after the last


@dataclass(frozen=True, slots=True)
class Changed:
    jobs: int
    followers: int
    offset: int | None  # into the part, for the next step; None after the last


class _Part(msgspec.Struct):
    ids: list[int]
    unfinished: set[int]


class Chosen:
    def __init__(self, database: Callable[[], Database], changer: Changer) -> None:
        self._database = database
        self._changer = changer
        self._notes = Notes(database)

    def count(self, verb: Verb, only: JobFilter, before: int | None = None) -> Counted:
        """The next of the jobs that the action would change, from the newest on."""

        def read(db: Session) -> tuple[_Part, int, int | None]:
            found = search.changeable(db, verb, only, before)
            others = _followers(db, verb, found.ids)
            if others and not only.ids:  # those that match are counted as themselves, in whichever step
                others -= set(search.changeable(db, verb, only, None, among=others).ids)
            return (
                _Part(found.ids, _unfinished(db, verb, only, found.ids)),
                len(others - set(only.ids)),
                found.cursor,
            )

        jobs, followers, cursor = self._database().run(read)
        if part := secrets.token_hex(6) if jobs.ids else None:
            self._notes.put(f"jobs:{part}", msgspec.json.encode(jobs).decode())
        return Counted(part, len(jobs.ids), followers, cursor)

    def followers(self, job_id: int) -> int:
        return len(self._database().run(lambda db: _followers(db, "cancel", [job_id])))

    def change(self, verb: Verb, only: JobFilter, part: str, offset: int) -> Changed:
        """The next jobs of a part, unless they have changed since the count.

        A retry takes the oldest first, so that a job comes after its parent and the earlier jobs of its key.
        """
        if (text := self._notes.get(f"jobs:{checks.name('a part', part, 64)}")) is None:
            raise UsageError("these jobs were counted too long ago; go back, and choose the action again")
        jobs = msgspec.json.decode(text, type=_Part)
        counted = sorted(jobs.ids, reverse=verb != "retry")
        step, end = counted[offset : offset + _MOST_CHANGED], offset + _MOST_CHANGED
        database, following = self._database(), end if end < len(counted) else None
        if verb == "cancel" and only.whole_batch:
            database.transact(lambda db: batches.close(db, checks.batch_id(only.batch)))

        def read(db: Session) -> tuple[list[int], set[int]]:
            ids = search.changeable(db, verb, replace(only, text=None), None, among=step).ids if step else []
            crossed = _unfinished(db, verb, only, ids) ^ jobs.unfinished  # it has ended, or was retried
            ids = [each for each in ids if each not in crossed]
            return ids, _followers(db, verb, ids)

        ids, others = database.run(read)
        changed = self._changer.apply(verb, ids, statuses_for(verb, only), began=only.as_of)
        if verb == "cancel":  # one that waits for another of them goes with that one, before its own turn
            changed = len(database.run(lambda db: _with_status(db, ids, (JobStatus.CANCELLED,))))
        left = database.run(lambda db: _with_status(db, others, _NOT_CANCELLED))
        return Changed(changed, len(others - left), following)


def _unfinished(db: Session, verb: Verb, only: JobFilter, ids: Sequence[int]) -> set[int]:
    """None, where the filter's statuses tell those from the others anyway."""
    kinds = {status in UNFINISHED for status in statuses_for(verb, only)}
    return _with_status(db, ids, UNFINISHED) if kinds == {True, False} else set()


def _followers(db: Session, verb: Verb, ids: Sequence[int]) -> set[int]:
    """The other jobs that are cancelled if these are cancelled or deleted; up to about MOST_FOLLOWERS."""
    seen, parents, found = set(ids), list(ids) if verb != "retry" else [], set[int]()
    while parents and len(found) < MOST_FOLLOWERS:
        page, parents = parents[:_IDS_AT_ONCE], parents[_IDS_AT_ONCE:]
        cancelled = page if verb == "cancel" else [each for each in page if each in found]
        below = {
            *(dependants.waiting_for(db, cancelled, MOST_FOLLOWERS) if cancelled else ()),
            *runs.withdrawn_with(db, page, MOST_FOLLOWERS),
            *children.unfinished(db, page, MOST_FOLLOWERS),
        }
        parents += (new := below - seen)
        seen |= new
        found |= new
    return found


def _with_status(db: Session, ids: Collection[int], statuses: tuple[str, ...]) -> set[int]:
    return set(find(db, Selection(ids=tuple(ids), statuses=statuses)).ids) if ids else set()
