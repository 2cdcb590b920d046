"""Changing jobs inside an app's transaction, in two halves.

The first half runs there. It locks the jobs' own rows and changes them, so the answer is true, and the change
shows as soon as it commits. It touches nothing that other jobs wait for. The second half runs after the
commit, on a connection of ours, and does what the outbox says is left.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from queuety.db.callers_connection import CallerSession, existing, past_the_snapshot, with_uncommitted
from queuety.db.server_errors import Rejected
from queuety.db.session import Session
from queuety.errors import QueuetyError
from queuety.features import follow_ups, ordering
from queuety.features.batches import progress as batches
from queuety.features.unique.retrying import UniqueRetry
from queuety.features.workflows import job_events as workflows
from queuety.jobs import actions, settlement
from queuety.jobs.feature import Settled
from queuety.jobs.sql import endings, outbox, rows, stopping, table
from queuety.jobs.sql.outbox import Entry, Kind, NewEntry
from queuety.jobs.sql.rows import JobRow, Ties
from queuety.models import UNFINISHED, JobStatus, Result

_ENDS = (Kind.CANCEL, Kind.BURY)


@dataclass(frozen=True, slots=True)
class Change:
    """An entry of the outbox, as JSON."""

    before: Ties
    has_failed_hook: bool = False


def read(db: CallerSession, ids: Sequence[int]) -> list[JobRow]:
    """The jobs as they are now, with those that this transaction has dispatched or changed."""

    def latest() -> list[JobRow]:
        return with_uncommitted(db, lambda own: rows.read(own, [each for each in ids if each in there]))

    there = existing(db, lambda session: rows.having(session, ids))
    found = latest()
    if missing := there.difference(row.id for row in found):
        await_others(db, missing)
        return latest()
    return found


def await_others(db: CallerSession, ids: Collection[int]) -> None:
    """For jobs that an open transaction has changed. If that is another, it may yet roll back."""
    rows.hold(past_the_snapshot(db), ids)


def lock(db: CallerSession, ids: Collection[int], statuses: Collection[str]) -> list[JobRow]:
    """Those that have one of these statuses, once other transactions have let go of them."""
    likely = existing(db, lambda session: rows.having(session, ids, statuses))
    locked = rows.hold(past_the_snapshot(db), likely)
    return [row for row in with_uncommitted(db, lambda own: rows.read(own, locked)) if row.status in statuses]


def require_steady_runs(db: CallerSession, ids: Sequence[int]) -> None:
    """The retry of a run changes its steps only after the commit, so nobody could tell the truth of them."""
    for run_id in _runs_with(db, Kind.RETRY_RUN, with_uncommitted(db, lambda own: rows.read(own, ids))):
        raise QueuetyError(f"run {run_id} is being retried; change its steps once that has taken effect")


def _runs_with(db: CallerSession, kind: Kind, locked: Sequence[JobRow]) -> set[int]:
    if not (runs := {row.run_id for row in locked if row.run_id}):
        return set()
    return existing(db, lambda session: outbox.subjects_among(session, [kind], runs))


def cancel(db: CallerSession, locked: Sequence[JobRow]) -> int:
    if locked := [row for row in locked if row.can_be_cancelled and not row.has_committed]:
        _note_stopping(db, locked)
        endings.cancel(past_the_snapshot(db), [row.id for row in locked], None, is_settled=False)
        batches.count_ended(db, list(map(Ties.of, locked)), JobStatus.CANCELLED)
    return _note(db, Kind.CANCEL, locked)


def bury(
    db: CallerSession, locked: Sequence[JobRow], has_failed_hook: Mapping[int, bool], reason: str
) -> int:
    if locked := [row for row in locked if not row.has_committed]:
        _note_stopping(db, locked)
        message = actions.burial(reason).message
        endings.bury(past_the_snapshot(db), [row.id for row in locked], message, is_settled=False)
        batches.count_ended(db, list(map(Ties.of, locked)), JobStatus.BURIED)
    return _note(db, Kind.BURY, locked, has_failed_hook.__getitem__)


def _note_stopping(db: CallerSession, locked: Sequence[JobRow]) -> None:
    running = [row.id for row in locked if row.status == JobStatus.PROCESSING]
    settlement.note_stopping(past_the_snapshot(db), running, is_settled=False)


def retry(db: CallerSession, locked: Sequence[JobRow], unique: UniqueRetry) -> int:
    """A job is parked until it has rejoined its order key or its run, or until its end has been settled."""
    unique.hold_keys(db, locked)
    obstacles = with_uncommitted(db, lambda own: actions.retry_obstacles(own, locked, unique))
    cancelled_runs = _runs_with(db, Kind.CANCEL_RUN, locked)
    revived = [row for row in locked if row.id not in obstacles and row.run_id not in cancelled_runs]
    ended = {row.id: row for row in revived if row.status != JobStatus.PENDING}
    unsettled = with_uncommitted(db, lambda own: outbox.subjects_among(own, _ENDS, ended))
    waiting = [row for row in ended.values() if row.order_key or row.run_id or row.id in unsettled]
    unique.take_keys_back(db, revived)
    batches.on_retry(db, list(map(Ties.of, revived)))
    table.revive(past_the_snapshot(db), [row.id for row in revived])
    table.park(past_the_snapshot(db), [row.id for row in waiting if not row.parked])
    ordering.get_in_line(db, list(map(Ties.of, waiting)))
    _note(db, Kind.RETRY, waiting)
    return len(revived)


def delete(db: CallerSession, locked: Sequence[JobRow]) -> int:
    if followed := {row.id: row for row in locked if row.follow_up}:
        unsettled = with_uncommitted(db, lambda own: outbox.subjects_among(own, _ENDS, followed))
        unended = [row.id for row in followed.values() if row.status in UNFINISHED or row.id in unsettled]
        follow_ups.before_delete(past_the_snapshot(db), unended)
    table.delete(past_the_snapshot(db), [row.id for row in locked])
    batches.count_ended(db, [Ties.of(row) for row in locked if row.status == JobStatus.PENDING], None)
    return _note(db, Kind.DELETE, locked)


def _note(
    db: CallerSession,
    kind: Kind,
    changed: Sequence[JobRow],
    has_hook: Callable[[int], bool] = lambda _: False,
) -> int:
    """No pod is started for an entry that no other job waits for."""
    entries = []
    for row in changed:
        change = Change(Ties.of(row), has_hook(row.id))
        may_leave_dependants = kind is Kind.DELETE and row.status == JobStatus.CANCELLED
        wakes = change.before.binds_others or kind in (Kind.BURY, Kind.RETRY) or may_leave_dependants
        entries.append(NewEntry(row.id, row.queue if wakes else None, change))
    outbox.add(db, kind, entries)
    return len(entries)


def follow_up(db: Session, ids: Collection[int], rejected: Rejected | None = None) -> list[Settled] | None:
    """The second half, for jobs that this transaction has locked or that are gone. None if none is due.

    Several changes to one job count as their sum: one that was cancelled and retried has never ended.
    If the server has `rejected` their results, they are buried with that.
    """
    if not (entries := outbox.take(db, outbox.OF_JOBS, ids)):
        return None
    changes: dict[int, dict[Kind, Change]] = defaultdict(dict)
    for entry in entries:
        if entry.kind is not Kind.RESULT:
            changes[entry.subject].setdefault(entry.kind, entry.read(Change))
    _follow_changes(db, changes)
    results = _results(entries)
    return settlement.settle(
        db, [settlement.burial_for(each, rejected) for each in results] if rejected else results
    )


def _follow_changes(db: Session, changes: Mapping[int, Mapping[Kind, Change]]) -> None:
    now = {row.id: row for row in rows.read(db, sorted(changes))}
    first = {job_id: next(iter(changes[job_id].values())).before for job_id in sorted(changes)}

    def ended(kind: Kind, status: JobStatus) -> list[Ties]:
        return [first[row.id] for row in now.values() if row.status == status and kind in changes[row.id]]

    gone = [job for job in first.values() if job.id not in now]
    retried = [
        each[Kind.RETRY].before for job_id, each in changes.items() if Kind.RETRY in each and job_id in now
    ]
    pending = [job for job in retried if now[job.id].status == JobStatus.PENDING]
    stopping.start_time(db, changes)
    table.unpark(db, [job.id for job in retried if not job.parked])
    ordering.on_retry(db, pending)
    workflows.on_retry(db, pending)
    actions.cancel(db, ended(Kind.CANCEL, JobStatus.CANCELLED))
    for job in ended(Kind.BURY, JobStatus.BURIED):
        has_failed_hook = {job.id: changes[job.id][Kind.BURY].has_failed_hook}
        actions.bury(db, has_failed_hook, now[job.id].error or "")
    actions.delete(db, gone)
    if cancelled := [job.id for job in gone if Kind.CANCEL in changes[job.id] and job.status in UNFINISHED]:
        settlement.cancel_dependants(db, cancelled)


def _results(entries: Sequence[Entry]) -> list[Result]:
    """Of several for one claim, the first holds."""
    results = (entry.read(Result) for entry in reversed(entries) if entry.kind is Kind.RESULT)
    return list({(result.job_id, result.token): result for result in results}.values())
