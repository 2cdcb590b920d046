"""The rows of schedules: one for each name and version. Whoever changes one locks all of its names."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from queuety.db.callers_connection import past_the_snapshot
from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Row,
    Session,
    binary,
    contains,
    in_utc,
    later,
    literal,
    starts_with,
    timestamp,
)

PAGE = 100

# A row that no worker has moved on for this long is in nobody's code.
_ABANDONED_DAYS = 40
_SWEPT = 500
_HANDLER = "JSON_UNQUOTE(JSON_EXTRACT(IF(JSON_VALID(content), content, NULL), '$.job.handler'))"
_COLUMNS = "name, version, content, next_at, paused, last_at, last_job, is_overtaken"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    version: str
    content: str
    next_at: datetime
    paused: bool
    last_at: datetime | None
    last_job: int | None
    is_overtaken: bool = False  # a release with another name for the schedule has registered since

    @classmethod
    def of(cls, row: Row) -> "Entry":
        name, version, content, next_at, paused, last_at, last_job, is_overtaken = map(in_utc, row)
        return cls(name, version, content, next_at, bool(paused), last_at, last_job, bool(is_overtaken))


@dataclass(frozen=True, slots=True)
class Search:
    prefix: str = ""  # of the name
    text: str = ""  # anywhere in the name or the handler


def entries(
    db: Session, names: Collection[str] = (), *, lock: bool = False, waits: bool = True
) -> list[Entry]:
    """Of these names or of all. The one that was registered last comes first."""
    rows = db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.timetable} {'WHERE name IN %s' if names else ''}"
        f" ORDER BY registered_at DESC {'FOR UPDATE' if lock else ''} {'' if waits else 'NOWAIT'}",
        (tuple(names),) if names else (),
    )
    return [Entry.of(row) for row in rows]


def names_with_aliases(db: Session) -> list[str]:
    rows = db.rows(
        f"SELECT DISTINCT name FROM {db.tables.timetable} WHERE content LIKE %s", ('%"aliases":["%',)
    )
    return [name for (name,) in rows]


def register(db: Session, entry: Entry, queue: str) -> None:
    """A version that is there already keeps its times."""
    db.defer(
        f"INSERT INTO {db.tables.timetable} (name, version, queue, content, next_at, paused, last_at,"
        f" last_job, registered_at) VALUES (%s, %s, %s, %s, %s, %s, %s, %s, {PRECISELY_NOW})"
        f" ON DUPLICATE KEY UPDATE queue = %s, content = %s, is_overtaken = 0,"
        f" registered_at = {PRECISELY_NOW}",
        (
            *(entry.name, entry.version, queue, entry.content, entry.next_at),
            *(entry.paused, entry.last_at, entry.last_job, queue, entry.content),
        ),
    )


def overtake(db: Session, names: Collection[str]) -> None:
    """A release that knows only one of these names will then register again, and so be the latest."""
    if names:
        db.defer(f"UPDATE {db.tables.timetable} SET is_overtaken = 1 WHERE name IN %s", (tuple(names),))


def dueness(db: Session, names: Collection[str]) -> dict[str, bool]:
    """For each version of these names that has a row, whether it is due."""
    rows = db.rows(
        f"SELECT version, next_at <= {PRECISELY_NOW} AND NOT paused FROM {db.tables.timetable}"
        " WHERE name IN %s",
        (tuple(names),),
    )
    return {version: bool(due) for version, due in rows}


def last_registered_at(db: Session) -> datetime | None:
    at: datetime | None = db.rows(f"SELECT MAX(registered_at) FROM {db.tables.timetable}")[0][0]
    return at


def mark(db: Session, digest: str, registered_at: datetime | None) -> None:
    """Note that all schedules of this digest had their rows, when the last registration was that one."""
    db.execute(
        f"INSERT INTO {db.tables.sweeps} (name, due_at) VALUES (%s, %s)"
        " ON DUPLICATE KEY UPDATE due_at = VALUES(due_at)",
        (f"schedules:{digest}", registered_at),
    )


def is_marked(db: Session, digest: str) -> bool:
    return bool(
        db.rows(
            f"SELECT 1 FROM {db.tables.sweeps} WHERE name = %s"
            f" AND due_at = (SELECT MAX(registered_at) FROM {db.tables.timetable})",
            (f"schedules:{digest}",),
        )
    )


def due(db: Session, before: Row | None) -> tuple[list[str], Row | None]:
    """Of a page of the rows whose time has come, the versions that are not paused; and the next `before`."""
    past = "AND (next_at < %s OR next_at = %s AND name < %s)" if before else ""
    rows = db.rows(
        f"SELECT version, paused, next_at, next_at, name FROM {db.tables.timetable} FORCE INDEX (idx_next)"
        f" WHERE next_at <= {PRECISELY_NOW} {past} ORDER BY next_at DESC, name DESC LIMIT {PAGE}",
        before or (),
    )
    return [row[0] for row in reversed(rows) if not row[1]], rows[-1][2:] if len(rows) == PAGE else None


def due_in(db: Session, queues: Collection[str], lead: float) -> frozenset[str]:
    """The versions that are due within `lead` seconds, of those whose jobs go to these queues."""
    rows = db.rows(
        f"SELECT version FROM {db.tables.timetable} WHERE next_at <= {later(lead)} AND NOT paused"
        " AND queue IN %s",
        (tuple(queues),),
    )
    return frozenset(version for (version,) in rows)


def overdue_names(db: Session, seconds: float) -> list[str]:
    """Those that fell due last, since a removed schedule stays due."""
    rows = db.rows(
        f"SELECT name FROM {db.tables.timetable} FORCE INDEX (idx_next) WHERE next_at < {later(-seconds)}"
        f" AND NOT paused ORDER BY next_at DESC LIMIT {PAGE}"
    )
    return [name for (name,) in rows]


def names(db: Session, only: Search, after: str | None, count: int) -> list[str]:
    """The next of those in code and those that are stored, in the server's order."""
    parts = []
    for table, handler in (db.tables.timetable, _HANDLER), (db.tables.stored_schedules, "handler"):
        tests = [starts_with("name", only.prefix)]
        tests += [f"name > {literal(after)}"] if after else []
        tests += [f"({contains('name', only.text)} OR {contains(handler, only.text)})"] if only.text else []
        parts.append(
            f"(SELECT DISTINCT name FROM {table} FORCE INDEX (PRIMARY) WHERE {' AND '.join(tests)}"
            f" ORDER BY name LIMIT {count:d})"
        )
    return [name for (name,) in db.rows(f"{' UNION '.join(parts)} ORDER BY name LIMIT {count:d}")]


def names_also_stored(db: Session) -> list[str]:
    rows = db.rows(
        f"SELECT DISTINCT s.name FROM {db.tables.timetable} t STRAIGHT_JOIN {db.tables.stored_schedules} s"
        f" ON s.name = t.name LIMIT {PAGE}"
    )
    return [name for (name,) in rows]


def hold(db: Session, entries: Iterable[Entry]) -> None:
    for entry in sorted(entries, key=lambda entry: (entry.name, entry.version)):
        past_the_snapshot(db).rows(f"SELECT 1 FROM {_table(db)} WHERE {_key(entry)} FOR UPDATE")


def move(db: Session, entry: Entry, next_at: datetime) -> None:
    _update(db, [entry], f"next_at = {timestamp(next_at)}")


def note_job(db: Session, entries: Iterable[Entry], job_id: int, at: datetime | None) -> None:
    """`at` is None for a job that was asked for by hand, which stands for no due time."""
    _update(db, entries, f"last_job = {job_id:d}{f', last_at = {timestamp(at)}' if at else ''}")


def set_paused(db: Session, entries: Iterable[Entry], paused: bool) -> None:
    _update(db, entries, f"paused = {paused:d}")


def _update(db: Session, entries: Iterable[Entry], change: str) -> None:
    """By key: an app's transaction would also lock the gaps around a range."""
    for entry in entries:
        past_the_snapshot(db).defer(f"UPDATE {_table(db)} SET {change} WHERE {_key(entry)}")


def _table(db: Session) -> str:
    return f"{db.tables.timetable} FORCE INDEX (PRIMARY)"


def _key(entry: Entry) -> str:
    return f"name = {literal(entry.name)} AND version = _ascii {binary(entry.version)}"


def forget_abandoned(db: Session) -> None:
    db.execute(
        f"DELETE FROM {db.tables.timetable}"
        f" WHERE next_at < {NOW} - INTERVAL {_ABANDONED_DAYS} DAY AND NOT paused LIMIT {_SWEPT}"
    )
