"""The rows of stored schedules. A change locks one row by its key, so it may join an app's transaction."""

from collections.abc import Collection, Iterator, Sequence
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
    text,
    timestamp,
)

PAGE = 200
OVERDUE_SECONDS = 120  # a once-a-minute flush may be all that ticks a schedule
_MOST_HANDLERS = 1000
_COLUMNS = "name, handler, queue, content, next_at, paused, last_at, last_job"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    handler: str
    queue: str
    content: str
    next_at: datetime
    paused: bool
    last_at: datetime | None
    last_job: int | None

    @classmethod
    def of(cls, row: Row) -> "Entry":
        return cls(*map(in_utc, row))


@dataclass(frozen=True, slots=True)
class Earliest:
    """Of one handler's schedules that are not paused, the one that is due first."""

    name: str
    handler: str
    queue: str
    is_due: bool
    is_overdue: bool


def put(
    db: Session,
    name: str,
    handler: str,
    queue: str,
    times: str,
    content: str,
    first: datetime,
    *,
    replaces: bool,
) -> bool:
    """Returns whether it has changed anything. One that it replaces keeps its pause and its last run."""
    # Each assignment sees those before it.
    changes = (
        "next_at = IF(times = VALUES(times), next_at, VALUES(next_at)), times = VALUES(times),"
        " handler = VALUES(handler), queue = VALUES(queue), content = VALUES(content)"
    )
    return bool(
        past_the_snapshot(db).execute(
            f"INSERT INTO {db.tables.stored_schedules} (name, handler, queue, times, content, next_at)"
            f" VALUES ({text(name)}, {text(handler)}, {text(queue)}, %s, %s, {timestamp(first)})"
            f" ON DUPLICATE KEY UPDATE {changes if replaces else 'name = name'}",
            (times, content),
        )
    )


def read(db: Session, names: Collection[str]) -> list[Entry]:
    listed = ",".join(map(literal, names))
    rows = names and db.rows(f"SELECT {_COLUMNS} FROM {db.tables.stored_schedules} WHERE name IN ({listed})")
    return list(map(Entry.of, rows or ()))


def lock(db: Session, name: str) -> Entry | None:
    row = f"{db.tables.stored_schedules} FORCE INDEX (PRIMARY) WHERE name = {literal(name)}"
    if not existing(db, lambda session: session.rows(f"SELECT 1 FROM {row}")):
        return None
    return next(map(Entry.of, past_the_snapshot(db).rows(f"SELECT {_COLUMNS} FROM {row} FOR UPDATE")), None)


def save(db: Session, entry: Entry) -> None:
    """All but its content, for a row that this transaction has locked."""
    last_at = timestamp(entry.last_at) if entry.last_at else "NULL"
    past_the_snapshot(db).defer(
        f"UPDATE {db.tables.stored_schedules} FORCE INDEX (PRIMARY) SET handler = {text(entry.handler)},"
        f" queue = {text(entry.queue)}, next_at = {timestamp(entry.next_at)}, paused = {entry.paused:d},"
        f" last_at = {last_at}, last_job = {entry.last_job or 'NULL'} WHERE name = {literal(entry.name)}"
    )


def delete(db: Session, name: str) -> None:
    past_the_snapshot(db).execute(f"{delete_by_key(db.tables.stored_schedules)} WHERE name = {literal(name)}")


def any_due(db: Session, lead: float) -> str:
    """A FROM clause for those that are due within `lead` seconds."""
    return (
        f"{db.tables.stored_schedules} FORCE INDEX (idx_next) WHERE paused = 0 AND next_at <= {later(lead)}"
    )


def due_names(db: Session, handlers: Sequence[str], by: datetime | None, skipped: int) -> list[str]:
    """A page of those of these handlers that are due, or were `by` then."""
    rows = db.rows(
        f"SELECT name FROM {db.tables.stored_schedules} FORCE INDEX (idx_handler) WHERE paused = 0"
        f" AND handler IN %s AND next_at <= {timestamp(by) if by else PRECISELY_NOW}"
        f" ORDER BY handler, next_at LIMIT {PAGE} OFFSET {skipped:d}",
        (tuple(handlers),),
    )
    return [name for (name,) in rows]


def lock_due(db: Session, names: Collection[str]) -> list[Entry]:
    """Those that are still due, and that no other transaction holds."""
    rows = db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.stored_schedules} FORCE INDEX (PRIMARY) WHERE name IN %s"
        f" AND paused = 0 AND next_at <= {PRECISELY_NOW} FOR UPDATE SKIP LOCKED",
        (tuple(names),),
    )
    return list(map(Entry.of, rows))


def earliest(db: Session, lead: float = 0) -> Iterator[Earliest]:
    """For each handler, by one index seek."""
    after: tuple[str, ...] = ()
    for _ in range(_MOST_HANDLERS):
        rows = db.rows(
            f"SELECT {_earliest(lead)} FROM {db.tables.stored_schedules} FORCE INDEX (idx_handler)"
            f" WHERE paused = 0 {'AND handler > %s' if after else ''} ORDER BY handler, next_at LIMIT 1",
            after,
        )
        if not rows:
            return
        yield (found := Earliest(*rows[0]))
        after = (found.handler,)


def due(db: Session, lead: float) -> list[Earliest]:
    """At least the earliest of each handler that has one due within `lead` seconds."""
    rows = db.rows(f"SELECT {_earliest(lead)} FROM {any_due(db, lead)} LIMIT {PAGE}")
    found = earliest(db, lead) if len(rows) == PAGE else (Earliest(*row) for row in rows)
    return [each for each in found if each.is_due]


def _earliest(lead: float) -> str:
    return f"name, handler, queue, next_at <= {later(lead)}, next_at < {later(-OVERDUE_SECONDS)}"
