"""The log of attempts, and the profiles drawn from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from queuety.records import Failure, Outcome, Profile, fold
from queuety.storage.session import NOW, Session, later

_PROFILE_ROWS = 50
_MOST_UNSIGNED = 2**32 - 1
_EVENTS = {
    Outcome.COMPLETED: "completed",
    Outcome.SKIPPED: "completed",  # the enum is shared with PHP, so a skip is told by its context
    Outcome.FAILED: "failed",
    Outcome.BURIED: "buried",
    Outcome.DEFERRED: "retried",
}


@dataclass(frozen=True, slots=True)
class Entry:
    job_id: int
    queue: str
    handler: str
    attempt: int
    outcome: Outcome
    seconds: float | None
    memory_bytes: int | None
    failure: Failure | None


def record(db: Session, entries: Sequence[Entry]) -> None:
    if not entries:
        return
    values = ",".join([f"(%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,{NOW})"] * len(entries))
    db.execute(
        f"INSERT INTO {db.tables.logs} (job_id, queue, handler, attempt, event, duration_ms, memory_peak_kb,"
        f" error_class, error_message, error_trace, context, created_at) VALUES {values}",
        [value for entry in entries for value in _values(entry)],
    )


def _values(entry: Entry) -> tuple[object, ...]:
    failure = entry.failure
    return (
        entry.job_id,
        entry.queue,
        entry.handler,
        entry.attempt,
        _EVENTS[entry.outcome],
        None if entry.seconds is None else min(round(entry.seconds * 1000), _MOST_UNSIGNED),
        None if entry.memory_bytes is None else min(entry.memory_bytes // 1024, _MOST_UNSIGNED),
        *((failure.kind, failure.message, failure.trace) if failure else (None, None, None)),
        '{"skipped": true}' if entry.outcome is Outcome.SKIPPED else None,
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
