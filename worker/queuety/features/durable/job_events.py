"""What it means when a durable job or a child is settled, retried or deleted."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.durable.model import Kind, Start
from queuety.features.durable.sql import children, waits
from queuety.features.steps import sql as steps
from queuety.jobs import insertion
from queuety.jobs.feature import Concerned, Settled, SettleStep
from queuety.jobs.sql import outbox, stopping
from queuety.jobs.sql.outbox import NewEntry
from queuety.jobs.sql.rows import JobRow, Ties
from queuety.models import INTERNAL_PREFIX, UNFINISHED, JobStatus, Parent, Result

_HELD_PAUSES = (0, 0.01, 0.05, 0.2)


def _settle(db: Session, jobs: Concerned) -> None:
    if waiting := [each.result for each, _ in jobs if each.result.awaits and not each.outcome.ends_the_job]:
        _suspend(db, waiting)
    ended = [(each, waits.Concern(*columns)) for each, columns in jobs if each.outcome.ends_the_job]
    forget(db, [each.job.id for each, its in ended if its.is_durable and each.outcome.succeeded])
    if given_up := [each for each, its in ended if its.has_steps and not each.outcome.succeeded]:
        _give_up(db, given_up)
    _tell_parents(db, {each.job.id: its.parent_id for each, its in ended if its.parent_id})


SETTLE = SettleStep(waits.concerns, _settle)


def _suspend(db: Session, results: Sequence[Result]) -> None:
    """A job stays ready if any of its waits has ended since it looked."""
    not_over = waits.not_over(db, [result.job_id for result in results])
    for result in results:
        if (left := not_over[result.job_id]).keys() >= set(result.awaits):
            timers = [each for each in (result.delay, *map(left.get, result.awaits)) if each is not None]
            waits.suspend(db, result.job_id, result.awaits, min(timers, default=None))
        else:
            waits.wake(db, [result.job_id])


def wake(db: Session, ids: Collection[int]) -> set[int]:
    """Make ready those of these jobs that wait for something which is over. It waits for no lock.

    Two that end a job's last children cannot see each other's. But only one has its row, and the other asks
    the relay to look again. Returns those that have completed or are gone.
    """
    locked = waits.lock(db, ids)
    look_again(db, held := waits.queues(db, set(ids).difference(locked)))
    _wake_locked(db, locked)
    return set(ids).difference(
        held, (each for each, job in locked.items() if job.status != JobStatus.COMPLETED)
    )


def wake_ahead_of_relay(db: Session, ids: Collection[int]) -> None:
    """For jobs that are to be reviewed. The relay itself may hold one for a moment."""
    for pause in _HELD_PAUSES:
        time.sleep(pause)
        _wake_locked(db, locked := waits.lock(db, ids))
        if not (ids := waits.queues(db, set(ids).difference(locked))):
            return


def _wake_locked(db: Session, jobs: Mapping[int, waits.Standing]) -> None:
    awaited = {job_id: set(job.awaited) for job_id, job in jobs.items() if job.awaited}
    not_over = waits.not_over(db, awaited)
    waits.wake(db, [job_id for job_id, numbers in awaited.items() if not numbers <= not_over[job_id].keys()])


def look_again(db: Session, queues: Mapping[int, str | None]) -> None:
    """Have the relay review these jobs, each with the queue whose pool must wake for that."""
    outbox.add(db, outbox.Kind.REVIEW, [NewEntry(job_id, queue) for job_id, queue in queues.items()])


def _give_up(db: Session, jobs: Sequence[Settled]) -> None:
    """A job that still runs, or whose transaction is still open, may yet finish a step for the relay."""
    ids = {each.job.id for each in jobs}
    waits.stop_waiting(db, ids)
    for each in jobs:
        waits.make_stale(db, each.job.id, each.result.blames)
        for step in each.result.blames:
            children.set_final(db, each.job.id, step, False)
    left = stopping.among(db, ids)
    with suppress(NewerRelease):  # the relay of that release does it
        undo(db, ids - left)
    left |= {each.job.id for each in jobs if each.outcome.cancels and children.unfinished(db, [each.job.id])}
    look_again(db, {each.job.id: each.job.queue if each.job.id in left else None for each in jobs})


def undo(db: Session, ids: Collection[int]) -> None:
    """Dispatch the undo jobs of these jobs' finished steps, and forget those steps.

    An order key runs them last step first, and keeps the rest waiting behind one that is buried.
    """
    for job_id, undos in steps.take_undos(db, ids).items():
        numbered = dict(enumerate(undos, waits.totals(db, job_id).waits + 1))
        waits.add(db, job_id, {n: Start(Kind.UNDO, name, None, [job]) for n, (name, job) in numbered.items()})
        waits.mark(db, job_id, has_begun=True)
        key = f"{INTERNAL_PREFIX}undo:{job_id}"
        insertion.insert_many(
            db,
            (
                replace(job, order_key=key, parent=Parent(job_id, number, 0, is_undone=True))
                for number, (_, job) in numbered.items()
            ),
        )


def lock_children(db: Session, parents: Collection[int]) -> list[int]:
    """A page of the unfinished children of these. It passes over rows that are held."""
    locked = waits.lock(db, found) if (found := children.unfinished(db, parents)) else {}
    return [job_id for job_id, job in locked.items() if job.status in UNFINISHED]


def retry_obstacles(db: Session, rows: Sequence[JobRow]) -> dict[int, str]:
    """A bulk retry must cut no sleep short, and run no child ahead of a step that has to be done again."""
    found = {
        row.id: "is waiting at one of its steps, and goes on by itself" for row in rows if row.is_waiting
    }
    # By child: the ancestor that has been reached.
    above = {row.id: row.id for row in rows if row.parent_id and row.status not in UNFINISHED}
    while above and (parents := waits.parents_of(db, set(above.values()))):
        reached = {child: parents[job_id] for child, job_id in above.items() if job_id in parents}
        found |= {child: why for child, parent in reached.items() if (why := _objection(parent))}
        above = {
            child: parent.id
            for child, parent in reached.items()
            if child not in found and parent.status not in (*UNFINISHED, JobStatus.COMPLETED)
        }
    return found


def _objection(parent: waits.Caller) -> str | None:
    if parent.status is None:
        return f"was called for job {parent.id}, which is gone; dispatch it again"
    if parent.status == JobStatus.CANCELLED or parent.has_undone:
        fate = "has undone its steps" if parent.has_undone else "was cancelled"
        return f"was called for job {parent.id}, which {fate}; retry that instead"
    return None


def before_delete(db: Session, jobs: Sequence[Ties]) -> list[int]:
    """A job that is deleted before it has completed is as one that is cancelled. Returns those with steps."""
    if ids := [job.id for job in jobs if job.has_steps and job.status != JobStatus.COMPLETED]:
        undo(db, ids)
        look_again(db, dict.fromkeys(ids) | waits.queues(db, ids))
    return ids


def on_delete(db: Session, jobs: Sequence[Ties]) -> None:
    _tell_parents(db, {job.id: job.parent_id for job in jobs if job.parent_id})


def _tell_parents(db: Session, parents: Mapping[int, int]) -> None:
    """By the id of a child that has ended."""
    if parents:
        children.copy_states(db, parents)
        ended = wake(db, set(parents.values()))
        children.remove(db, [child for child, parent in parents.items() if parent in ended])


def forget(db: Session, ids: Collection[int]) -> int:
    """For jobs that have completed or are gone. A child that still runs keeps its row until it ends."""
    if removed := waits.remove(db, ids):
        children.remove_ended(db, ids)
    return removed
