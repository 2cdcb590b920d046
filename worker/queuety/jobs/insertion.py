"""Storing checked jobs: as new rows, or as the job that has their unique key."""

from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import TypeVar

from queuety.db.callers_connection import CallerSession
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.ordering import sql as order_keys
from queuety.features.unique.sql import debounces
from queuety.features.unique.sql import keys as unique_keys
from queuety.jobs import context
from queuety.jobs.sql import table
from queuety.models import UNFINISHED, JobStatus, NewJob

T = TypeVar("T")

_MOST_SORTED = 50_000


class Inserter:
    """Each method works on a connection of ours or of the caller's."""

    def __init__(self, database: Callable[[], Database] | None = None) -> None:
        """`database` is needed beside a caller's connection."""
        self._database = database
        self._may_isolate_snapshots: bool | None = None  # the server is asked once

    def insert(self, db: Session, job: NewJob) -> int:
        if job.unique_keys:
            self._create_keys(db, job.unique_keys)
        job_id = self._insert(db, job)
        if job.order_key:
            take_turns(db, job_id)
        return job_id

    def insert_many(
        self, db: Session, new: Callable[[], Iterable[NewJob]], *, unique: bool, ordered: bool
    ) -> None:
        if unique:
            # All at once and in one order, so that two such dispatches never wait for each other.
            keys = {key for job in islice(new(), _MOST_SORTED) for key in job.unique_keys}
            self._create_keys(db, keys)
            unique_keys.hold(self.past_the_snapshot(db), keys)
            first_id = min((self._insert(db, job) for job in new()), default=None)
        else:
            first_id = table.insert_many(db, new())
        if ordered and first_id:
            take_turns(db, first_id)

    def awaited(self, db: Session, after: int | None) -> int | None:
        """The job to wait for, unless it has completed already."""
        if after is None:
            return None
        status = table.status(db, after) or self.latest(db, lambda db: table.status(db, after))
        if status is None:
            raise UsageError(f"there is no job {after} to run after; it may have been purged")
        return None if status == JobStatus.COMPLETED else after

    def _insert(self, db: Session, job: NewJob) -> int:
        if not job.unique_keys:
            return table.insert(db, job)
        locking = self.past_the_snapshot(db)
        for earlier in sorted(unique_keys.lock(locking, job.unique_keys)):
            if job.debounce_max is None:
                if self._is_duplicate_of(db, earlier, job):
                    return earlier
            elif self._is_replaceable(db, earlier, job) and debounces.replace(locking, earlier, job):
                return earlier
        job_id = table.insert(db, job)
        unique_keys.assign(locking, job.unique_keys, job_id)
        return job_id

    def _create_keys(self, db: Session, keys: Collection[str]) -> None:
        if isinstance(db, CallerSession) and self._database:
            self._database().run(lambda own: unique_keys.create(own, keys))

    def _is_duplicate_of(self, db: Session, earlier: int, job: NewJob) -> bool:
        """A running job is no duplicate of what it dispatches itself: that is its successor."""
        attempt = context.attempt_if_any()
        if attempt is not None and (attempt.claim.id, attempt.name) == (earlier, job.handler):
            return False
        return self.latest(db, lambda db: table.status_unless_expired(db, earlier)) in UNFINISHED

    def _is_replaceable(self, db: Session, earlier: int, job: NewJob) -> bool:
        return bool(self.latest(db, lambda db: debounces.is_replaceable(db, earlier, job)))

    def past_the_snapshot(self, db: Session) -> Session:
        """The session, in a form that may lock rows which are newer than its snapshot."""
        if not isinstance(db, CallerSession):
            return db
        if self._may_isolate_snapshots is None:
            self._may_isolate_snapshots = db.may_isolate_snapshots()
        return db.without_snapshot_isolation() if self._may_isolate_snapshots else db

    def latest(self, db: Session, read: Callable[[Session], T | None]) -> T | None:
        """A caller's snapshot may be old, and a locking read there would block the job's worker.

        So our own connection answers, except for a row that only the caller's transaction can see.
        """
        found = self._database().run(read) if isinstance(db, CallerSession) and self._database else None
        return read(db) if found is None else found


def take_turns(db: Session, first_id: int) -> None:
    """That takes the keys' locks, so for a caller's transaction maintenance does it after the commit."""
    if not isinstance(db, CallerSession):
        order_keys.advance_marked(db, order_keys.marked(db, first_id - 1))
