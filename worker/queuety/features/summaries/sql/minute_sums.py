"""Attempts summed by queue and minute, so that a chart never reads the log."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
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
    runs: int = 0  # completed attempts whose length is known
    run_ms: int = 0
    longest_wait_ms: int = 0

    def __add__(self, other: Self) -> "Sums":
        *counts, _ = map(sum, zip(self.values, other.values, strict=True))
        return Sums(*counts, longest_wait_ms=max(self.longest_wait_ms, other.longest_wait_ms))  # type: ignore[misc]

    @property
    def values(self) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in COLUMNS)

    @property
    def failures(self) -> int:
        return self.failed + self.buried

    @property
    def attempts(self) -> int:
        return self.completed + self.failures

    @property
    def share_failed(self) -> float:
        return self.failures / (self.attempts or 1)

    @property
    def mean_run_ms(self) -> float:
        return self.run_ms / (self.runs or 1)

    @property
    def mean_wait_ms(self) -> float:
        return self.wait_ms / (self.waits or 1)


*_ADDED, _LONGEST = COLUMNS = [field.name for field in fields(Sums)]
TOTALS = ", ".join([*(f"SUM({name})" for name in _ADDED), f"MAX({_LONGEST})"])
_ADDITIONS = ", ".join(
    [
        *(f"{name} = {name} + VALUES({name})" for name in _ADDED),
        f"{_LONGEST} = GREATEST({_LONGEST}, VALUES({_LONGEST}))",
    ]
)


def summed(db: Session, span: Span, column: str, only: str = "TRUE") -> list[tuple[str, datetime, Sums]]:
    """The rows of the log by this column and by the minute."""
    length = "IF(event = 'completed', duration_ms, NULL)"
    rows = db.rows(
        f"SELECT {column}, created_at - INTERVAL SECOND(created_at) SECOND AS minute,"
        " SUM(event = 'completed'), SUM(event = 'failed'), SUM(event = 'buried'),"
        f" COUNT(wait_ms), SUM(wait_ms), COUNT({length}),"
        f" SUM({length}), MAX(wait_ms) FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE {span.where}"
        f" AND {only}"
        f" AND event IN ('completed', 'failed', 'buried') GROUP BY {column}, minute HAVING minute IS NOT NULL"
    )
    return [(name, minute, Sums(*(int(each or 0) for each in figures))) for name, minute, *figures in rows]


def of_log(db: Session, span: Span) -> dict[tuple[str, datetime], Sums]:
    found: dict[tuple[str, datetime], Sums] = defaultdict(Sums)
    for queue, minute, sums in summed(db, span, "queue"):
        for name in {queue, _ALL_QUEUES}:
            found[name, minute] += sums
    return found


def add(db: Session, sums: dict[tuple[str, datetime], Sums]) -> None:
    add_to(db, db.tables.minute_sums, "queue, minute", sums.items())


def add_to(db: Session, table: str, key_columns: str, sums: Iterable[tuple[Sequence[object], Sums]]) -> None:
    rows = [(*key, *figures.values) for key, figures in sums]
    for start in range(0, len(rows), _PAGE):
        page = rows[start : start + _PAGE]
        db.execute(
            f"INSERT INTO {table} ({key_columns}, {', '.join(COLUMNS)})"
            f" VALUES {marks(page)} ON DUPLICATE KEY UPDATE {_ADDITIONS}",
            page,
        )


def read(db: Session, queue: str | None, start: datetime, minutes: int) -> dict[int, Sums]:
    """From `start` on, in steps of so many minutes, by the number of the step."""
    rows = db.rows(
        f"SELECT TIMESTAMPDIFF(MINUTE, {timestamp(start)}, minute) DIV {minutes:d} AS step,"
        f" {TOTALS} FROM {db.tables.minute_sums}"
        f" FORCE INDEX (PRIMARY) WHERE queue = %s AND minute >= {timestamp(start)} GROUP BY step",
        (queue or _ALL_QUEUES,),
    )
    return {step: Sums(*map(int, figures)) for step, *figures in rows}


def forget_old(db: Session) -> bool:
    """Returns whether there may be more."""
    old = f"minute < {NOW} - INTERVAL {KEPT_DAYS} DAY"
    return db.execute(f"DELETE FROM {db.tables.minute_sums} WHERE {old} LIMIT {_PAGE}") == _PAGE
