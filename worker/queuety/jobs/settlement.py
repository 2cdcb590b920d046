"""The one transaction that ends an attempt, whoever ends it and for whatever cause."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from queuety import php
from queuety.db.server_errors import Rejected, TooLarge
from queuety.db.session import Session
from queuety.features import canary, dependencies, effects, expiry, follow_ups, ordering, steps, webhooks
from queuety.features.batches import progress as batches
from queuety.features.dependencies.sql import lock_dependants
from queuety.features.durable import job_events as durable
from queuety.features.ordering.sql import hashed_from_hex
from queuety.features.unique import debounce
from queuety.features.workflows import job_events as workflows
from queuety.jobs import failed_hook, insertion
from queuety.jobs.feature import Settled, SettleStep
from queuety.jobs.sql import claims, details, endings, logs, outbox, rows, stopping, table
from queuety.jobs.sql.endings import Held
from queuety.jobs.sql.outbox import Kind, NewEntry
from queuety.limits import locks
from queuety.models import Failure, Outcome, Result

# In the order in which they take their locks, so that no two settlements wait for each other.
_STEPS: tuple[SettleStep, ...] = (
    dependencies.SETTLE,
    steps.SETTLE,
    durable.SETTLE,
    expiry.SETTLE,
    webhooks.SETTLE,
    locks.SETTLE,
    ordering.SETTLE,
    php.SETTLE,
    workflows.SETTLE,
    batches.SETTLE,
)
_DURABLE = _STEPS.index(durable.SETTLE)
_LOCK_PAUSES = (0, 0, 0.002, 0.005, 0.01, 0.03, 0.05, 0.1)
_MOST_PAGES = 50
_MOST_QUOTED = 500


def settle(
    db: Session,
    results: Sequence[Result],
    *,
    hook_delay: float = 0,
    on_put_off: Callable[[Collection[int]], None] | None = None,
) -> list[Settled]:
    """Record the results whose claims still hold, and refuse the others. So it is safe to repeat.

    A process that will call `failed()` itself gives a `hook_delay`, and then withdraws the internal job.
    Should it die first, that job still runs.

    An app's open transaction may hold a job's row, or a unique key of its effects. That result is put off:
    it waits in the outbox.
    """
    settled, put_off = _settle(db, results, hook_delay)
    if put_off and on_put_off:
        on_put_off(put_off)
    if superseded := debounce.supersede(db, settled):
        _settle(db, _cancellations(db, superseded), 0)
    if parents := [each.job.id for each in settled if each.outcome.cancels]:
        cancel_dependants(db, parents)
    if parents := [
        each.job.id for each in settled if each.outcome.cancels and each.job.for_features[_DURABLE]
    ]:
        cancel_children(db, parents)
    return settled


def cancel(db: Session, ids: Collection[int]) -> int:
    """Cancel jobs that this transaction has locked, and that have not ended. Returns how many it could."""
    note_stopping(db, ids)
    return sum(each.outcome.cancels for each in settle(db, _cancellations(db, ids)))


def bury(db: Session, has_failed_hook: Mapping[int, bool], failure: Failure) -> int:
    """Bury jobs that this transaction has locked, and that have not ended. They are given by id."""
    return sum(each.outcome is Outcome.BURIED for each in burials(db, has_failed_hook, failure))


def burials(db: Session, has_failed_hook: Mapping[int, bool], failure: Failure) -> list[Settled]:
    note_stopping(db, has_failed_hook)
    token = secrets.randbits(63)
    for hooked in (False, True):
        ids = [job_id for job_id, has_one in has_failed_hook.items() if has_one is hooked]
        endings.adopt(db, ids, token, 0, has_failed_hook=hooked)
    return settle(db, [Result(job_id, token, Outcome.BURIED, failure=failure) for job_id in has_failed_hook])


def note_stopping(db: Session, ids: Collection[int], *, is_settled: bool = True) -> None:
    """Before locked jobs are ended from outside. Those that run keep their limits until they have stopped."""
    stopping.note(db, ids, hashed_from_hex, is_settled=is_settled)


def expire(db: Session, ids: Collection[int]) -> list[Settled]:
    """Cancel pending jobs that this transaction has locked, and whose time has passed."""
    return settle(db, _cancellations(db, ids, Outcome.EXPIRED))


def cancel_dependants(db: Session, parents: Collection[int]) -> None:
    for ids in _lock_descendants(db, parents, lock_dependants):
        _settle(db, _cancellations(db, ids), 0)


def cancel_children(db: Session, parents: Collection[int]) -> None:
    for ids in _lock_descendants(db, parents, durable.lock_children):
        note_stopping(db, ids)
        _settle(db, _cancellations(db, ids), 0)
        cancel_dependants(db, ids)


def _lock_descendants(
    db: Session, parents: Collection[int], lock_page: Callable[[Session, Collection[int]], list[int]]
) -> Iterator[list[int]]:
    """The jobs below these, and those below them. The caller ends each page before the next.

    It gives up after many pages, and maintenance does the rest.
    """
    generations = [parents]
    for _ in range(_MOST_PAGES):
        if ids := lock_page(db, generations[-1]):
            yield ids
            generations.append(ids)
        elif generations.pop() is parents:
            return


def burial_for(result: Result, error: Rejected) -> Result:
    """In the place of a result that the server will not take. It is short and in ASCII, so any table does."""
    message = f"the result could not be saved: {error}"
    if failure := result.failure:
        message += f". The job had raised {failure.kind}: {failure.message[:_MOST_QUOTED]}"
    unsaved = Failure("ResultRejected", message.encode("ascii", "backslashreplace").decode())
    bare = replace(result, group=None, progress=None, effects=None)
    return replace(bare, outcome=Outcome.BURIED, failure=unsaved, is_stand_in=True)


def _cancellations(db: Session, ids: Collection[int], outcome: Outcome = Outcome.CANCELLED) -> list[Result]:
    token = secrets.randbits(63)
    endings.adopt(db, ids, token)
    return [Result(job_id, token, outcome) for job_id in ids]


def _settle(db: Session, results: Sequence[Result], hook_delay: float) -> tuple[list[Settled], set[int]]:
    """Also returns the jobs whose results it has put off."""
    if not results:
        return [], set()
    held, put_off = _lock(db, results)
    settled = [
        _end(db, job, result, hook_delay)
        for result in results
        if (job := held.get(result.job_id)) and job.token == result.token
    ]
    _write(db, settled)
    stopped = None
    if len(settled) < len(results):
        # By token, since a job that was retried may have an earlier run among these too.
        taken = {(each.job.id, each.job.token) for each in settled}
        refused = (each for each in results if (each.job_id, each.token) not in taken)
        stopped = stopping.end(
            db, {each.job_id: each.token for each in refused if each.job_id not in put_off}
        )
    with_features = [each for each in settled if any(each.job.for_features)]
    for number, step in enumerate(_STEPS) if with_features or stopped else ():
        if concerned := [(each, value) for each in with_features if (value := each.job.for_features[number])]:
            step.settled(db, concerned)
        if stopped and step.stopped:
            step.stopped(db, stopped)
    follow_ups.on_settle(db, settled)
    effects.apply(db, settled)
    return settled, put_off


def _lock(db: Session, results: Sequence[Result]) -> tuple[dict[int, Held], set[int]]:
    """Transactions of ours hold a row for a moment, so it tries for a while before it puts a result off."""
    held: dict[int, Held] = {}
    for pause in _LOCK_PAUSES:
        if pause:
            time.sleep(pause)
        if ids := [result.job_id for result in results if not effects.would_wait(db, result.effects)]:
            held |= endings.lock_held(db, ids, [step.column(db, ids) for step in _STEPS])
        others = [result.job_id for result in results if result.job_id not in held]
        tokens = claims.tokens(db, others) if others else {}
        if not (results := [each for each in results if tokens.get(each.job_id) == each.token]):
            return held, set()
    queues = {row.id: row.queue for row in rows.read(db, list(tokens))}
    for result in results:  # one by one, since each may be large
        outbox.add(db, Kind.RESULT, [NewEntry(result.job_id, queues.get(result.job_id), result)])
    return held, {result.job_id for result in results}


def _write(db: Session, settled: Sequence[Settled]) -> None:
    """The jobs' own rows, and the log."""
    completed: list[Settled] = []
    others: list[Settled] = []
    for each in settled:
        (completed if each.outcome.succeeded else others).append(each)
    if completed:
        endings.complete(db, [each.job.id for each in completed])
    _keep_details(db, [each for each in settled if each.result.output is not None or each.result.progress])
    if others:
        _cancel(db, [each for each in others if each.outcome.cancels])
        _bury(db, [each for each in others if each.outcome is Outcome.BURIED])
        _hand_back(db, [each.result for each in others if each.outcome is Outcome.DEFERRED])
    _limit_neighbours(db, [each.result for each in settled])
    logs.record(db, list(map(_entry, filter(_worth_a_log_row, settled) if others else settled)))


def _end(db: Session, job: Held, result: Result, hook_delay: float) -> Settled:
    """A retry is written here. The other outcomes are left to be written together."""
    if job.has_committed or result.is_atomic:
        result = steps.as_committed(db, job, result)
    if result.outcome is Outcome.COMPLETED:
        if result.output is not None or not (job.run_id or job.is_called):
            return Settled(job, result, result.outcome)
        lost = Failure("WorkerCrashed", "the step ended, and its worker died before saving what it returned")
        result = replace(result, outcome=Outcome.DEFERRED, failure=lost, effects=None)
    if result.is_cut_short and job.max_attempts == 1:
        result = replace(result, outcome=Outcome.BURIED)  # its author has asked that it never start twice
    if is_excused := canary.is_excused(job.worker, job.max_attempts, result):
        delay = max(job.retry_delay if result.delay is None else result.delay, canary.LEAST_RETRY_SECONDS)
        result = replace(result, outcome=Outcome.FAILED, delay=delay)
    settled = Settled(job, result, result.outcome)
    if is_excused or (result.outcome is Outcome.FAILED and job.attempt < job.max_attempts):
        if result.delay is not None:
            settled.job = replace(job, retry_delay=result.delay)
        endings.retry(db, job.id, settled.job.retry_delay, settled.cause.message, refund=is_excused)
    elif result.outcome in (Outcome.FAILED, Outcome.BURIED):
        settled.outcome = Outcome.BURIED
        if job.has_failed_hook:
            settled.hook_job = _insert_hook(db, job, settled.cause, hook_delay)
    return settled


def _insert_hook(db: Session, job: Held, failure: Failure, delay: float) -> int:
    """A burial must always fit. Where the server would not take the payload again, the hook goes without."""
    payload, types, nonce = table.call_of(db, job.id)

    def insert(payload: str, types: str | None) -> int:
        return insertion.insert(db, failed_hook.new_job(job, payload, types, nonce, failure, delay))

    try:
        return insert(payload, types)
    except TooLarge:
        return insert("", None)


def _keep_details(db: Session, settled: Sequence[Settled]) -> None:
    results, reports = {}, {}
    for each in settled:
        goes_elsewhere = each.job.run_id or each.job.has_committed  # to its run, or it is there already
        if each.result.output is not None and each.outcome.succeeded and not goes_elsewhere:
            results[each.job.id] = each.result.output
        if each.result.progress is not None:
            reports[each.job.id] = each.result.progress
    details.set_results(db, results)
    details.set_progress(db, reports)


def _cancel(db: Session, settled: Sequence[Settled]) -> None:
    alike = defaultdict(list)
    for each in settled:
        expired = expiry.sql.EXPIRED_LATER if each.job.attempt else expiry.sql.EXPIRED
        alike[expired if each.outcome is Outcome.EXPIRED else None].append(each.job.id)
    for reason, ids in alike.items():
        endings.cancel(db, ids, reason)


def _bury(db: Session, settled: Sequence[Settled]) -> None:
    alike = defaultdict(list)
    for each in settled:
        alike[each.cause.message].append(each.job.id)
    for message, ids in alike.items():
        endings.bury(db, ids, message)


def _hand_back(db: Session, results: Sequence[Result]) -> None:
    alike = defaultdict(list)
    for result in results:
        alike[result.delay, result.run_alone, result.group].append(result.job_id)
    for (delay, run_alone, group), ids in alike.items():
        endings.hand_back(db, ids, delay=delay, run_alone=run_alone, group=group)


def _limit_neighbours(db: Session, results: Sequence[Result]) -> None:
    alike = defaultdict(list)
    for result in results:
        if result.cleared or result.max_neighbours is not None:
            alike[result.max_neighbours].append(result.job_id)
    for most, ids in alike.items():
        endings.limit_neighbours(db, ids, most)


def _worth_a_log_row(settled: Settled) -> bool:
    """Waiting is no attempt. But a run that was cut short at no cost leaves its reason on record."""
    return settled.outcome is not Outcome.DEFERRED or settled.result.failure is not None


def _entry(settled: Settled) -> logs.Entry:
    job, result = settled.job, settled.result
    return logs.Entry(
        job.id,
        job.queue,
        job.handler,
        job.attempt,
        settled.outcome,
        result.seconds,
        result.memory_bytes,
        result.failure,
        result.waited,
        job.worker,
        canary.is_canary(job.worker),
    )
