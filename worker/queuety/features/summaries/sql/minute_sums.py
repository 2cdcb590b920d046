"""Attempts summed by queue and minute, so that a chart never reads the log."""

from collections import defaultdict
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from typing import Self

from queuety.db.session import NOW, Session, marks, timestamp
from queuety.features.summaries.sql.log_position import Span

KEPT_DAYS = 7

_ALL_QUEUES = ""
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Sums:
    completed: int = 0
    failed: int = 0  # attempts after which the job was tried again
    buried: int = 0
    waits: int = 0  # attempts whose wait is known
    wait_ms: int = 0
    longest_wait_ms: int = 0

    def __add__(self, other: Self) -> "Sums":
        *counts, _ = map(sum, zip(astuple(self), astuple(other), strict=True))
        return Sums(*counts, longest_wait_ms=max(self.longest_wait_ms, other.longest_wait_ms))  # type: ignore[misc]


*_ADDED, _LONGEST = _COLUMNS = [field.name for field in fields(Sums)]


def of_log(db: Session, span: Span) -> dict[tuple[str, datetime], Sums]:
    rows = db.rows(
        "SELECT queue, created_at - INTERVAL SECOND(created_at) SECOND AS minute, SUM(event = 'completed'),"
        " SUM(event = 'failed'), SUM(event = 'buried'), COUNT(wait_ms), SUM(wait_ms), MAX(wait_ms)"
        f" FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE {span.where}"
        " AND event IN ('completed', 'failed', 'buried') GROUP BY queue, minute HAVING minute IS NOT NULL"
    )
    found: dict[tuple[str, datetime], Sums] = defaultdict(Sums)
    for queue, minute, *figures in rows:
        for name in {queue, _ALL_QUEUES}:
            found[name, minute] += Sums(*(int(figure or 0) for figure in figures))
    return found


def add(db: Session, sums: dict[tuple[str, datetime], Sums]) -> None:
    rows = [(*key, *astuple(figures)) for key, figures in sums.items()]
    updates = [f"{name} = {name} + VALUES({name})" for name in _ADDED]
    updates.append(f"{_LONGEST} = GREATEST({_LONGEST}, VALUES({_LONGEST}))")
    for start in range(0, len(rows), _PAGE):
        page = rows[start : start + _PAGE]
        db.execute(
            f"INSERT INTO {db.tables.minute_sums} (queue, minute, {', '.join(_COLUMNS)})"
            f" VALUES {marks(page)} ON DUPLICATE KEY UPDATE {', '.join(updates)}",
            page,
        )


def read(db: Session, queue: str | None, start: datetime, minutes: int) -> dict[int, Sums]:
    """From `start` on, in steps of so many minutes, by the number of the step."""
    rows = db.rows(
        f"SELECT TIMESTAMPDIFF(MINUTE, {timestamp(start)}, minute) DIV {minutes:d} AS step,"
        f" {', '.join(f'SUM({name})' for name in _ADDED)}, MAX({_LONGEST}) FROM {db.tables.minute_sums}"
        f" FORCE INDEX (PRIMARY) WHERE queue = %s AND minute >= {timestamp(start)} GROUP BY step",
        (queue or _ALL_QUEUES,),
    )
    return {step: Sums(*map(int, figures)) for step, *figures in rows}


def forget_old(db: Session) -> bool:
    """Returns whether there may be more."""
    old = f"minute < {NOW} - INTERVAL {KEPT_DAYS} DAY"
    return db.execute(f"DELETE FROM {db.tables.minute_sums} WHERE {old} LIMIT {_PAGE}") == _PAGE
