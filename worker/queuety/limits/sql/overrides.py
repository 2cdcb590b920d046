"""The limits that are set at run time. Workers only read them, so an open transaction here holds up no job.

A cleared override keeps its row for a while, since its time is what wakes idle workers.
"""

from dataclasses import dataclass
from datetime import datetime

from queuety.db.callers_connection import existing, past_the_snapshot
from queuety.db.session import (
    PRECISELY_NOW,
    Row,
    Session,
    delete_by_key,
    in_utc,
    later,
    literal,
    starts_with,
    text,
)
from queuety.models import Pace

_COLUMNS = {"concurrency": ("concurrency",), "rate": ("rate_starts", "rate_seconds")}
PARTS = tuple(_COLUMNS)
_IS_SET = "(concurrency IS NOT NULL OR rate_starts IS NOT NULL)"
_READ = "concurrency, rate_starts, rate_seconds, set_by, set_at"
_CLEARED_SECONDS = 3600
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Override:
    """What `app.limits.set` has set for a group. A limit that is None is left to the code.

    Attributes:
        concurrency: How many of its jobs may run at once. 0 pauses the group.
        rate: How many may start, and in how many seconds.
        set_by: Who changed it last.
        set_at: When, in UTC.
    """

    concurrency: int | None
    rate: tuple[int, float] | None
    set_by: str
    set_at: datetime

    @classmethod
    def of(cls, row: Row) -> "Override":
        concurrency, starts, seconds, set_by, set_at = row
        return cls(concurrency, (starts, seconds) if starts else None, set_by, in_utc(set_at))

    @property
    def parts(self) -> list[str]:
        """Which of `"concurrency"` and `"rate"` it sets."""
        return [part for part in PARTS if getattr(self, part) is not None]

    @property
    def origin(self) -> str:
        """Who set it and when, in words."""
        return f"set by {self.set_by} at {self.set_at:%Y-%m-%d %H:%M:%S} UTC"


def put(db: Session, group: str, concurrency: int | None, rate: Pace | None, by: str) -> None:
    """What is None stays as it is."""
    kept = (f"{name} = COALESCE(VALUES({name}), {name})" for names in _COLUMNS.values() for name in names)
    past_the_snapshot(db).execute(
        f"INSERT INTO {db.tables.limit_overrides} (concurrency_group, {_READ})"
        f" VALUES ({text(group)}, %s, %s, %s, {text(by)}, {PRECISELY_NOW})"
        f" ON DUPLICATE KEY UPDATE {', '.join(kept)}, set_by = VALUES(set_by), set_at = VALUES(set_at)",
        (concurrency, rate and rate.capacity, rate and rate.window),
    )


def clear(db: Session, group: str, parts: tuple[str, ...], by: str) -> bool:
    """Returns whether any of these parts was set."""
    table, columns = db.tables.limit_overrides, [name for part in parts for name in _COLUMNS[part]]
    row = f"concurrency_group = {literal(group)}"
    if not existing(db, lambda session: session.rows(f"SELECT 1 FROM {table} WHERE {row}")):
        return False
    cleared = past_the_snapshot(db).execute(
        f"UPDATE {table} FORCE INDEX (PRIMARY) SET {', '.join(f'{name} = NULL' for name in columns)},"
        f" set_by = {text(by)}, set_at = {PRECISELY_NOW}"
        f" WHERE {row} AND COALESCE({', '.join(columns)}) IS NOT NULL"
    )
    return bool(cleared)


def get(db: Session, group: str) -> Override | None:
    rows = db.rows(
        f"SELECT {_READ} FROM {db.tables.limit_overrides} WHERE concurrency_group = %s AND {_IS_SET}",
        (group,),
    )
    return Override.of(rows[0]) if rows else None


def starting_with(db: Session, prefix: str) -> dict[str, Override]:
    rows = db.rows(
        f"SELECT concurrency_group, {_READ} FROM {db.tables.limit_overrides}"
        f" WHERE {starts_with('concurrency_group', prefix)} AND {_IS_SET}"
    )
    return {row[0]: Override.of(row[1:]) for row in rows}


def forget_cleared(db: Session) -> bool:
    """Returns whether there may be more."""
    table = db.tables.limit_overrides
    rows = db.rows(
        f"SELECT concurrency_group FROM {table} WHERE NOT {_IS_SET} AND set_at < {later(-_CLEARED_SECONDS)}"
        f" LIMIT {_PAGE} FOR UPDATE SKIP LOCKED"
    )
    for row in rows:
        db.defer(f"{delete_by_key(table)} WHERE concurrency_group = %s", row)
    return len(rows) == _PAGE
