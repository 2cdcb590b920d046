"""A unique job that is retried takes its keys back, unless a duplicate waits or runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from queuety.db.callers_connection import CallerSession, past_the_snapshot, with_uncommitted
from queuety.db.session import Session
from queuety.features.unique import create_keys
from queuety.features.unique.sql import keys
from queuety.jobs.sql import rows
from queuety.jobs.sql.rows import JobRow

T = TypeVar("T")


def hold_keys(db: Session, locked: Sequence[JobRow]) -> None:
    """Before the obstacles are read, so that no dispatch or other retry comes in between."""
    if not (wanted := _all(_keys_of(db, locked))):
        return
    create_keys(db, wanted)
    keys.hold(past_the_snapshot(db), wanted)
    if isinstance(db, CallerSession):
        # A transaction that has ended one may yet roll back.
        read = partial(keys.unfinished_holders, keys=wanted)
        committed, latest = db.database().run(read), with_uncommitted(db, read)
        rows.hold(past_the_snapshot(db), set(committed.values()).difference(latest.values()))


def obstacles(db: Session, retried: Sequence[JobRow]) -> dict[int, str]:
    """Of several duplicates the oldest is retried. One that waits for the job is no obstacle."""
    if not (keys_of := _keys_of(db, retried)):
        return {}
    holders, found = keys.unfinished_holders(db, _all(keys_of)), {}
    jobs = {job.id: job for job in [*rows.read(db, list(holders.values())), *retried]}
    for job_id, own in sorted(keys_of.items()):
        others = (jobs.get(holders[key]) for key in own if key in holders)
        if duplicate := next((each for each in others if each and not _waits_for(each, jobs[job_id])), None):
            found[job_id] = f"is unique, and its duplicate, job {duplicate.id}, runs in its place"
        else:
            holders = dict.fromkeys(own, job_id) | holders
    return found


def take_keys_back(db: Session, revived: Sequence[JobRow]) -> None:
    """Before they are revived. A duplicate that waits for one of them keeps its keys."""
    if not (keys_of := _keys_of(db, revived)):
        return
    taken = set(_read(db, partial(keys.unfinished_holders, keys=_all(keys_of))))
    for job_id, own in sorted(keys_of.items(), reverse=True):
        if free := set(own) - taken:
            keys.assign(past_the_snapshot(db), free, job_id)
            taken |= free


def _waits_for(later: JobRow, job: JobRow) -> bool:
    return later.after == job.id or bool(job.blocks_its_key and later.order_key == job.order_key)


def _keys_of(db: Session, jobs: Sequence[JobRow]) -> dict[int, list[str]]:
    """A debounced job keeps its keys when it ends, and has rules of its own."""
    ids = [job.id for job in jobs if job.is_unique and not job.debounce_until]
    return _read(db, partial(keys.given_up_by, ids=ids)) if ids else {}


def _read(db: Session, read: Callable[[Session], T]) -> T:
    return with_uncommitted(db, read) if isinstance(db, CallerSession) else read(db)


def _all(keys_of: Mapping[int, Sequence[str]]) -> set[str]:
    return {key for own in keys_of.values() for key in own}
