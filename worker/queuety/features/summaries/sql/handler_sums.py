"""Attempts summed by handler: by the minute for a day, and by the hour for two weeks."""

from collections import defaultdict
from datetime import datetime

from queuety.db.session import NOW, Session, in_utc, timestamp
from queuety.features.summaries.sql import minute_sums
from queuety.features.summaries.sql.log_position import Span
from queuety.features.summaries.sql.minute_sums import TOTALS, Sums

MINUTE, HOUR = 1, 60  # the two lengths of a row, in minutes

_KEPT_HOURS = {MINUTE: 25, HOUR: 15 * 24}
_PAGE = 500
_ATTEMPTED = "NOT (error_class <=> 'Bury' AND duration_ms IS NULL)"  # and not buried by a person

ByMinute = dict[tuple[str, datetime], Sums]


def of_log(db: Session, span: Span) -> ByMinute:
    rows = minute_sums.summed(db, span, "handler", _ATTEMPTED)
    return {(handler, in_utc(minute)): sums for handler, minute, sums in rows}


def add(db: Session, sums: ByMinute) -> None:
    both: dict[tuple[int, datetime, str], Sums] = defaultdict(Sums)
    for (handler, minute), figures in sums.items():
        start = minute.replace(tzinfo=None)
        both[MINUTE, start, handler] += figures
        both[HOUR, start.replace(minute=0), handler] += figures
    minute_sums.add_to(db, db.tables.handler_sums, "minutes, start, handler", both.items())


def by_period(db: Session, minutes: int, starts: list[datetime]) -> list[tuple[str, int, Sums]]:
    """For each handler and the number of each period. One reaches from its start to the next."""
    number = " + ".join(f"(start >= {timestamp(start)})" for start in starts)
    rows = db.rows(
        f"SELECT handler, {number} - 1 AS period, {TOTALS}"
        f" FROM {db.tables.handler_sums} FORCE INDEX (PRIMARY)"
        f" WHERE minutes = {minutes:d} AND start >= {timestamp(starts[0])} GROUP BY handler, period"
    )
    return [(handler, int(period), Sums(*map(int, figures))) for handler, period, *figures in rows]


def read(db: Session, handler: str, start: datetime, minutes: int) -> dict[int, Sums]:
    """From `start` on, in steps of so many minutes, by the number of the step."""
    rows = db.rows(
        f"SELECT TIMESTAMPDIFF(MINUTE, {timestamp(start)}, start) DIV {minutes:d} AS step, {TOTALS}"
        f" FROM {db.tables.handler_sums} FORCE INDEX (idx_handler) WHERE handler = %s"
        f" AND minutes = {MINUTE if minutes % HOUR else HOUR} AND start >= {timestamp(start)} GROUP BY step",
        (handler,),
    )
    return {step: Sums(*map(int, figures)) for step, *figures in rows}


def forget_old(db: Session) -> bool:
    """Returns whether there may be more."""
    old = (
        f"minutes = {minutes} AND start < {NOW} - INTERVAL {hours} HOUR"
        for minutes, hours in _KEPT_HOURS.items()
    )
    return _PAGE in [
        db.execute(f"DELETE FROM {db.tables.handler_sums} WHERE {each} LIMIT {_PAGE}") for each in old
    ]
