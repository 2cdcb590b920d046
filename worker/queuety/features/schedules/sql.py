"""The rows of schedules: one for each name and version. Whoever changes one locks all of its names."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from queuety.db.session import NOW, PRECISELY_NOW, Row, Session, in_utc, later

PAGE = 100

# A row that no worker has moved on for this long is in nobody's code.
_ABANDONED_DAYS = 40
_SWEPT = 500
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


def move(db: Session, entry: Entry, next_at: datetime) -> None:
    db.execute(
        f"UPDATE {db.tables.timetable} SET next_at = %s WHERE name = %s AND version = %s",
        (next_at, entry.name, entry.version),
    )


def note_job(db: Session, names: Collection[str], job_id: int, at: datetime | None) -> None:
    """`at` is None for a job that was asked for by hand, which stands for no due time."""
    db.execute(
        f"UPDATE {db.tables.timetable} SET last_job = %s, last_at = COALESCE(%s, last_at) WHERE name IN %s",
        (job_id, at, tuple(names)),
    )


def set_paused(db: Session, names: Collection[str], paused: bool) -> None:
    db.execute(f"UPDATE {db.tables.timetable} SET paused = %s WHERE name IN %s", (paused, tuple(names)))


def forget_abandoned(db: Session) -> None:
    db.execute(
        f"DELETE FROM {db.tables.timetable}"
        f" WHERE next_at < {NOW} - INTERVAL {_ABANDONED_DAYS} DAY AND NOT paused LIMIT {_SWEPT}"
    )
