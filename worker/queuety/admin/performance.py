"""How each handler has fared, from the log of attempts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate

from queuety.db.session import Session, utc_now
from queuety.jobs.sql import logs
from queuety.jobs.sql.logs import Alike, LogFilter
from queuety.models import fold

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class HandlerMetrics:
    """One handler's throughput, duration and error rate, as `queuety metrics` shows them."""

    handler: str
    completed: int
    failed: int  # attempts, with those that ended in burial
    per_minute: float  # completed
    mean_ms: float | None  # of the completed ones, as is p95_ms
    p95_ms: int | None
    error_rate: float
    wait_ms: float | None = None  # the mean, from when a job was ready until it was claimed
    before: "HandlerMetrics | None" = None  # in as long a period before, if it had attempts then


def read(db: Session, only: LogFilter, since: datetime) -> list[HandlerMetrics]:
    now = utc_now(db)
    rows, since = logs.durations(db, only, since, since - (now - max(since, _EPOCH)))
    minutes = max((now - since).total_seconds(), 1) / 60
    periods: dict[str, tuple[list[Alike], list[Alike]]] = defaultdict(lambda: ([], []))
    for row in rows:
        periods[fold(row.handler)][row.is_earlier].append(row)
    found = (
        replace(
            _of(present, minutes) if present else HandlerMetrics(earlier[0].handler, 0, 0, 0, None, None, 0),
            before=_of(earlier, minutes) if earlier else None,
        )
        for present, earlier in periods.values()
    )
    return sorted(found, key=lambda each: each.handler)


def _of(rows: Sequence[Alike], minutes: float) -> HandlerMetrics:
    attempts, waits = sum(row.attempts for row in rows), sum(row.waits for row in rows)
    completed, timed = sum(row.attempts for row in rows if row.has_succeeded), Counter[int]()
    for row in rows:
        if row.has_succeeded and row.ms is not None:
            timed[row.ms] += row.attempts
    return HandlerMetrics(
        *(rows[0].handler, completed, attempts - completed, round(completed / minutes, 2)),
        *_mean_and_p95(timed),
        error_rate=round(1 - completed / attempts, 4),
        wait_ms=round(sum(row.wait_ms for row in rows) / waits, 2) if waits else None,
    )


def _mean_and_p95(counts: Counter[int]) -> tuple[float | None, int | None]:
    if not counts:
        return None, None
    rank, rising = math.ceil(0.95 * counts.total()), sorted(counts)
    p95 = next(
        ms
        for ms, seen in zip(rising, accumulate(map(counts.__getitem__, rising)), strict=True)
        if seen >= rank
    )
    return round(sum(ms * count for ms, count in counts.items()) / counts.total(), 2), p95
