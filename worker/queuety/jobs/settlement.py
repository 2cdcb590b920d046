"""The one transaction that ends an attempt, whoever ends it and for whatever cause."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from queuety.db.server_errors import TooLarge
from queuety.db.session import Session
from queuety.features import webhooks
from queuety.features.batches import progress as batch_progress
from queuety.features.batches.sql.members import State
from queuety.features.dependencies import sql as dependants
from queuety.features.expiry import sql as expiries
from queuety.features.ordering import sql as order_keys
from queuety.features.steps import sql as checkpoints
from queuety.features.workflows import progress
from queuety.jobs import failed_hook
from queuety.jobs.sql import details, endings, logs, table
from queuety.jobs.sql.endings import Held
from queuety.limits.locks import sql as locks
from queuety.models import Failure, Outcome, Result
from queuety.php import sql as php_batches

_MOST_PAGES_OF_DEPENDANTS = 50
_EXPIRED = "it had not started when it expired"
_MEMBER_STATES = {
    Outcome.COMPLETED: State.COMPLETED,
    Outcome.SKIPPED: State.COMPLETED,
    Outcome.BURIED: State.BURIED,
    Outcome.CANCELLED: State.CANCELLED,
    Outcome.EXPIRED: State.CANCELLED,
}
_NO_CAUSE = Failure("JobFailed", "the attempt failed")


class Settled(Struct, frozen=True):
    job: Held
    result: Result
    outcome: Outcome  # the result's, or BURIED for a failure with no attempt left
    hook_job: int | None = None  # the internal job that will call `failed()`
    finished_batch: str | None = None  # the status of the batch whose last member it was


def settle(db: Session, results: Sequence[Result], *, hook_delay: float = 0) -> list[Settled]:
    """Record the results whose claims still hold, and refuse the others. So it is safe to repeat.

    A process that will call `failed()` itself gives a `hook_delay`, and then withdraws the internal job.
    Should it die first, that job still runs.
    """
    settled = _settle(db, results, hook_delay)
    if parents := [each.job.id for each in settled if each.outcome.cancels]:
        cancel_dependants(db, parents)
    return settled


def cancel(db: Session, ids: Collection[int]) -> int:
    """Cancel jobs that this transaction has locked, and that have not ended."""
    order_keys.hold_while_stopping(db, ids)
    return len(settle(db, _cancellations(db, ids)))


def expire(db: Session, ids: Collection[int]) -> list[Settled]:
    """Cancel pending jobs that this transaction has locked, and whose time has passed."""
    return settle(db, _cancellations(db, ids, Outcome.EXPIRED))


def cancel_dependants(db: Session, parents: Collection[int]) -> None:
    """Cancel the jobs that wait for these, and those that wait for them. Maintenance does the rest."""
    generations = [parents]
    for _ in range(_MOST_PAGES_OF_DEPENDANTS):
        if ids := dependants.lock_dependants(db, generations[-1]):
            _settle(db, _cancellations(db, ids), 0)
            generations.append(ids)
        elif generations.pop() is parents:
            return


def _cancellations(db: Session, ids: Collection[int], outcome: Outcome = Outcome.CANCELLED) -> list[Result]:
    token = secrets.randbits(63)
    endings.adopt(db, ids, token)
    return [Result(job_id, token, outcome) for job_id in ids]


def _settle(db: Session, results: Sequence[Result], hook_delay: float) -> list[Settled]:
    if not results:
        return []
    held = endings.lock_held(db, [result.job_id for result in results])
    settled = [
        _end(db, job, result, hook_delay)
        for result in results
        if (job := held.get(result.job_id)) and job.token == result.token
    ]
    if completed := [each.job.id for each in settled if each.outcome.succeeded]:
        endings.complete(db, completed)
        if any(each.job.may_be_awaited for each in settled):
            dependants.release(db, completed)
        checkpoints.remove(
            db, [each.job.id for each in settled if each.job.has_checkpoints and each.outcome.succeeded]
        )
    for outcome, reason in ((Outcome.CANCELLED, None), (Outcome.EXPIRED, _EXPIRED)):
        if cancelled := [each.job.id for each in settled if each.outcome is outcome]:
            endings.cancel(db, cancelled, reason)
    _keep_details(db, settled)
    _bury(db, [each.result for each in settled if each.outcome is Outcome.BURIED])
    _hand_back(db, [each.result for each in settled if each.outcome is Outcome.DEFERRED])
    _limit_neighbours(db, [each.result for each in settled])
    entries = [(each, _entry(each)) for each in settled if _worth_a_log_row(each)]
    logs.record(db, [entry for _, entry in entries])
    webhooks.announce(db, [event for each, entry in entries if (event := _event(each.job, entry))])
    if any(each.job.may_have_locks for each in settled):
        locks.release(db, [each.job.id for each in settled])
    _pass_order_keys_on(db, settled, results)
    _count_in_php_batches(db, settled)
    for each in settled:
        _advance_run(db, each)
    return _count_in_batches(db, settled)


def _end(db: Session, job: Held, result: Result, hook_delay: float) -> Settled:
    """A retry is written here. The other outcomes are left to be written together."""
    if job.run_id and result.outcome is Outcome.COMPLETED and result.output is None:
        lost = Failure("WorkerCrashed", "the step ended, and its worker died before saving what it returned")
        result = replace(result, outcome=Outcome.DEFERRED, failure=lost)
    if result.cut_short and result.outcome is Outcome.DEFERRED and job.max_attempts == 1:
        result = replace(result, outcome=Outcome.BURIED)  # its author has asked that it never start twice
    if result.outcome not in (Outcome.FAILED, Outcome.BURIED):
        return Settled(job, result, result.outcome)
    failure = result.failure or _NO_CAUSE
    if result.outcome is Outcome.FAILED and job.attempt < job.max_attempts:
        if result.delay is not None:
            job = replace(job, retry_delay=result.delay)
        endings.retry(db, job.id, job.retry_delay, failure.message)
        return Settled(job, result, Outcome.FAILED)
    hook_job = _insert_hook(db, job, failure, hook_delay) if job.has_failed_hook else None
    return Settled(job, result, Outcome.BURIED, hook_job)


def _insert_hook(db: Session, job: Held, failure: Failure, delay: float) -> int:
    """A burial must always fit. Where the server would not take the payload again, the hook goes without."""

    def insert(payload: str) -> int:
        return table.insert(db, failed_hook.new_job(job, payload, failure, delay))

    try:
        return insert(table.payload(db, job.id))
    except TooLarge:
        return insert("")


def _keep_details(db: Session, settled: Sequence[Settled]) -> None:
    results, reports = {}, {}
    for each in settled:
        if each.result.output is not None and each.outcome.succeeded and not each.job.run_id:
            results[each.job.id] = each.result.output
        if each.result.progress is not None:
            reports[each.job.id] = each.result.progress
    details.set_results(db, results)
    details.set_progress(db, reports)


def _bury(db: Session, results: Sequence[Result]) -> None:
    alike = defaultdict(list)
    for result in results:
        alike[(result.failure or _NO_CAUSE).message].append(result.job_id)
    for message, ids in alike.items():
        endings.bury(db, ids, message)


def _hand_back(db: Session, results: Sequence[Result]) -> None:
    alike = defaultdict(list)
    for result in results:
        alike[result.delay, result.run_alone, result.group].append(result.job_id)
    for (delay, run_alone, group), ids in alike.items():
        endings.hand_back(db, ids, delay=delay, run_alone=run_alone, group=group)
    # A job that was cut short has started, though it pays no attempt.
    expiries.lift(db, [each.job_id for each in results if each.failure and each.seconds is not None])


def _limit_neighbours(db: Session, results: Sequence[Result]) -> None:
    alike = defaultdict(list)
    for result in results:
        if result.cleared or result.max_neighbours is not None:
            alike[result.max_neighbours].append(result.job_id)
    for most, ids in alike.items():
        endings.limit_neighbours(db, ids, most)


def _event(job: Held, entry: logs.Entry) -> webhooks.Event | None:
    return webhooks.of_attempt(entry, is_step=job.run_id is not None) if job.watched else None


def _pass_order_keys_on(db: Session, settled: Sequence[Settled], results: Sequence[Result]) -> None:
    order_keys.leave(
        db,
        {
            each.job.id: order_keys.hashed_from_hex(each.job.order_key)
            for each in settled
            if each.job.order_key and each.outcome.ends_the_job
        },
    )
    if len(settled) < len(results):
        order_keys.note_stopped(db, {each.job_id for each in results} - {each.job.id for each in settled})


def _count_in_batches(db: Session, settled: list[Settled]) -> list[Settled]:
    members = {
        each.job.id: (each.job.batch_id, _MEMBER_STATES[each.outcome])
        for each in settled
        if each.job.batch_id and each.outcome.ends_the_job
    }
    if not (members and (finished := batch_progress.members_ended(db, members))):
        return settled
    return [replace(each, finished_batch=finished.pop(each.job.batch_id or 0, None)) for each in settled]


def _count_in_php_batches(db: Session, settled: Sequence[Settled]) -> None:
    ended: dict[int, dict[int, bool]] = defaultdict(dict)
    for each in settled:
        if each.job.php_batch_id and each.outcome.ends_the_job:
            ended[each.job.php_batch_id][each.job.id] = each.outcome.succeeded
    for batch_id in sorted(ended):
        php_batches.count_in_batch(db, batch_id, ended[batch_id])


def _advance_run(db: Session, settled: Settled) -> None:
    job, result = settled.job, settled.result
    if job.run_id and settled.outcome.succeeded:
        progress.step_completed(db, job.run_id, job.id, result.output)
    elif job.run_id and settled.outcome is Outcome.BURIED:
        cause = result.failure or _NO_CAUSE
        progress.step_lost(db, job.run_id, job.id, f"was buried: {cause.kind}: {cause.message}")
    elif job.run_id and settled.outcome.cancels:
        progress.step_lost(db, job.run_id, job.id, "was cancelled")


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
    )
