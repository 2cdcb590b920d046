"""Retrying, burying and deleting jobs on a person's word, a page to a transaction."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import Bury
from queuety.features.batches import progress as batch_progress
from queuety.features.batches.sql import members as batch_members
from queuety.features.batches.sql.members import State
from queuety.features.ordering import sql as order_keys
from queuety.features.workflows import progress
from queuety.features.workflows.sql import parts
from queuety.features.workflows.sql import runs as workflows
from queuety.jobs.registry import Registry
from queuety.jobs.settlement import settle
from queuety.jobs.sql import endings, selections, table
from queuety.jobs.sql.selections import JobRow, Selection
from queuety.models import Failure, JobStatus, Outcome, Result
from queuety.php import sql as php_batches

Action = Callable[[Session, Sequence[JobRow]], int]


def apply(database: Database, selection: Selection, action: Action) -> int:
    """Returns how many jobs it changed.

    A row that another transaction holds gets one of its own, so that no worker waits meanwhile for the rest.
    """

    def change(db: Session, ids: Sequence[int]) -> tuple[int, set[int]]:
        rows = selections.lock(db, selection, ids)
        return action(db, rows) if rows else 0, set(ids).difference(row.id for row in rows)

    changed = 0
    start: int | None = 0
    while start is not None:
        ids, start = database.run(partial(selections.page, selection=selection, after_id=start))
        more, passed_by = database.transact(partial(change, ids=ids)) if ids else (0, set())
        changed += more + sum(database.transact(partial(change, ids=[each]))[0] for each in sorted(passed_by))
    return changed


def retry(db: Session, rows: Sequence[JobRow]) -> int:
    """A buried step takes its run along, unless that has been cancelled or no longer needs it."""
    wanted, runs = [], set()
    for row in rows:
        if row.run_id and row.status != JobStatus.PENDING:
            if parts.awaited(db, row.run_id, row.id) is None:
                continue
            runs.add(row.run_id)
        wanted.append(row.id)
    members = batch_members.of_jobs(db, [row.id for row in rows if row.status != JobStatus.PENDING])
    batch_progress.members_retried(db, members)  # first: it may wait, and `revive` locks order keys
    table.revive(db, wanted)
    for run_id in sorted(runs):
        if run := workflows.get(db, run_id, lock=True):
            progress.Progress(db, run).resume()
    return len(wanted)


def burial(reason: str, registry: Registry) -> Action:
    """Takes each claim over, so a job is buried by the one path, and a worker that runs it is stopped."""
    failure = replace(Failure.of(Bury(reason)), trace=None)

    def bury(db: Session, rows: Sequence[JobRow]) -> int:
        token = secrets.randbits(63)
        order_keys.hold_while_stopping(db, [row.id for row in rows])
        for hooked in (False, True):
            ids = [row.id for row in rows if has_failed_hook(row) is hooked]
            endings.adopt(db, ids, token, 0, has_failed_hook=hooked)
        return len(settle(db, [Result(row.id, token, Outcome.BURIED, failure=failure) for row in rows]))

    def has_failed_hook(row: JobRow) -> bool:
        return bool(job.has_failed_hook if (job := registry.find(row.handler)) else row.has_failed_hook)

    return bury


def delete(db: Session, rows: Sequence[JobRow]) -> int:
    """A run or a batch that was waiting for a job counts it as failed."""
    pending = [row.id for row in rows if row.status == JobStatus.PENDING]
    ordered, members = order_keys.of_jobs(db, pending), batch_members.of_jobs(db, pending)
    table.delete(db, [row.id for row in rows])
    order_keys.leave(db, ordered)
    batch_progress.members_ended(db, {job_id: (members[job_id], State.CANCELLED) for job_id in members})
    for row in rows:
        if row.run_id and row.status == JobStatus.PENDING:
            progress.step_lost(db, row.run_id, row.id, "was deleted")
        if row.php_batch_id and row.status == JobStatus.PENDING:
            php_batches.count_in_batch(db, row.php_batch_id, {row.id: False})
    return len(rows)
