"""Effects: what an attempt asks of the transaction that settles it, whatever its outcome.

They take effect once, and only if the attempt's claim still holds. `Effects` in models.py lists them.
"""

from collections import defaultdict
from collections.abc import Sequence

from queuety.db.session import Session
from queuety.features.effects.sql import gatherings, values
from queuety.features.encryption.keyring import NO_KEYS
from queuety.jobs import insertion
from queuety.jobs.feature import Settled
from queuety.jobs.sql import endings
from queuety.models import Effects, Outcome, Part


def would_wait(db: Session, effects: Effects | None) -> bool:
    """Whether an open transaction holds a unique key of their jobs."""
    jobs = effects.jobs if effects else ()
    return any(job.unique_keys and insertion.would_wait(db, job, NO_KEYS) for job in jobs)


def apply(db: Session, settled: Sequence[Settled]) -> None:
    """After the jobs' own rows have been written."""
    asked = [(each, each.result.effects) for each in settled if each.result.effects]
    for each, effects in asked:
        if effects.rewrite and each.outcome is Outcome.DEFERRED:
            endings.rewrite(db, each.job.id, effects.rewrite, each.cause.message)
    if asked:
        write(db, [effects for _, effects in asked])


def write(db: Session, asked: Sequence[Effects]) -> None:
    """Also for a process that runs no job, in a transaction of its own."""
    values.store(db, [value for effects in asked for value in effects.values])
    for change in (change for effects in asked for change in effects.gatherings):
        gatherings.change(db, change)
    by_gathering = defaultdict(list)
    for part in (part for effects in asked for part in effects.parts):
        by_gathering[part.gathering].append(part)
    for name in sorted(by_gathering):
        _count(db, name, by_gathering[name])
    jobs = [job for effects in asked for job in effects.jobs]
    insertion.insert_many(db, (job for job in jobs if not job.unique_keys))
    insertion.insert_each(db, [job for job in jobs if job.unique_keys], NO_KEYS)


def _count(db: Session, gathering: str, parts: Sequence[Part]) -> None:
    """A part counts once. One that has failed may come again, as when a person retries its job."""
    tally, has_failed = gatherings.lock(db, gathering, [part.name for part in parts])
    taken, had_failures = {}, bool(tally.failed)
    for part in parts:
        before = has_failed.get(part.name)
        if before is None or (before and not part.has_failed):
            tally.arrived += before is None
            tally.failed += part.has_failed - bool(before)
            has_failed[part.name], taken[part.name] = part.has_failed, part
    if not taken:
        return
    last = list(taken.values())[-1]
    is_complete = tally.size is not None and tally.arrived >= tally.size
    is_mended = had_failures and not tally.failed
    if is_complete and last.then and (tally.job_id is None or is_mended):
        tally.job_id = insertion.insert(db, last.then)
    gatherings.add(db, gathering, list(taken.values()), tally)
