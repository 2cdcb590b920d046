"""A unique job that is retried takes its keys back, unless a duplicate waits or runs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TypeVar

from queuety.db.callers_connection import CallerSession, past_the_snapshot, with_uncommitted
from queuety.db.session import Session, utc_now
from queuety.features.encryption.keyring import Keyring
from queuety.features.encryption.twins import keys_of_twins
from queuety.features.unique import create_keys
from queuety.features.unique.sql import keys
from queuety.jobs.sql import rows
from queuety.jobs.sql.rows import JobRow

T = TypeVar("T")


class UniqueRetry:
    """For one retry, of any number of pages. A job of an earlier page counts even if it has since ended.

    A retry that takes several requests says when it `began`.
    """

    def __init__(self, keyring: Keyring, began: datetime | None = None) -> None:
        self._keyring = keyring
        self._began = began
        self._counted: dict[int, int] = {}  # jobs by the `hash` of a key, which takes less memory

    def hold_keys(self, db: Session, locked: Sequence[JobRow]) -> None:
        """Before the obstacles are read, so that no dispatch or other retry comes in between."""
        if not (wanted := _all(self._keys_of(db, locked))):
            return
        self._began = self._began or _read(db, utc_now)
        create_keys(db, wanted)
        keys.hold(past_the_snapshot(db), wanted)
        if isinstance(db, CallerSession):
            # A transaction that has ended one may yet roll back.
            read = partial(keys.unfinished_holders, keys=wanted)
            ended = db.database().run(read) - with_uncommitted(db, read)
            rows.hold(past_the_snapshot(db), {job_id for _, job_id in ended})

    def obstacles(self, db: Session, retried: Sequence[JobRow]) -> dict[int, str]:
        """Of several duplicates the oldest is retried. One that waits for the job is no obstacle."""
        if not (keys_of := self._keys_of(db, retried)):
            return {}
        wanted, holders, found = _all(keys_of), defaultdict[str, set[int]](set), {}
        retried_before = keys.retried_since(db, wanted, self._began) if self._began else {}
        unfinished = keys.unfinished_holders(db, wanted)
        unfinished.update((key, self._counted[hash(key)]) for key in wanted if hash(key) in self._counted)
        for key, job_id in unfinished:
            holders[key].add(job_id)
        jobs = {job.id: job for job in [*rows.read(db, [job_id for _, job_id in unfinished]), *retried]}
        for job_id, own in sorted(keys_of.items()):
            others = {each for key in own for each in holders[key] if each in jobs}
            duplicates = {each for each in others if not _waits_for(jobs[each], jobs[job_id])}
            if not jobs[job_id].blocks_its_key:  # or the later jobs of that key would wait for good
                duplicates.update(retried_before.get(key, job_id) for key in own)
            if duplicates := duplicates - {job_id}:
                found[job_id] = f"is unique, and its duplicate, job {min(duplicates)}, runs in its place"
            else:
                for key in own:
                    holders[key].add(job_id)
        return found

    def count_as_retried(self, db: Session, jobs: Sequence[JobRow]) -> None:
        """For a dry run."""
        keys_of = self._keys_of(db, jobs)
        self._counted.update((hash(key), job_id) for job_id, own in keys_of.items() for key in own)

    def take_keys_back(self, db: Session, revived: Sequence[JobRow]) -> None:
        """Before they are revived. A duplicate that waits for one of them remains the latest of its keys."""
        if not (keys_of := self._keys_of(db, revived)):
            return
        keys.note_retry(past_the_snapshot(db), _all(keys_of))
        taken = {key for key, _ in _read(db, partial(keys.unfinished_holders, keys=_all(keys_of)))}
        for job_id, own in sorted(keys_of.items(), reverse=True):
            if free := set(own) - taken:
                keys.assign(past_the_snapshot(db), free, job_id)
            if shared := set(own) & taken:
                keys.assign_earlier(past_the_snapshot(db), shared, job_id)
            if self._keyring:
                keys.set_on_job(past_the_snapshot(db), own, job_id)
            taken |= free

    def _keys_of(self, db: Session, jobs: Sequence[JobRow]) -> dict[int, list[str]]:
        """A debounced job keeps its keys when it ends, and has rules of its own."""
        ids = [job.id for job in jobs if job.is_unique and not job.debounce_until]

        def read(db: Session) -> dict[int, list[str]]:
            stored = keys.given_up_by(db, ids)
            twins = keys_of_twins(db, stored, self._keyring)
            return {job_id: list(dict.fromkeys([*own, *twins[job_id]])) for job_id, own in stored.items()}

        return _read(db, read) if ids else {}


def _waits_for(later: JobRow, job: JobRow) -> bool:
    return later.after == job.id or bool(job.blocks_its_key and later.order_key == job.order_key)


def _read(db: Session, read: Callable[[Session], T]) -> T:
    return with_uncommitted(db, read) if isinstance(db, CallerSession) else read(db)


def _all(keys_of: Mapping[int, Sequence[str]]) -> set[str]:
    return {key for own in keys_of.values() for key in own}
