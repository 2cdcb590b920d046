"""The rows of stored schedules. A change locks one row by its key, so it may join an app's transaction."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from queuety.db.callers_connection import CallerSession, existing, past_the_snapshot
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
from queuety.models import fold

PAGE = 200
OVERDUE_SECONDS = 120  # a once-a-minute flush may be all that ticks a schedule
NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_MOST_HANDLERS = 1000
_COLUMNS = "name, handler, queue, content, next_at, paused, last_at, last_job, asked_at"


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
    asked_at: datetime | None  # since then a run waits for a worker

    @classmethod
    def of(cls, row: Row) -> "Entry":
        return cls(*map(in_utc, row))

    @property
    def is_only_a_run(self) -> bool:
        """Its schedule has been replaced or deleted since it was asked for. Its row goes when it is made."""
        return self.next_at == NEVER


@dataclass(frozen=True, slots=True)
class Earliest:
    """Of one handler's schedules that are not paused, the one that is due first."""

    name: str
    handler: str
    queue: str
    is_due: bool
    is_overdue: bool


def add(db: Session, name: str, handler: str, queue: str, times: str, content: str, first: datetime) -> bool:
    """If another row is in the way, that is locked. Returns whether the row is known to be new."""
    count = past_the_snapshot(db).execute(
        f"INSERT INTO {db.tables.stored_schedules} (name, handler, queue, times, content, next_at)"
        f" VALUES ({text(name)}, {text(handler)}, {text(queue)}, %s, %s, {timestamp(first)})"
        " ON DUPLICATE KEY UPDATE name = name",
        (times, content),
    )
    return bool(count) and not isinstance(db, CallerSession)


def replace(
    db: Session, name: str, handler: str, queue: str, times: str, content: str, first: datetime
) -> None:
    """It keeps its pause and its last run, and with the same `times` its next."""
    past_the_snapshot(db).execute(
        f"UPDATE {db.tables.stored_schedules} FORCE INDEX (PRIMARY)"
        f" SET next_at = IF(times = %s, next_at, {timestamp(first)}), times = %s,"
        f" handler = {text(handler)}, queue = {text(queue)}, content = %s WHERE name = {literal(name)}",
        (times, times, content),
    )


def read(db: Session, names: Collection[str]) -> list[Entry]:
    listed = ",".join(map(literal, names))
    rows = names and db.rows(f"SELECT {_COLUMNS} FROM {db.tables.stored_schedules} WHERE name IN ({listed})")
    return _called(names, rows or ())


def lock(db: Session, name: str) -> Entry | None:
    row = f"{db.tables.stored_schedules} FORCE INDEX (PRIMARY) WHERE name = {literal(name)}"
    if not existing(db, lambda session: session.rows(f"SELECT 1 FROM {row}")):
        return None
    return next(
        iter(_called([name], past_the_snapshot(db).rows(f"SELECT {_COLUMNS} FROM {row} FOR UPDATE"))), None
    )


def _called(names: Iterable[str], rows: Iterable[Row]) -> list[Entry]:
    """The server takes more names for the same, such as those that differ in an emoji."""
    wanted = set(map(fold, names))
    return [entry for entry in map(Entry.of, rows) if fold(entry.name) in wanted]


def save(db: Session, entry: Entry) -> None:
    """All but its content, for a row that this transaction has locked."""
    if entry.is_only_a_run and not entry.asked_at:
        delete(db, entry.name)
        return
    last_at, asked_at = (timestamp(at) if at else "NULL" for at in (entry.last_at, entry.asked_at))
    past_the_snapshot(db).defer(
        f"UPDATE {db.tables.stored_schedules} FORCE INDEX (PRIMARY) SET handler = {text(entry.handler)},"
        f" queue = {text(entry.queue)}, next_at = {timestamp(entry.next_at)}, paused = {entry.paused:d},"
        f" last_at = {last_at}, last_job = {entry.last_job or 'NULL'}, asked_at = {asked_at}"
        f" WHERE name = {literal(entry.name)}"
    )


def delete(db: Session, name: str) -> None:
    past_the_snapshot(db).execute(f"{delete_by_key(db.tables.stored_schedules)} WHERE name = {literal(name)}")


def any_due(db: Session, lead: float) -> str:
    """A FROM clause for those that are due within `lead` seconds."""
    return f"{db.tables.stored_schedules} FORCE INDEX (idx_next) WHERE tick_at <= {later(lead)}"


def due_names(db: Session, handlers: Sequence[str], by: datetime | None, skipped: int) -> list[str]:
    """A page of those of these handlers that are due, or were `by` then."""
    rows = db.rows(
        f"SELECT name FROM {db.tables.stored_schedules} FORCE INDEX (idx_handler)"
        f" WHERE handler IN %s AND tick_at <= {timestamp(by) if by else PRECISELY_NOW}"
        f" ORDER BY handler, tick_at LIMIT {PAGE} OFFSET {skipped:d}",
        (tuple(handlers),),
    )
    return [name for (name,) in rows]


def lock_due(db: Session, names: Collection[str]) -> list[Entry]:
    """Those that are still due, and that no other transaction holds, in the order in which they fell due."""
    rows = db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.stored_schedules} FORCE INDEX (PRIMARY) WHERE name IN %s"
        f" AND tick_at <= {PRECISELY_NOW} FOR UPDATE SKIP LOCKED",
        (tuple(names),),
    )
    return sorted(map(Entry.of, rows), key=lambda entry: entry.asked_at or entry.next_at)


def earliest(db: Session, lead: float = 0) -> Iterator[Earliest]:
    """For each handler, by one index seek."""
    after: tuple[str, ...] = ()
    for _ in range(_MOST_HANDLERS):
        rows = db.rows(
            f"SELECT {_earliest(lead)}, paused AND asked_at IS NULL FROM {db.tables.stored_schedules}"
            f" FORCE INDEX (idx_handler) {'WHERE handler > %s' if after else ''}"
            " ORDER BY handler, tick_at LIMIT 1",
            after,
        )
        if not rows:
            return
        *found, are_all_paused = rows[0]
        if not are_all_paused:
            yield Earliest(*found)
        after = (found[1],)


def due(db: Session, lead: float) -> list[Earliest]:
    """At least the earliest of each handler that has one due within `lead` seconds."""
    rows = db.rows(f"SELECT {_earliest(lead)} FROM {any_due(db, lead)} LIMIT {PAGE}")
    found = earliest(db, lead) if len(rows) == PAGE else (Earliest(*row) for row in rows)
    return [each for each in found if each.is_due]


def _earliest(lead: float) -> str:
    return f"name, handler, queue, tick_at <= {later(lead)}, tick_at < {later(-OVERDUE_SECONDS)}"
