"""How each handler has fared, from the log of attempts."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from queuety.db.session import Session, utc_now
from queuety.jobs.sql import logs
from queuety.jobs.sql.logs import LogFilter
from queuety.models import fold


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


def read(db: Session, only: LogFilter, since: datetime) -> list[HandlerMetrics]:
    rows, since = logs.durations(db, only, since)
    minutes = max((utc_now(db) - since).total_seconds(), 1) / 60
    attempts: dict[str, Counter[bool]] = defaultdict(Counter)
    timed: dict[str, Counter[int]] = defaultdict(Counter)
    spellings: dict[str, str] = {}
    for spelt, succeeded, ms, count in rows:
        handler = spellings.setdefault(fold(spelt), spelt)
        attempts[handler][bool(succeeded)] += count
        if succeeded and ms is not None:
            timed[handler][ms] += count
    return [
        HandlerMetrics(
            *(handler, counts[True], counts[False], round(counts[True] / minutes, 2)),
            *_mean_and_p95(timed[handler]),
            error_rate=round(counts[False] / counts.total(), 4),
        )
        for handler, counts in sorted(attempts.items())
    ]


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
