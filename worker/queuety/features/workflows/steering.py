"""Signalling, cancelling and retrying a run: at once, or through the outbox of an app's transaction."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession, existing, past_the_snapshot, with_uncommitted
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import NotFound, QueuetyError
from queuety.features.encryption import state
from queuety.features.encryption.keyring import Keyring
from queuety.features.workflows import plan
from queuety.features.workflows.plan import Wait
from queuety.features.workflows.progress import Progress, Signal, stages_of, try_hold
from queuety.features.workflows.sql import parts, runs
from queuety.features.workflows.sql.runs import Run, Status
from queuety.jobs import joined
from queuety.jobs.sql import outbox
from queuety.jobs.sql.outbox import Kind, NewEntry
from queuety.models import UNFINISHED


@dataclass(frozen=True, slots=True)
class Retry:
    max_cost: int | None


Order = Signal | Retry | None  # None cancels. The outbox stores each as JSON.


def steer(db: Session, run_id: int, order: Order, keyring: Keyring) -> bool:
    """In a transaction of ours. Returns whether that has changed anything."""
    require(db, run_id)  # a locking read would wait for a dispatch that is not committed
    run = require(db, run_id, lock=True)
    _check(run, order)
    return _carry_out(Progress(db, run), _as_stored(db, run, order, keyring))


def steer_after_commit(db: CallerSession, run_id: int, order: Order, keyring: Keyring) -> None:
    """In an app's transaction. A signal locks nothing, since it suits a run in any stage."""
    if not existing(db, lambda session: runs.ids_among(session, run_id)):
        raise _no_such_run(run_id)
    if not isinstance(order, Signal):
        _hold(db, run_id)
    run = with_uncommitted(db, lambda own: require(own, run_id))
    for _, earlier in sorted(existing(db, lambda each: outbox.kinds_for(each, outbox.OF_RUNS, run_id))):
        if earlier == Kind.CANCEL_RUN and run.status is not Status.COMPLETED:
            run = replace(run, status=Status.CANCELLED)
        elif earlier == Kind.RETRY_RUN and run.status is Status.FAILED:
            run = replace(run, status=Status.RUNNING)
    _check(run, order)
    kind = (
        Kind.CANCEL_RUN if order is None else Kind.RETRY_RUN if isinstance(order, Retry) else Kind.SIGNAL_RUN
    )
    stage = stages_of(run)[run.stage :][:1]
    queue = next(
        (each.queue if isinstance(each, Wait) else plan.calls(each)[0].queue for each in stage), None
    )
    outbox.add(db, kind, [NewEntry(run_id, queue, _as_stored(db, run, order, keyring))])


def follow_up(database: Database, run_id: int) -> bool:
    """Carry out what has been committed for a run, as far as that still applies. Returns whether it did."""

    def follow(db: Session) -> bool:
        if not try_hold(db, run_id):
            return False
        entries = outbox.take(db, outbox.OF_RUNS, [run_id])
        if run := runs.get(db, run_id):
            progress = Progress(db, run)
            # A cancel comes first: its caller was told that the run had not completed.
            for entry in sorted(entries, key=lambda entry: entry.kind is not Kind.CANCEL_RUN):
                kind = {Kind.SIGNAL_RUN: Signal, Kind.RETRY_RUN: Retry}.get(entry.kind)
                order: Order = entry.read(kind) if kind else None
                if not _obstacle(progress.run, order):
                    _carry_out(progress, order)
        return bool(entries)

    return database.transact(follow)


def require(db: Session, run_id: int, *, lock: bool = False) -> Run:
    if run := runs.get(db, run_id, lock=lock):
        return run
    raise _no_such_run(run_id)


def _no_such_run(run_id: int) -> NotFound:
    return NotFound(f"there is no workflow run {run_id}; it may have been purged, or not be committed yet")


def _hold(db: CallerSession, run_id: int) -> None:
    """Keep the run in its stage until the transaction ends.

    Its steps come first. Their results are then put off, so no worker waits for the run's row.
    """

    def hold_steps() -> None:
        stage = with_uncommitted(db, lambda own: parts.of_run(own, run_id))
        joined.lock(db, [part.job_id for part in stage if part.job_status in UNFINISHED], UNFINISHED)

    hold_steps()
    runs.get(past_the_snapshot(db), run_id, lock=True)
    hold_steps()  # it may have moved on meanwhile


def _as_stored(db: Session, run: Run, order: Order, keyring: Keyring) -> Order:
    if isinstance(order, Signal) and (lists := plan.encrypted_lists(stages_of(run))) is not None:
        read = partial(runs.state, run_id=run.id)
        keyring.require_key_of(with_uncommitted(db, read) if isinstance(db, CallerSession) else read(db))
        return Signal(order.name, state.encrypt(keyring, order.data, lists))
    return order


def _check(run: Run, order: Order) -> None:
    if obstacle := _obstacle(run, order):
        raise QueuetyError(f"run {run.id} {obstacle}")


def _obstacle(run: Run, order: Order) -> str | None:
    signals = [stage.signal for stage in stages_of(run) if isinstance(stage, Wait) and stage.signal]
    match order:
        case Signal() if run.status is Status.CANCELLED:
            return f"is {run.status}, so it cannot be signalled"
        case Signal(name) if name not in signals:
            return f"never waits for {name}; its signals are: {', '.join(dict.fromkeys(signals)) or 'none'}"
        case Retry() if run.status is not Status.FAILED:
            return f"is {run.status}, so it cannot be retried"
        case None if run.status is Status.COMPLETED:
            return f"is {run.status}, so it cannot be cancelled"
    return None


def _carry_out(progress: Progress, order: Order) -> bool:
    match order:
        case Signal():
            return progress.take_signal(order)
        case Retry(max_cost):
            progress.run = replace(progress.run, max_cost=max_cost or progress.run.max_cost)
            progress.resume()
        case None if progress.run.status is not Status.CANCELLED:
            progress.cancel()
        case _:
            return False
    return True
