"""Every column that may hold a token, and going through them a page at a time."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from queuety.db.session import Row, Session, by_ids
from queuety.features.encryption.keyring import MARK
from queuety.jobs.sql.conditions import COMPLETED

_PAGE = 500


class Place(NamedTuple):
    table: str
    key: tuple[str, ...]
    columns: tuple[str, ...]


JOBS = Place("jobs", ("id",), ("payload", "result"))
# Those that values are copied from come before those that they are copied to.
PLACES = (
    Place("timetable", ("name", "version"), ("content",)),
    Place("stored_schedules", ("name",), ("content",)),
    Place("job_batches", ("id",), ("on_success", "on_finish")),
    Place("outbox", ("id",), ("data",)),
    Place("flow_signals", ("id",), ("data",)),
    Place("flow_parts", ("run_id", "job_id"), ("output",)),
    Place("flow_states", ("run_id",), ("state", "step_input")),
    Place("checkpoints", ("job_id", "name"), ("value", "undo_job")),
    JOBS,
    Place("children", ("job_id",), ("outcome",)),
    Place("waits", ("job_id", "number"), ("data",)),
    Place("gathered_parts", ("gathering", "name"), ("value",)),
    Place("stored_values", ("name",), ("value",)),
)


def page(db: Session, place: Place, key_id: str, after: Row | None) -> tuple[list[Row], Row | None]:
    """The keys of those of its rows that may have a token of another key than this, and the next `after`."""
    others = (f"INSTR(REPLACE(COALESCE({column}, ''), %s, ''), '{MARK}')" for column in place.columns)
    past = " OR ".join(_equal(place.key[:n], f"{name} > %s") for n, name in enumerate(place.key))
    rows = db.rows(
        f"SELECT {' OR '.join(others)}, {', '.join(place.key)} FROM {_table(db, place)}"
        f" WHERE {past if after else 'TRUE'} ORDER BY {', '.join(place.key)} LIMIT {_PAGE}",
        [f"{MARK}{key_id}:"] * len(place.columns)
        + [value for n in range(len(after or ())) for value in (after or ())[: n + 1]],
    )
    return [row[1:] for row in rows if row[0]], rows[-1][1:] if len(rows) == _PAGE else None


def lock(db: Session, place: Place, key: Row) -> Row | None:
    """Its columns. None if the row is gone, or another transaction holds it."""
    rows = db.rows(
        f"SELECT {', '.join(place.columns)} FROM {_table(db, place)} WHERE {_equal(place.key)}"
        " FOR UPDATE SKIP LOCKED",
        key,
    )
    return rows[0] if rows else None


def replace(db: Session, place: Place, key: Row, values: Sequence[str | None]) -> None:
    changes = ", ".join(f"{column} = %s" for column in place.columns)
    db.defer(f"UPDATE {_table(db, place)} SET {changes} WHERE {_equal(place.key)}", (*values, *key))


def latest_of_its_unique_key(db: Session, job_id: int) -> int | None:
    """If the job may yet run, and is still the latest or the earlier job of its first key."""
    rows = db.rows(
        f"SELECT k.job_id FROM {db.tables.jobs} j STRAIGHT_JOIN {db.tables.unique_keys} k"
        f" ON k.hash = CONVERT(j.payload_hash USING ascii) WHERE j.id = {job_id:d}"
        f" AND j.id IN (k.job_id, k.earlier_id) AND j.status <> {COMPLETED}"
    )
    return rows[0][0] if rows else None


def envelope_ends(db: Session, ids: Collection[int]) -> dict[int, str]:
    """Of the encrypted among these jobs: the last of the texts in the payload's envelope."""
    last = """SUBSTRING_INDEX(SUBSTRING_INDEX(payload, '"', -2), '"', 1)"""
    return dict(db.rows(f"SELECT id, {last} FROM {by_ids(db.tables.jobs, ids)} WHERE is_encrypted"))


def _table(db: Session, place: Place) -> str:
    return f"{getattr(db.tables, place.table)} FORCE INDEX (PRIMARY)"


def _equal(columns: Sequence[str], *more: str) -> str:
    return " AND ".join([*(f"{column} = %s" for column in columns), *more])
