"""The dashboard's actions on many jobs. It notes which jobs it has counted, and changes no others.

Both go a step at a time. Each step of the count leaves a *part*: a note with the ids that it has found.
"""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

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
from queuety.jobs.changes import Changer, Verb
from queuety.jobs.search import find
from queuety.jobs.sql.search import Selection
from queuety.models import JobStatus

MOST_FOLLOWERS = 10_000

_MOST_CHANGED = 1000
_IDS_AT_ONCE = 10_000


@dataclass(frozen=True, slots=True)
class Counted:
    part: str | None  # None if it has found no job
    jobs: int
    followers: int  # the other jobs that a cancel of those takes with it
    cursor: int | None  # for the next step; None after the last


@dataclass(frozen=True, slots=True)
class Changed:
    jobs: int
    followers: int
    offset: int | None  # into the part, for the next step; None after the last


class Chosen:
    def __init__(self, database: Callable[[], Database], changer: Changer) -> None:
        self._database = database
        self._changer = changer
        self._notes = Notes(database)

    def count(self, verb: Verb, only: JobFilter, before: int | None = None) -> Counted:
        """The next of the jobs that the action would change, from the newest on."""

        def read(db: Session) -> tuple[list[int], int, int | None]:
            found = search.changeable(db, verb, only, before)
            others = _followers(db, found.ids) if verb == "cancel" else set()
            if others and not only.ids:  # those that match are counted as themselves, in whichever step
                others -= set(search.changeable(db, verb, only, None, among=others).ids)
            return found.ids, len(others - set(only.ids)), found.cursor

        ids, followers, cursor = self._database().run(read)
        if part := secrets.token_hex(6) if ids else None:
            self._notes.put(f"jobs:{part}", ",".join(map(str, ids)))
        return Counted(part, len(ids), followers, cursor)

    def followers(self, job_id: int) -> int:
        return len(self._database().run(lambda db: _followers(db, [job_id])))

    def change(self, verb: Verb, only: JobFilter, part: str, offset: int) -> Changed:
        """The next jobs of a part, unless they have changed since the count.

        A retry takes the oldest first, so that a job comes after its parent and the earlier jobs of its key.
        """
        if (text := self._notes.get(f"jobs:{checks.name('a part', part, 64)}")) is None:
            raise UsageError("these jobs were counted too long ago; go back, and choose the action again")
        counted = sorted(map(int, text.split(",")), reverse=verb != "retry")
        step, end = counted[offset : offset + _MOST_CHANGED], offset + _MOST_CHANGED
        database, following = self._database(), end if end < len(counted) else None
        if verb == "cancel" and only.whole_batch:
            database.transact(lambda db: batches.close(db, checks.batch_id(only.batch)))
        same = replace(only, text=None, error_text=None)
        ids = database.run(lambda db: search.changeable(db, verb, same, None, among=step).ids) if step else []
        others = database.run(lambda db: _followers(db, ids)) if verb == "cancel" else set()
        changed = self._changer.apply(verb, ids, statuses_for(verb, only), began=only.as_of)
        if verb != "cancel":
            return Changed(changed, 0, following)
        # One that waits for another of them is cancelled with that one, before its own turn.
        cancelled = database.run(lambda db: _cancelled(db, [*ids, *others]))
        return Changed(len(cancelled - others), len(cancelled & others), following)


def _followers(db: Session, ids: Sequence[int]) -> set[int]:
    """The jobs that run after these, their children, and so on; up to about MOST_FOLLOWERS."""
    seen, parents, found = set(ids), list(ids), set[int]()
    while parents and len(found) < MOST_FOLLOWERS:
        page, parents = parents[:_IDS_AT_ONCE], parents[_IDS_AT_ONCE:]
        below = {
            *dependants.waiting_for(db, page, MOST_FOLLOWERS),
            *children.unfinished(db, page, MOST_FOLLOWERS),
        }
        parents += (new := below - seen)
        seen |= new
        found |= new
    return found


def _cancelled(db: Session, ids: Collection[int]) -> set[int]:
    return set(find(db, Selection(ids=tuple(ids), statuses=(JobStatus.CANCELLED,))).ids) if ids else set()
