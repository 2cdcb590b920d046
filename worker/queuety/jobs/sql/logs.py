"""The log of attempts: writing it, the profiles drawn from it, and reading it for people."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from queuety.db.paging import first_id_since, last_id
from queuety.db.session import NOW, Args, Session, all_given, id_list, in_utc, later
from queuety.models import Failure, Outcome, Profile, fold

_PROFILE_ROWS = 50
_PROFILES_AT_ONCE = 50
_FAILURES_PER_INSERT = 10
_MOST_UNSIGNED = 2**32 - 1
_EVENTS = {
    Outcome.COMPLETED: "completed",
    Outcome.SKIPPED: "completed",  # the enum is shared with PHP, so a skip is told by its context
    Outcome.FAILED: "failed",
    Outcome.BURIED: "buried",
    Outcome.DEFERRED: "retried",
    Outcome.CANCELLED: "debug",  # and so is this, under the one event that nothing counts
    Outcome.EXPIRED: "debug",
}
_CONTEXTS = {
    outcome: f"""'{{"{outcome}": true}}'"""
    for outcome in (Outcome.SKIPPED, Outcome.CANCELLED, Outcome.EXPIRED)
}
OUTCOMES = ("completed", "skipped", "failed", "buried", "retried", "cancelled", "expired")
MOST_ROWS_SUMMED = 1_000_000
OUTCOME = (
    "CASE WHEN event = 'completed' AND context LIKE '%%\"skipped\"%%' THEN 'skipped'"
    " WHEN event = 'debug' AND context LIKE '%%\"cancelled\"%%' THEN 'cancelled'"
    " WHEN event = 'debug' AND context LIKE '%%\"expired\"%%' THEN 'expired' ELSE event END"
)


class Entry(Struct, frozen=True):
    job_id: int
    queue: str
    handler: str
    attempt: int
    outcome: Outcome
    seconds: float | None
    memory_bytes: int | None
    failure: Failure | None
    waited: float | None
    worker: str | None
    is_canary: bool = False  # then a success names its worker too


def record(db: Session, entries: Sequence[Entry]) -> None:
    """A statement takes only a few failures, since each may have 80 KB of text."""
    start = failures = 0
    for end, entry in enumerate(entries, 1):
        failures += entry.failure is not None
        if failures == _FAILURES_PER_INSERT or end == len(entries):
            _insert(db, entries[start:end])
            start, failures = end, 0


def _insert(db: Session, entries: Sequence[Entry]) -> None:
    args: list[object] = []
    for entry in entries:
        args += (entry.queue, entry.handler)
        if failure := entry.failure:
            # The job's row forgets its worker when it is retried, and `error_class` has no module.
            context = json.dumps({"worker": entry.worker, "error_module": failure.module})
            args += (failure.kind, failure.message, failure.trace, context)
        elif _names_its_worker(entry):
            args.append(json.dumps({"worker": entry.worker}))
    db.defer(
        f"INSERT INTO {db.tables.logs} (queue, handler, error_class, error_message, error_trace, job_id,"
        " attempt, event, duration_ms, wait_ms, memory_peak_kb, context, created_at)"
        f" VALUES {','.join(map(_values, entries))}",
        args,
    )


def _names_its_worker(entry: Entry) -> bool:
    return entry.is_canary and entry.outcome is Outcome.COMPLETED


def _values(entry: Entry) -> str:
    """Only text goes through the driver's escaping, which is most of what a row costs this process."""
    ms = "NULL" if entry.seconds is None else min(round(entry.seconds * 1000), _MOST_UNSIGNED)
    wait = "NULL" if entry.waited is None else min(round(entry.waited * 1000), _MOST_UNSIGNED)
    kb = "NULL" if entry.memory_bytes is None else min(entry.memory_bytes // 1024, _MOST_UNSIGNED)
    context = "%s" if entry.failure or _names_its_worker(entry) else _CONTEXTS.get(entry.outcome, "NULL")
    return (
        f"(%s,%s,{'%s,%s,%s' if entry.failure else 'NULL,NULL,NULL'},{entry.job_id:d},{entry.attempt:d},"
        f"'{_EVENTS[entry.outcome]}',{ms},{wait},{kb},{context},{NOW})"
    )


def profiles(db: Session, handlers: Iterable[str], window_seconds: float) -> dict[str, Profile]:
    """By folded name, for those handlers that have run within the window. Reads 50 rows for each."""
    of_one = (
        "SELECT %s, AVG(duration_ms), MAX(memory_peak_kb) FROM ("
        f" SELECT duration_ms, memory_peak_kb, created_at FROM {db.tables.logs} FORCE INDEX (idx_handler)"
        f" WHERE handler = %s ORDER BY id DESC LIMIT {_PROFILE_ROWS}"
        f") recent WHERE created_at >= {later(-window_seconds)}"
    )
    names, found = list(handlers), {}
    for start in range(0, len(names), _PROFILES_AT_ONCE):
        page = list(enumerate(names[start : start + _PROFILES_AT_ONCE], start))
        rows = db.rows(" UNION ALL ".join([of_one] * len(page)), [value for pair in page for value in pair])
        for number, mean_ms, peak_kb in rows:
            if mean_ms is not None:
                found[fold(names[number])] = Profile(float(mean_ms) / 1000, int(peak_kb or 0) * 1024)
    return found


@dataclass(frozen=True, slots=True)
class LogRow:
    """One attempt of a job, as `queuety log` shows it."""

    id: int
    time: datetime
    job_id: int | None
    queue: str
    handler: str
    attempt: int | None
    outcome: str
    duration_ms: int | None
    memory_kb: int | None
    error_class: str | None
    error: str | None
    trace: str | None
    wait_ms: int | None  # from when the job was ready until a worker claimed it


@dataclass(frozen=True, slots=True)
class LogFilter:
    job_id: int | None = None
    queues: tuple[str, ...] = ()
    handler: str | None = None
    outcome: str | None = None

    def where(self) -> tuple[str, Args]:
        tests = {
            "job_id = %s": self.job_id,
            "queue IN %s": self.queues,
            "handler = %s": self.handler,
            f"{OUTCOME} = %s": self.outcome,
        }
        return all_given(tests)


def latest(db: Session, only: LogFilter, since: datetime | None, count: int) -> list[LogRow]:
    """Oldest first, as a log reads."""
    where, args = only.where()
    first = first_id_since(db, db.tables.logs, since) if since else 0
    rows = db.rows(
        f"SELECT id, created_at, job_id, queue, handler, attempt, {OUTCOME}, duration_ms,"
        f" memory_peak_kb, error_class, error_message, error_trace, wait_ms FROM {db.tables.logs}"
        f" WHERE {where} AND id >= %s ORDER BY id DESC LIMIT {count:d}",
        (*args, first),
    )
    return [LogRow(*map(in_utc, row)) for row in reversed(rows)]


def error_classes(db: Session, job_ids: Collection[int]) -> dict[int, str]:
    """The class of the error that each job's row shows, where the log still has that attempt."""
    if not job_ids:
        return {}
    rows = db.rows(
        f"SELECT j.id, l.error_class FROM {db.tables.jobs} j JOIN {db.tables.logs} l ON l.job_id = j.id"
        f" WHERE j.id IN ({id_list(job_ids)}) AND l.error_class IS NOT NULL"
        " AND l.error_message = j.error_message ORDER BY l.id"
    )
    return {int(job_id): kind for job_id, kind in rows}


class Alike(NamedTuple):
    """Attempts of one handler that have the same success and length."""

    handler: str
    is_earlier: bool  # of the period before
    has_succeeded: bool
    ms: int | None
    attempts: int
    waits: int
    wait_ms: int


def durations(
    db: Session, only: LogFilter, since: datetime, before: datetime
) -> tuple[list[Alike], datetime]:
    """Those since then, and those from `before` until then; and since when it has read.

    It reads the newest MOST_ROWS_SUMMED rows at most, and the period before only if they hold all of it.
    """
    earliest, first = (first_id_since(db, db.tables.logs, each) for each in (before, since))
    if (bound := last_id(db, db.tables.logs) + 1 - MOST_ROWS_SUMMED) > first:
        first, since = _row_from(db, bound)
    has_both = earliest >= bound
    where, args = only.where()
    rows = db.rows(
        f"SELECT handler, id < {first:d} AS earlier, event = 'completed' AS good, duration_ms, COUNT(*),"
        f" COUNT(wait_ms), COALESCE(SUM(wait_ms), 0) FROM {db.tables.logs} FORCE INDEX (PRIMARY)"
        f" WHERE {where} AND id >= {earliest if has_both else first:d}"
        " AND event IN ('completed', 'failed', 'buried') GROUP BY handler, earlier, good, duration_ms",
        args,
    )
    return [Alike._make((*row[:-1], int(row[-1]))) for row in rows], since


def _row_from(db: Session, log_id: int) -> tuple[int, datetime]:
    rows = db.rows(
        f"SELECT id, created_at FROM {db.tables.logs} WHERE id >= %s ORDER BY id LIMIT 1", (log_id,)
    )
    found, time = rows[0] if rows else (log_id, datetime.max)
    return found, in_utc(time)
