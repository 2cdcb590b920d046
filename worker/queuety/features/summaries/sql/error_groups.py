"""Failed attempts in groups, and the group that each buried job belongs to."""

from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass, fields
from datetime import datetime

from queuety.db.paging import Page, Sweep
from queuety.db.session import Row, Session, by_ids, in_utc, later, marks, timestamp
from queuety.features.summaries.sql.log_position import Span
from queuety.jobs.sql.conditions import BURIED

PAGE = 500
MOST_BURIED_COUNTED = 10_000

_MESSAGE_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    log_id: int
    job_id: int | None
    handler: str
    error_class: str
    message: str
    trace: str
    at: datetime
    buried: bool


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    fingerprint: str
    handler: str
    error_class: str
    failures: int
    first_at: datetime
    last_at: datetime
    # Of the last failure.
    place: str | None
    message: str
    job_id: int | None


_COLUMNS = ", ".join(field.name for field in fields(ErrorGroup))


def failed_attempts(db: Session, span: Span) -> list[FailedAttempt]:
    """The first PAGE of them."""
    rows = db.rows(
        "SELECT id, job_id, handler, COALESCE(error_class, ''),"
        f" LEFT(COALESCE(error_message, ''), {_MESSAGE_CHARACTERS}), COALESCE(error_trace, ''), created_at,"
        f" event = 'buried' FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE {span.where}"
        f" AND event IN ('failed', 'buried') AND created_at > '1970-01-01' ORDER BY id LIMIT {PAGE}"
    )
    return [FailedAttempt(*row) for row in rows]


def add(db: Session, groups: Collection[ErrorGroup], burials: Mapping[int, str]) -> None:
    """Each group has only the failures that are new."""
    latest = ", ".join(f"{name} = VALUES({name})" for name in ("last_at", "place", "message", "job_id"))
    if groups:
        db.execute(
            f"INSERT INTO {db.tables.error_groups} ({_COLUMNS}) VALUES {marks(groups)}"
            f" ON DUPLICATE KEY UPDATE failures = failures + VALUES(failures), {latest}",
            list(map(astuple, groups)),
        )
    if burials:
        db.execute(
            f"INSERT INTO {db.tables.burials} (job_id, fingerprint) VALUES {marks(burials)}"
            " ON DUPLICATE KEY UPDATE fingerprint = VALUES(fingerprint)",
            list(burials.items()),
        )


def latest(
    db: Session, count: int, before: tuple[datetime, str] | None, handler: str | None = None
) -> list[ErrorGroup]:
    """By their last failure. `before` is that time and the fingerprint of the group to start after."""
    past = (
        "last_at <= {0} AND (last_at < {0} OR fingerprint < %s)".format(timestamp(before[0]))
        if before
        else "1"
    )
    rows = db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.error_groups} FORCE INDEX (idx_last) WHERE {past}"
        " AND (%s IS NULL OR handler = %s)"
        f" ORDER BY last_at DESC, fingerprint DESC LIMIT {count:d}",
        (*(before[1:] if before else ()), handler, handler),
    )
    return [ErrorGroup(*map(in_utc, row)) for row in rows]


def get(db: Session, fingerprint: str) -> ErrorGroup | None:
    rows = db.rows(f"SELECT {_COLUMNS} FROM {db.tables.error_groups} WHERE fingerprint = %s", (fingerprint,))
    return ErrorGroup(*map(in_utc, rows[0])) if rows else None


def still_buried(db: Session) -> tuple[dict[str, int], bool]:
    """How many jobs of each group are, and whether there are more buried jobs than it has looked at."""
    rows = db.rows(
        f"SELECT b.fingerprint, COUNT(*) FROM (SELECT id FROM {db.tables.jobs}"
        " FORCE INDEX (idx_status_completed)"
        f" WHERE status = {BURIED} ORDER BY completed_at DESC, id DESC LIMIT {MOST_BURIED_COUNTED}) j"
        f" LEFT JOIN {db.tables.burials} b ON b.job_id = j.id GROUP BY b.fingerprint"
    )
    return dict(rows), sum(count for _, count in rows) == MOST_BURIED_COUNTED


def ended_burials(db: Session, start: Row | None) -> Page:
    """Those of jobs that have been retried or deleted."""
    if not _hold_position(db):
        return Page(0, start)
    rows = db.rows(
        f"SELECT b.job_id, j.status <=> {BURIED} FROM {db.tables.burials} b FORCE INDEX (PRIMARY)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = b.job_id"
        f" WHERE b.job_id > %s ORDER BY b.job_id LIMIT {PAGE}",
        start or (0,),
    )
    if ended := [job_id for job_id, is_buried in rows if not is_buried]:
        db.execute(f"DELETE j FROM {by_ids(db.tables.burials, ended, 'job_id')}")
    return Page(len(ended), rows[-1][:1] if len(rows) == PAGE else None)


def old_groups(age: float) -> Sweep:
    """Those with no failure for `age` seconds, and no buried job."""

    def sweep(db: Session, start: Row | None) -> Page:
        old = f"last_at < {later(-age)}"
        rows = db.rows(
            f"SELECT fingerprint, {old} AND (SELECT 1 FROM {db.tables.burials} b FORCE INDEX (idx_error)"
            f"  WHERE b.fingerprint = g.fingerprint LIMIT 1) IS NULL FROM {db.tables.error_groups} g"
            f" WHERE fingerprint > %s ORDER BY fingerprint LIMIT {PAGE}",
            start or ("",),
        )
        one = f"DELETE FROM {db.tables.error_groups} WHERE fingerprint = %s AND {old}"
        deleted = sum(db.execute(one, (fingerprint,)) for fingerprint, is_over in rows if is_over)
        return Page(deleted, rows[-1][:1] if len(rows) == PAGE else None)

    return sweep


def _hold_position(db: Session) -> bool:
    """Then no job's next burial is recorded between the look at its status and the deletion."""
    return bool(db.rows(f"SELECT 1 FROM {db.tables.log_position} WHERE id = 1 FOR UPDATE SKIP LOCKED"))
