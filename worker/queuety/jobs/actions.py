"""What cancelling, burying, retrying and deleting do to locked jobs, with the step of each feature."""

from collections.abc import Collection, Container, Mapping, Sequence

from msgspec.structs import replace

from queuety import php
from queuety.db.session import Session
from queuety.errors import Bury
from queuety.features import dependencies, ordering
from queuety.features.batches import progress as batches
from queuety.features.durable import job_events as durable
from queuety.features.expiry import sql as expiries
from queuety.features.steps import sql as checkpoints
from queuety.features.tags import sql as tags
from queuety.features.unique import debounce
from queuety.features.unique.retrying import UniqueRetry
from queuety.features.workflows import job_events as workflows
from queuety.jobs import settlement
from queuety.jobs.sql import table
from queuety.jobs.sql.rows import JobRow, Ties
from queuety.models import UNFINISHED, Failure, JobStatus


def cancel(db: Session, jobs: Sequence[Ties]) -> int:
    """Like the others, it returns how many jobs it has changed."""
    return settlement.cancel(db, [job.id for job in jobs])


def bury(db: Session, has_failed_hook: Mapping[int, bool], reason: str) -> int:
    """It takes each claim over, so a worker that runs the job stops it."""
    return settlement.bury(db, has_failed_hook, burial(reason))


def burial(reason: str) -> Failure:
    return replace(Failure.of(Bury(reason)), trace=None)


def retry_obstacles(
    db: Session, rows: Sequence[JobRow], unique: UniqueRetry, earlier: Container[int] = ()
) -> dict[int, str]:
    """The jobs that a retry of all of these leaves as they are, each with a clause that says why.

    The `earlier` jobs count as retried.
    """
    found = (
        dependencies.retry_obstacles(db, rows, earlier)
        | durable.retry_obstacles(db, rows)
        | ordering.retry_obstacles(db, rows)
        | debounce.retry_obstacles(db, rows)
        | workflows.retry_obstacles(db, rows)
    )
    if duplicates := unique.obstacles(db, [row for row in rows if row.id not in found]):
        # Those that run after a duplicate no longer come along with it.
        return duplicates | retry_obstacles(
            db, [row for row in rows if row.id not in duplicates], unique, earlier
        )
    return found


def retry(db: Session, rows: Sequence[JobRow], unique: UniqueRetry) -> int:
    unique.hold_keys(db, rows)
    obstacles = retry_obstacles(db, rows, unique)
    revived = [row for row in rows if row.id not in obstacles]
    unique.take_keys_back(db, revived)
    return revive(db, list(map(Ties.of, revived)))


def revive(db: Session, jobs: Sequence[Ties]) -> int:
    table.revive(db, [job.id for job in jobs])
    ended = [job for job in jobs if job.status != JobStatus.PENDING]
    batches.on_retry(db, jobs)  # first: it may wait for a caller, and must then hold no order key
    ordering.on_retry(db, ended)
    workflows.on_retry(db, ended)
    return len(jobs)


def delete(db: Session, jobs: Sequence[Ties]) -> int:
    if parents := durable.before_delete(db, jobs):
        settlement.cancel_children(db, parents)
    erase(db, [job.id for job in jobs])
    durable.on_delete(db, jobs)
    pending = [job for job in jobs if job.status in UNFINISHED]
    ordering.on_delete(db, [job for job in jobs if job.status != JobStatus.COMPLETED])
    for feature in (php, workflows, batches):  # all in the order of settlement
        feature.on_delete(db, pending)
    return len(jobs)


def erase(db: Session, ids: Collection[int]) -> int:
    """Delete locked jobs, with the rows that features keep only for them."""
    if not ids:
        return 0
    tags.remove(db, ids)
    expiries.forget(db, ids)
    checkpoints.remove(db, ids)
    durable.forget(db, ids)
    return table.delete(db, ids)
