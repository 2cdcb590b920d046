"""How far the log has been summed. Whoever holds this row's lock may sum the rows after it."""

from dataclasses import dataclass
from datetime import datetime

from queuety.db.paging import last_id
from queuety.db.session import Session, in_utc, later

PAGE = 20_000

# Where the log is older than the sums, as after an upgrade, they begin this many rows from its end.
_FIRST_ROWS = 200_000
# A missing id may be a row that is not yet committed. After so long it is taken for one that never will be.
_GAP_SECONDS = 30
# A busy log nearly always has such a gap among its newest rows.
_NEWEST_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Span:
    """The log rows after one id, and up to another."""

    after: int
    last: int
    has_more: bool = False

    @property
    def where(self) -> str:
        return f"id > {self.after:d} AND id <= {self.last:d}"


def unsummed(db: Session) -> Span | None:
    """The newest page of them."""
    ((position, last),) = db.rows(
        f"SELECT (SELECT log_id FROM {db.tables.log_position}), (SELECT MAX(id) FROM {db.tables.logs})"
    )
    return Span(max(position or 0, last - PAGE), last) if last and last != position else None


def oldest_unsummed(db: Session) -> datetime | None:
    rows = db.rows(
        f"SELECT created_at FROM {db.tables.logs}"
        f" WHERE id > COALESCE((SELECT log_id FROM {db.tables.log_position}), 0) ORDER BY id LIMIT 1"
    )
    return in_utc(rows[0][0]) if rows else None


def lock_next(db: Session) -> Span | None:
    """None while another process is summing."""
    table, last = db.tables.log_position, last_id(db, db.tables.logs)
    if not db.rows(f"SELECT 1 FROM {table}"):
        db.execute(f"INSERT IGNORE INTO {table} (id, log_id) VALUES (1, {max(last - _FIRST_ROWS, 0):d})")
    if not (locked := db.rows(f"SELECT log_id FROM {table} WHERE id = 1 FOR UPDATE SKIP LOCKED")):
        return None
    if (after := locked[0][0]) > last and after > (last := last_id(db, db.tables.logs)):
        return Span(last, last)  # the newest rows have been deleted, and their ids may be used again
    ages = ("TRUE", *(f"created_at < {later(-age)}" for age in (_NEWEST_SECONDS, _GAP_SECONDS)))
    # Galera changes these two as nodes come and go. Rows of another step then leave gaps in this one.
    ((step, offset),) = db.rows("SELECT @@auto_increment_increment, @@auto_increment_offset")
    in_step = f"id MOD {step:d} = {offset % step:d}"
    counts = ", ".join(f"SUM({age} AND {in_step}), MAX(IF({age}, id, NULL))" for age in ages)
    ((rows, count, newest, older_count, older, _, old),) = db.rows(
        f"SELECT COUNT(*), {counts} FROM ("
        f" SELECT id, created_at FROM {db.tables.logs} WHERE id > {after:d} ORDER BY id LIMIT {PAGE}) page"
    )
    gapless = [
        end
        for found, end in ((count, newest), (older_count, older))
        if end and found == (end - offset) // step - (after - offset) // step and (end - offset) % step == 0
    ]
    end = max([after, old or 0, *gapless])
    return Span(after, end, has_more=rows == PAGE and end == newest)


def move(db: Session, log_id: int) -> None:
    db.execute(f"UPDATE {db.tables.log_position} SET log_id = {log_id:d} WHERE id = 1")
