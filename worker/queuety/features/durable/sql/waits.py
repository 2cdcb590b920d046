"""The sleeps, signals and calls of each job, and the columns of its row that say what it waits for.

Whoever writes any of these holds the job's row.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Row,
    Session,
    binary,
    by_ids,
    id_list,
    in_utc,
    later,
    packed,
    seconds_between,
    timestamp,
    unpack,
)
from queuety.features.durable.model import CALLS, Kind, Start, Wait
from queuety.features.durable.sql import children
from queuety.jobs.sql.conditions import COMPLETED, FOR_EVER, IS_CANCELLED, IS_WAITING, OURS, STATUS
from queuety.jobs.sql.table import due

_PAGE = 500
_HAS_CHILDREN = f"kind NOT IN ('{Kind.SLEEP}', '{Kind.SIGNAL}')"
_IS_CALL = f"kind IN ({','.join(f'{kind.value!r}' for kind in CALLS)})"


class Standing(NamedTuple):
    status: str
    awaited: list[int]  # the numbers of its waits, if it is waiting


class Concern(NamedTuple):
    parent_id: int | None
    is_durable: bool
    has_steps: bool


class Caller(NamedTuple):
    id: int
    status: str | None  # None if it is gone
    has_undone: bool  # steps before the call, and has not made the call again since


class Totals(NamedTuple):
    waits: int
    children: int
    signal_bytes: int


class Found(NamedTuple):
    number: int
    is_over: bool
    is_stale: bool
    children: int


class Shown(NamedTuple):
    number: int
    kind: str
    name: str
    started_at: datetime | None
    due_at: datetime | None
    ended_at: datetime | None
    is_over: bool
    data: str | None
    handler: str | None


def lock_claimed(db: Session, job_id: int) -> tuple[int | None, bool] | None:
    """The token of the job's claim, and whether it is cancelled. None if its row is held, or is gone."""
    rows = db.rows(
        f"SELECT IF({OURS}, claim_token, NULL), {IS_CANCELLED} FROM {db.tables.jobs}"
        f" WHERE id = {job_id:d} FOR UPDATE SKIP LOCKED"
    )
    return (rows[0][0], bool(rows[0][1])) if rows else None


def lock(db: Session, ids: Collection[int]) -> dict[int, Standing]:
    """Those of the jobs that exist, and that no other transaction holds."""
    return _standings(db, ids, "FOR UPDATE SKIP LOCKED")


def standing(db: Session, job_id: int) -> Standing | None:
    return _standings(db, [job_id], "").get(job_id)


def _standings(db: Session, ids: Collection[int], locking: str) -> dict[int, Standing]:
    rows = db.rows(
        f"SELECT id, {STATUS}, IF({IS_WAITING}, waits_for, '[]') FROM {by_ids(db.tables.jobs, ids)} {locking}"
    )
    return {job_id: Standing(status, unpack(awaited)) for job_id, status, awaited in rows}


def queues(db: Session, ids: Collection[int]) -> dict[int, str]:
    return dict(db.rows(f"SELECT id, queue FROM {by_ids(db.tables.jobs, ids)}")) if ids else {}


def with_steps(db: Session, ids: Collection[int]) -> dict[int, str]:
    """Those of the jobs that have saved any, each with its queue."""
    rows = ids and db.rows(f"SELECT id, queue FROM {by_ids(db.tables.jobs, ids)} WHERE has_checkpoints")
    return dict(rows or ())


def concerns(db: Session, ids: Collection[int]) -> str:
    """SQL for the `Concern` of a job that is a child or has steps."""
    columns = packed("parent_id, is_durable, has_checkpoints")
    return f"IF(parent_id OR is_durable OR has_checkpoints, {columns}, NULL)"


def mark(db: Session, job_id: int, *, has_begun: bool) -> None:
    """The job has rows here. Once a step `has_begun`, each of its later runs reads them."""
    more = ", has_checkpoints = 1, run_alone = 1" if has_begun else ""
    db.defer(f"UPDATE {db.tables.jobs} SET is_durable = 1{more} WHERE id = {job_id:d}")


def suspend(db: Session, job_id: int, numbers: Sequence[int], seconds: float | None) -> None:
    """Keep a pending job from every claim for so long, or until `wake`."""
    available_at, not_before = (FOR_EVER, "NULL") if seconds is None else due(seconds)
    db.defer(
        f"UPDATE {db.tables.jobs} SET waits_for = '{msgspec.json.encode(numbers).decode()}',"
        f" available_at = {available_at}, not_before = {not_before} WHERE id = {job_id:d}"
    )


def wake(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.defer(
            f"UPDATE {by_ids(db.tables.jobs, ids)} SET waits_for = NULL,"
            f" available_at = LEAST(available_at, {NOW}), not_before = {PRECISELY_NOW}"
        )


def stop_waiting(db: Session, ids: Collection[int]) -> None:
    """For jobs that run or have ended."""
    db.defer(f"UPDATE {by_ids(db.tables.jobs, ids)} SET waits_for = NULL")


def not_over(db: Session, job_ids: Collection[int]) -> dict[int, dict[int, float | None]]:
    """By job and number, each with the seconds until it is due."""
    rows = job_ids and db.rows(
        f"SELECT j.job_id, number, {seconds_between(PRECISELY_NOW, 'due_at')}"
        f" FROM {by_ids(db.tables.waits, job_ids, 'job_id')} WHERE seen IS NULL AND NOT {_is_over(db)}"
    )
    found: dict[int, dict[int, float | None]] = defaultdict(dict)
    for job_id, number, seconds in rows or ():
        found[job_id][number] = None if seconds is None else float(seconds)
    return found


def totals(db: Session, job_id: int) -> Totals:
    rows = db.rows(f"SELECT MAX(number), SUM(children), SUM(LENGTH(data)) FROM {_of(db, job_id)}")
    return Totals(*(int(each or 0) for each in rows[0]))


def find(db: Session, job_id: int, kind: Kind, name: str) -> Found | None:
    rows = db.rows(
        f"SELECT number, {_is_over(db)}, is_stale, children FROM {_of(db, job_id)} AND {_is(kind, name)}"
    )
    return Found(*rows[0]) if rows else None


def add(db: Session, job_id: int, starts: Mapping[int, Start]) -> None:
    """By number."""
    rows = ",".join(
        f"({job_id:d},{number:d},'{start.kind}',{binary(start.name)},{PRECISELY_NOW},{_due_at(start)},"
        f"{len(start.children):d},%s)"
        for number, start in starts.items()
    )
    db.defer(
        f"INSERT INTO {db.tables.waits} (job_id, number, kind, name, started_at, due_at, children, handler)"
        f" VALUES {rows}",
        [start.children[0].handler if start.children else None for start in starts.values()],
    )


def begin(db: Session, job_id: int, number: int, start: Start) -> None:
    """A step that has a row: its signal has come first, or its children have just been retried."""
    _update(
        db,
        job_id,
        [number],
        f"due_at = IF(started_at IS NULL, {_due_at(start)}, due_at),"
        f" started_at = COALESCE(started_at, {PRECISELY_NOW}), is_stale = 0",
    )


def add_signal(db: Session, job_id: int, number: int, name: str, data: str) -> None:
    db.execute(
        f"INSERT INTO {db.tables.waits} (job_id, number, kind, name, ended_at, data)"
        f" VALUES ({job_id:d}, {number:d}, '{Kind.SIGNAL}', {binary(name)}, {PRECISELY_NOW}, %s)",
        (data,),
    )


def deliver(db: Session, job_id: int, number: int, data: str) -> None:
    db.execute(
        f"UPDATE {db.tables.waits} FORCE INDEX (PRIMARY) SET ended_at = {PRECISELY_NOW}, data = %s"
        f" WHERE job_id = {job_id:d} AND number = {number:d}",
        (data,),
    )


def newly_over(db: Session, job_id: int) -> dict[int, bool]:
    """Those that the job has not seen end, each with whether any of its children has failed."""
    failed = children.any_failed(db, job_id, "j.number")
    return dict(
        db.rows(
            f"SELECT number, {_HAS_CHILDREN} AND {failed} FROM {_of(db, job_id)}"
            f" AND seen IS NULL AND NOT is_stale AND {_is_over(db)}"
        )
    )


def see(db: Session, job_id: int, numbers: Collection[int]) -> None:
    """From now on these have ended for good."""
    ((last,),) = db.rows(f"SELECT MAX(seen) FROM {_of(db, job_id)}")
    last_child = f"(SELECT MAX(c.ended_at) FROM {children.of_step(db, f'{job_id:d}', 'number')})"
    ended_at = f"COALESCE(ended_at, due_at, {last_child}, {PRECISELY_NOW})"
    _update(db, job_id, numbers, f"seen = {(last or 0) + 1:d}, ended_at = {ended_at}")


def read(db: Session, job_id: int, start: Start | None, known: int | None) -> list[Wait]:
    """As `WaitStore.advance` returns them, but with no children."""
    news = "TRUE" if known is None else f"seen > {known:d} OR {_is(start.kind, start.name) if start else 0}"
    columns = packed(
        f"number, kind, CONVERT(name USING utf8mb4), {seconds_between('started_at', PRECISELY_NOW)},"
        f" is_stale, seen, {seconds_between(repr('2000-01-01'), 'ended_at')}, data"
    )
    rows = (unpack(row) for (row,) in db.rows(f"SELECT {columns} FROM {_of(db, job_id)} AND ({news})"))
    return [
        Wait(number, Kind(kind), name, age, bool(is_stale), seen and (seen, ended_at), data)
        for number, kind, name, age, is_stale, seen, ended_at, data in rows
    ]


def shown(db: Session, job_id: int) -> list[Shown]:
    rows = db.rows(
        "SELECT number, kind, CONVERT(name USING utf8mb4), started_at, due_at, ended_at,"
        f" {_is_over(db)}, data, handler FROM {_of(db, job_id)}"
    )
    return [Shown(*map(in_utc, row)) for row in rows]


def has_undone(db: Session, job_id: int, since: int) -> bool:
    return bool(db.rows(f"SELECT {_has_undone(db, f'{job_id:d}', f'{since:d}')}")[0][0])


def _has_undone(db: Session, job_id: str, since: str) -> str:
    """SQL for whether any step of a job was undone after the wait with this number had begun."""
    undone = f"u.job_id = {job_id} AND u.number > {since} AND u.kind = '{Kind.UNDO}'"
    return f"(SELECT 1 FROM {db.tables.waits} u WHERE {undone} LIMIT 1) IS NOT NULL"


def parents_of(db: Session, ids: Collection[int]) -> dict[int, Caller]:
    """For those of the jobs that were called."""
    status = f"(SELECT {STATUS} FROM {db.tables.jobs} p WHERE p.id = j.parent_id)"
    rows = db.rows(
        f"SELECT j.id, j.parent_id, {status},"
        f" (w.is_stale OR w.seen IS NOT NULL) AND {_has_undone(db, 'w.job_id', 'w.number')}"
        f" FROM {by_ids(db.tables.jobs, ids)} LEFT JOIN {db.tables.children} c ON c.job_id = j.id"
        f" LEFT JOIN {db.tables.waits} w ON w.job_id = c.parent_id AND w.number = c.step"
        " WHERE j.parent_id IS NOT NULL AND NOT j.is_undo"
    )
    return {child: Caller(*parent) for child, *parent in rows}


def make_stale(db: Session, job_id: int, blamed: Collection[int]) -> None:
    """For a job that has given up: the calls that it had not seen end, and those whose errors ended it."""
    db.defer(
        f"UPDATE {db.tables.waits} FORCE INDEX (PRIMARY) SET is_stale = 1, seen = NULL, ended_at = NULL"
        f" WHERE job_id = {job_id:d} AND {_IS_CALL} AND (seen IS NULL OR number IN ({id_list([0, *blamed])}))"
    )


def remove(db: Session, job_ids: Collection[int]) -> int:
    return db.execute(f"DELETE j FROM {by_ids(db.tables.waits, job_ids, 'job_id')}") if job_ids else 0


def orphans(db: Session, start: Row | None) -> tuple[set[int], Row | None]:
    """Of a page of jobs, those that another program has completed or deleted; and where the next starts."""
    rows = db.rows(
        f"SELECT job_id, COALESCE((SELECT status = {COMPLETED} FROM {db.tables.jobs} WHERE id = job_id), 1)"
        f" FROM {db.tables.waits} WHERE job_id > %s ORDER BY job_id LIMIT {_PAGE}",
        start or (0,),
    )
    return {job_id for job_id, is_over in rows if is_over}, rows[-1][:1] if len(rows) == _PAGE else None


def _of(db: Session, job_id: int) -> str:
    return f"{db.tables.waits} j FORCE INDEX (PRIMARY) WHERE j.job_id = {job_id:d}"


def _is(kind: Kind, name: str) -> str:
    return f"kind = '{kind}' AND name = {binary(name)}"


def _is_over(db: Session) -> str:
    """SQL for a row `j`, which is never NULL."""
    unfinished = children.any_unfinished(db, "j.job_id", "j.number")
    by_itself = f"IF({_HAS_CHILDREN}, NOT {unfinished}, due_at <= {PRECISELY_NOW})"
    return f"(j.ended_at IS NOT NULL OR {by_itself} IS TRUE)"


def _due_at(start: Start) -> str:
    if start.due is None:
        return "NULL"
    return timestamp(start.due) if isinstance(start.due, datetime) else later(start.due)


def _update(db: Session, job_id: int, numbers: Collection[int], assignments: str) -> None:
    db.defer(
        f"UPDATE {db.tables.waits} FORCE INDEX (PRIMARY) SET {assignments}"
        f" WHERE job_id = {job_id:d} AND number IN ({id_list(numbers)})"
    )
