"""How each handler fares now, beside how it did before."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from queuety.db.session import Session, utc_now
from queuety.features.summaries.sql import handler_sums, log_position
from queuety.features.summaries.sql.handler_sums import HOUR, MINUTE
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.models import fold

RECENT_MINUTES = 15
LATEST_MINUTES = 2

_EARLIER_MINUTES = 60
_LONGEST_BY_MINUTE = 60


@dataclass(frozen=True, slots=True)
class Trend:
    handler: str
    latest: Sums  # this minute and the one before
    recent: Sums  # the last quarter of an hour, with those
    earlier: Sums  # the hour before that
    last: Sums  # the latest quarter of that hour in which it has run


@dataclass(frozen=True, slots=True)
class Comparison:
    handler: str
    now: Sums
    before: Sums
    minutes_now: float  # that period is still filling
    minutes_before: int


def trends(db: Session) -> list[Trend]:
    """Of the handlers that have had an attempt lately."""
    end = _next_start(utc_now(db), MINUTE)
    ages = (*range(RECENT_MINUTES + _EARLIER_MINUTES, 0, -RECENT_MINUTES), LATEST_MINUTES)
    found = _read(db, MINUTE, [end - timedelta(minutes=age) for age in ages])
    return [
        Trend(
            name,
            latest,
            middle + latest,
            sum(quarters, Sums()),
            next((q for q in quarters[::-1] if q.attempts), Sums()),
        )
        for name, (*quarters, middle, latest) in found.items()
    ]


def compare(db: Session, minutes: int) -> list[Comparison]:
    """The last so many minutes, and as many before them."""
    length, now = MINUTE if minutes <= _LONGEST_BY_MINUTE else HOUR, utc_now(db)
    start = _next_start(now, length) - timedelta(minutes=minutes)
    found = _read(db, length, [start - timedelta(minutes=minutes), start])
    elapsed = (now - start) / timedelta(minutes=1)
    return [Comparison(name, present, before, elapsed, minutes) for name, (before, present) in found.items()]


def _next_start(now: datetime, minutes: int) -> datetime:
    return now.replace(minute=now.minute // minutes * minutes, second=0, microsecond=0) + timedelta(
        minutes=minutes
    )


def _read(db: Session, minutes: int, starts: list[datetime]) -> dict[str, list[Sums]]:
    """With what nobody has summed yet, as the last attempts of a pool that is now at zero."""
    rows, unsummed = handler_sums.by_period(db, minutes, starts), log_position.unsummed(db)
    for (handler, minute), sums in handler_sums.of_log(db, unsummed).items() if unsummed else ():
        rows.append((handler, sum(minute >= start for start in starts) - 1, sums))
    spellings: dict[str, str] = {}
    found: dict[str, list[Sums]] = defaultdict(lambda: [Sums()] * len(starts))
    for handler, period, sums in rows:
        if period >= 0:
            found[spellings.setdefault(fold(handler), handler)][period] += sums
    return found
