"""What a settlement had to leave for later, and what another program has left undone."""

from collections.abc import Collection
from functools import partial

from queuety.db.database import Database
from queuety.db.paging import Page
from queuety.db.session import Row, Session
from queuety.features.durable import job_events
from queuety.features.durable.sql import children, waits
from queuety.features.steps import earlier
from queuety.features.steps import sql as steps
from queuety.jobs import settlement
from queuety.jobs.sql import outbox, rows, stopping
from queuety.models import UNFINISHED, JobStatus


def follow_up(database: Database, ids: Collection[int]) -> bool:
    """For the outbox's entries of these jobs. Returns whether it is done with any."""
    unsure = database.run(lambda db: earlier.with_open_undos(db, ids))
    return database.transact(partial(_review, ids=ids, unsure=unsure))


def _review(db: Session, ids: Collection[int], unsure: set[int]) -> bool:
    # These first. A later entry tells of something that this review may miss, and must stay.
    entries = outbox.committed(db, [outbox.Kind.REVIEW], ids)
    locked = waits.lock(db, ids)
    others = set(ids).difference(locked)
    gone = others.difference(rows.having(db, others))
    # A change that an app's transaction has made to a job comes first.
    changed = outbox.subjects_among(db, outbox.OF_JOBS, {*locked, *gone})
    statuses = {job_id: job.status for job_id, job in locked.items()} | dict.fromkeys(gone)
    statuses = {job_id: status for job_id, status in statuses.items() if job_id not in changed}
    given_up = {
        job_id for job_id, status in statuses.items() if status not in (*UNFINISHED, JobStatus.COMPLETED)
    }
    left = given_up & (unsure | stopping.among(db, ids))
    job_events.undo(db, given_up - left)
    if cancelled := [job_id for job_id in given_up if statuses[job_id] in (None, JobStatus.CANCELLED)]:
        settlement.cancel_children(db, cancelled)
        if children.unfinished(db, cancelled):
            left.update(cancelled)
    if pending := [job_id for job_id, status in statuses.items() if status == JobStatus.PENDING]:
        job_events.wake(db, pending)
    done = statuses.keys() - left
    steps.remove(db, gone & done)
    job_events.forget(db, gone & done)
    return bool(outbox.take_by_id(db, [entry for entry, job_id in entries.items() if job_id in done]))


def unnoticed_children(db: Session, start: Row | None) -> Page:
    """Those that PHP Queuety has run, buried or deleted."""
    parents, following = children.unnoticed(db, start)
    if parents:
        children.catch_up(db, parents)
        job_events.wake(db, set(parents.values()))
    return Page(0, following)


def orphaned_waits(db: Session, start: Row | None) -> Page:
    ids, following = waits.orphans(db, start)
    return Page(job_events.forget(db, ids), following)


def orphaned_children(db: Session, start: Row | None) -> Page:
    ids, following = children.orphans(db, start)
    return Page(children.remove(db, ids), following)
