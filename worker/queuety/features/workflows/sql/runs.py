"""Workflow runs, their states and their signals. Whoever changes a run holds its row's lock.

A state and a signal's data come and go packed with their types.
"""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from queuety.db.paging import Page, Sweep
from queuety.db.session import NOW, Row, Session, delete_by_key, in_utc, later
from queuety.jobs.payloads.packing import pack, unpack
from queuety.jobs.sql import outbox
from queuety.jobs.sql.conditions import BURIED
from queuety.jobs.sql.retention import Scope, expired
from queuety.models import INTERNAL_PREFIX

TIMER = f"{INTERNAL_PREFIX}timer"

_COLUMNS = (
    "id, name, plan, max_cost, status, stage, parts_left, output_bytes, cost, error, created_at, finished_at"
)
_PAGE = 500


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"  # for a signal, or for a delay to end
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"  # never stored: it stands for those of a newer release

    @property
    def active(self) -> bool:
        return self in (Status.RUNNING, Status.WAITING)


class Run(Struct, frozen=True):
    id: int
    name: str
    plan: str
    max_cost: int | None
    status: Status = Status.RUNNING
    stage: int = 0
    parts_left: int = 0  # of this stage
    output_bytes: int = 0  # what this stage's parts have returned so far
    cost: int = 0  # of the stages before this one
    error: str | None = None
    created_at: datetime | None = None
    finished_at: datetime | None = None

    @classmethod
    def of(cls, row: Row) -> "Run":
        run_id, name, plan, max_cost, status, *rest = row
        status = Status.__members__.get(status.upper(), Status.UNKNOWN)
        return cls(run_id, name, plan, max_cost, status, *map(in_utc, rest))


def create(db: Session, name: str, handler: str | None, plan: str, max_cost: int | None, state: str) -> Run:
    run_id = db.insert(
        f"INSERT INTO {db.tables.flow_runs} (name, handler, plan, max_cost, status, stage, parts_left,"
        f" output_bytes, cost, created_at) VALUES (%s, %s, %s, %s, 'running', 0, 0, 0, 0, {NOW})",
        (name, handler, plan, max_cost),
    )
    db.execute(
        f"INSERT INTO {db.tables.flow_states} (run_id, state, state_types) VALUES (%s, %s, %s)",
        (run_id, *unpack(state)),
    )
    return Run(run_id, name, plan, max_cost)


def get(db: Session, run_id: int, *, lock: bool = False, skip_locked: bool = False) -> Run | None:
    locking = f"FOR UPDATE {'SKIP LOCKED' * skip_locked}" if lock else ""
    rows = db.rows(f"SELECT {_COLUMNS} FROM {db.tables.flow_runs} WHERE id = %s {locking}", (run_id,))
    return Run.of(rows[0]) if rows else None


def try_hold(db: Session, run_id: int) -> bool:
    """Lock the run if it exists. Returns False if another transaction holds it."""
    return bool(get(db, run_id, lock=True, skip_locked=True) or not ids_among(db, run_id))


def get_for_step(db: Session, run_id: int, *, lock: bool = False) -> Run | None:
    """A run counts as cancelled from the commit of that, also before the relay has come to it."""
    rows = db.rows(
        f"SELECT {outbox.has(db, [outbox.Kind.CANCEL_RUN], 'r.id')}, {_COLUMNS}"
        f" FROM {db.tables.flow_runs} r WHERE id = {run_id:d} {'FOR UPDATE' * lock}"
    )
    for is_cancelled, *row in rows:
        run = Run.of(tuple(row))
        return replace(run, status=Status.CANCELLED) if is_cancelled else run
    return None


def ids_among(db: Session, run_id: int) -> list[int]:
    return [found for (found,) in db.rows(f"SELECT id FROM {db.tables.flow_runs} WHERE id = {run_id:d}")]


def latest(db: Session, name: str | None, status: str | None, count: int, ids: range) -> list[Run]:
    rows = db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.flow_runs} WHERE name = COALESCE(%s, name)"
        f" AND status = COALESCE(%s, status) AND id >= %s AND id < %s ORDER BY id DESC LIMIT {count:d}",
        (name, status, ids.start, ids.stop),
    )
    return [Run.of(row) for row in rows]


def id_back_from(db: Session, before: int, count: int) -> int | None:
    """That of the run which lies so many before this id, if there are so many."""
    rows = db.rows(
        f"SELECT id FROM {db.tables.flow_runs} FORCE INDEX (PRIMARY) WHERE id < {before:d}"
        f" ORDER BY id DESC LIMIT 1 OFFSET {count - 1:d}"
    )
    return rows[0][0] if rows else None


def save(db: Session, run: Run) -> None:
    db.execute(
        f"UPDATE {db.tables.flow_runs} SET status = %s, stage = %s, parts_left = %s, output_bytes = %s,"
        f" cost = %s, max_cost = %s, error = %s, finished_at = {'NULL' if run.status.active else NOW}"
        " WHERE id = %s",
        (
            *(run.status.value, run.stage, run.parts_left, run.output_bytes),
            *(run.cost, run.max_cost, run.error, run.id),
        ),
    )


def delete(db: Session, run_id: int) -> None:
    """One run at a time: a list of ids is read as ranges, and each of those waits for the run next to it."""
    db.execute(f"DELETE FROM {db.tables.flow_signals} WHERE run_id = %s", (run_id,))
    for table in (db.tables.flow_parts, db.tables.flow_states):
        db.execute(f"{delete_by_key(table)} WHERE run_id = %s", (run_id,))
    db.execute(f"{delete_by_key(db.tables.flow_runs)} WHERE id = %s", (run_id,))


def state(db: Session, run_id: int) -> str:
    rows = db.rows(f"SELECT state, state_types FROM {db.tables.flow_states} WHERE run_id = %s", (run_id,))
    return pack(*rows[0])


def set_state(db: Session, run_id: int, packed: str) -> None:
    db.execute(
        f"UPDATE {db.tables.flow_states}"
        " SET state = %s, state_types = %s, step_input = NULL, step_input_types = NULL WHERE run_id = %s",
        (*unpack(packed), run_id),
    )


def set_step_input(db: Session, run_id: int, packed: str) -> None:
    """Give this stage's steps less than the whole state."""
    db.execute(
        f"UPDATE {db.tables.flow_states} SET step_input = %s, step_input_types = %s WHERE run_id = %s",
        (*unpack(packed), run_id),
    )


def step_input(db: Session, run_id: int) -> str:
    rows = db.rows(
        "SELECT COALESCE(step_input, state), IF(step_input IS NULL, state_types, step_input_types)"
        f" FROM {db.tables.flow_states} WHERE run_id = %s",
        (run_id,),
    )
    return pack(*rows[0]) if rows else "{}"


def keep_signal(db: Session, run_id: int, name: str, data: str) -> None:
    db.execute(
        f"INSERT INTO {db.tables.flow_signals} (run_id, name, data, data_types) VALUES (%s, %s, %s, %s)",
        (run_id, name, *unpack(data)),
    )


def kept_signals(db: Session, run_id: int) -> list[str]:
    rows = db.rows(f"SELECT name FROM {db.tables.flow_signals} WHERE run_id = %s ORDER BY id", (run_id,))
    return [name for (name,) in rows]


def take_signal(db: Session, run_id: int, name: str) -> str | None:
    """The data of the oldest signal of this name, which is then gone."""
    rows = db.rows(
        f"SELECT id, data, data_types FROM {db.tables.flow_signals}"
        " WHERE run_id = %s AND name = %s ORDER BY id LIMIT 1",
        (run_id, name),
    )
    if not rows:
        return None
    db.execute(f"DELETE FROM {db.tables.flow_signals} WHERE id = %s", (rows[0][0],))
    return pack(*rows[0][1:])


def run_of_job(db: Session, ids: Collection[int]) -> str:
    """SQL for the run that a job is a step of."""
    return "run_id"


def finished_runs(scope: Scope) -> Sweep:
    """Workflow runs that were completed or cancelled. A failed one stays, as a buried job does."""

    def sweep(db: Session, start: Row | None) -> Page:
        past = "AND (finished_at > %s OR finished_at = %s AND id > %s)" if start else ""
        rows = db.rows(
            f"SELECT id, COALESCE(handler, '{TIMER}'), status <> 'failed', finished_at,"
            # The queue of its first step.
            " JSON_UNQUOTE(JSON_EXTRACT(JSON_EXTRACT(IF(JSON_VALID(plan), plan, '[]'), '$**.queue'), '$[0]'))"
            f" FROM {db.tables.flow_runs} FORCE INDEX (idx_finished)"
            f" WHERE finished_at < {later(-scope.age)} {past} ORDER BY finished_at, id LIMIT {_PAGE}",
            start or (),
        )
        for run_id in (ids := expired(db, rows, scope)):
            delete(db, run_id)
        return Page(len(ids), (rows[-1][3], rows[-1][3], rows[-1][0]) if len(rows) == _PAGE else None)

    return sweep


def failed_with_no_burial(db: Session, cap: int) -> int:
    """Of the latest failed runs, those that no buried job tells of, as after a signal's timeout."""
    ((found,),) = db.rows(
        f"SELECT COUNT(*) FROM (SELECT id FROM {db.tables.flow_runs} FORCE INDEX (idx_status)"
        f" WHERE status = '{Status.FAILED}' ORDER BY id DESC LIMIT {cap:d}) r WHERE (SELECT 1"
        f" FROM {db.tables.flow_parts} p STRAIGHT_JOIN {db.tables.jobs} j ON j.id = p.job_id"
        f" WHERE p.run_id = r.id AND j.status = {BURIED} LIMIT 1) IS NULL"
    )
    return int(found)
