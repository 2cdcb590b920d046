"""The log of attempts, and the profiles drawn from it."""

import json
from collections.abc import Iterable, Sequence

from msgspec import Struct

from queuety.models import Failure, Outcome, Profile, fold
from queuety.storage.session import NOW, Session, later

_PROFILE_ROWS = 50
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
    db.defer(
        f"INSERT INTO {db.tables.logs} (queue, handler, error_class, error_message, error_trace, job_id,"
        " attempt, event, duration_ms, wait_ms, memory_peak_kb, context, created_at)"
        f" VALUES {','.join(map(_values, entries))}",
        args,
    )


def _values(entry: Entry) -> str:
    """Only text goes through the driver's escaping, which is most of what a row costs this process."""
    ms = "NULL" if entry.seconds is None else min(round(entry.seconds * 1000), _MOST_UNSIGNED)
    wait = "NULL" if entry.waited is None else min(round(entry.waited * 1000), _MOST_UNSIGNED)
    kb = "NULL" if entry.memory_bytes is None else min(entry.memory_bytes // 1024, _MOST_UNSIGNED)
    context = "%s" if entry.failure else _CONTEXTS.get(entry.outcome, "NULL")
    return (
        f"(%s,%s,{'%s,%s,%s' if entry.failure else 'NULL,NULL,NULL'},{entry.job_id:d},{entry.attempt:d},"
        f"'{_EVENTS[entry.outcome]}',{ms},{wait},{kb},{context},{NOW})"
    )


def profiles(db: Session, handlers: Iterable[str], window_seconds: float) -> dict[str, Profile]:
    """By folded name, for those handlers that have run within the window. Reads 50 rows for each."""
    found = {}
    for handler in handlers:
        mean_ms, peak_kb = db.rows(
            "SELECT AVG(duration_ms), MAX(memory_peak_kb) FROM ("
            f" SELECT duration_ms, memory_peak_kb, created_at FROM {db.tables.logs} FORCE INDEX (idx_handler)"
            f" WHERE handler = %s ORDER BY id DESC LIMIT {_PROFILE_ROWS}"
            f") recent WHERE created_at >= {later(-window_seconds)}",
            (handler,),
        )[0]
        if mean_ms is not None:
            found[fold(handler)] = Profile(float(mean_ms) / 1000, int(peak_kb or 0) * 1024)
    return found
