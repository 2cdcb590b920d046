"""The log line and the metrics of each attempt that has been settled."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from queuety.errors import JobCancelled, JobTimeout
from queuety.jobs.feature import Settled
from queuety.models import Outcome, Reason
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.counters import Counters

log = logging.getLogger("queuety")


def keep_logging() -> None:
    """Whatever the app does to logging, our lines are tried, and the worker goes on.

    By default `dictConfig` and `fileConfig` disable each logger that they do not name. An app may call them
    at import, in a hook or in a job, as Alembic does.
    """
    log.disabled = False
    vars(log).update(handle=_handle, makeRecord=_make_record)


def _handle(record: logging.LogRecord) -> None:
    """It runs the app's filters and handlers."""
    try:
        type(log).handle(log, record)
    except (JobTimeout, JobCancelled):
        raise
    except (Exception, SystemExit) as error:
        _tell_of_lost_lines(type(error).__name__)


def _make_record(*parts: Any, **more: Any) -> logging.LogRecord:
    """It runs the app's record factory."""
    try:
        return type(log).makeRecord(log, *parts, **more)
    except (JobTimeout, JobCancelled):
        raise
    except Exception:
        return logging.LogRecord(*parts[:7])


@cache  # so once for each kind of error
def _tell_of_lost_lines(kind: str) -> None:
    with suppress(Exception):  # the app may have put anything in its place
        sys.stderr.write(f"queuety: a log line was lost, since a log handler or filter raised {kind}\n")


def report(context: PoolContext, committed: Iterable[Settled], counters: Counters) -> None:
    keep_logging()
    records = []
    for settled in committed:
        job, result = settled.job, settled.result
        if result.reason:
            counters.count_deferral(result.reason)
        series = context.series(job.queue, job.handler)
        if series is None and settled.outcome is Outcome.EXPIRED:
            series = context.other_series
        if series is not None and settled.outcome is not Outcome.DEFERRED:
            counters.count_outcome(series, settled.outcome, result.seconds)
        if settled.finished_batch:
            counters.count_batch(settled.finished_batch)
        if record := _record(settled):
            records.append(record)
    for record in records:
        record.more_follow = record is not records[-1]
        log.handle(record)


def _record(settled: Settled) -> logging.LogRecord | None:
    job, result = settled.job, settled.result
    if result.reason is Reason.CHECKPOINT:
        level, news = logging.INFO, "handed back at its checkpoint"
    elif result.awaits and result.reason:
        level, news = logging.INFO, f"waits ({result.reason})"
    elif (failure := result.failure) and result.effects:  # it has judged its end, and has logged that
        is_buried = settled.outcome is Outcome.BURIED
        level, fate = (logging.WARNING, "buried") if is_buried else (logging.INFO, "runs again")
        news = f"{fate}: {failure.kind}: {failure.message}"
    elif failure := result.failure:
        level, fate = {
            Outcome.FAILED: (logging.WARNING, f"failed, and runs again in {round(job.retry_delay, 3):g} s"),
            Outcome.BURIED: (logging.ERROR, "buried"),
            Outcome.DEFERRED: (logging.WARNING, "handed back"),
        }[settled.outcome]
        news = f"{fate}: {failure.kind}: {failure.message}"
    elif settled.outcome is Outcome.DEFERRED:
        level, news = logging.DEBUG, f"deferred ({result.reason or 'not started'})"
    elif settled.outcome is Outcome.EXPIRED:
        level, news = (
            logging.INFO,
            "expired before its next attempt" if job.attempt else "expired before it started",
        )
    else:
        level, news = logging.INFO, f"{settled.outcome} in {(result.seconds or 0) * 1000:.1f} ms"
    if not log.isEnabledFor(level):
        return None
    trace = result.failure.trace if result.failure and not result.effects else None
    # The message has all of it too, for an app's own handlers, which know nothing of the fields.
    message = f"job {job.id} ({job.handler}, attempt {job.attempt}) {news}" + (f"\n{trace}" if trace else "")
    # Making the record here spares a walk of the stack.
    record = log.makeRecord(log.name, level, "reporting.py", 0, message, (), None)
    vars(record).update(
        job_id=job.id, handler=job.handler, queue=job.queue, attempt=job.attempt, news=news, trace=trace
    )
    return record
