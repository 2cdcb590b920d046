"""What a job has saved for its later attempts: its checkpoint, and the value of each step done once.

A row may be written on a connection of ours, or in the app's transaction, which then holds it until it ends.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from queuety.db import primary
from queuety.db.paging import Page
from queuety.db.session import NOW, PRECISELY_NOW, Row, Session, binary, by_ids, delete_by_key, in_utc, later
from queuety.errors import NewerRelease
from queuety.jobs.payloads.packing import dump, pack, unpack
from queuety.jobs.sql import outbox, stopping
from queuety.jobs.sql.conditions import COMPLETED, IS_CANCELLED, OURS
from queuety.jobs.sql.outbox import NewEntry
from queuety.jobs.sql.rows import having
from queuety.models import WHOLE_JOB, Claim, NewJob

# The value of an atomic step until its end, and always that of a whole job. With no seal, it shows a
# transaction that was committed too early.
BEGUN = ""

_BYTES_PER_INSERT = 256 * 1024
_COLUMNS = "job_id, name, saved_at, value, value_types, position, undo_job"
_OR_REPLACE = "ON DUPLICATE KEY UPDATE " + ", ".join(f"{c} = VALUES({c})" for c in _COLUMNS.split(", ")[2:])
_PAGE = 500
_WAIT_LAPSES_SECONDS = 30


class Key(NamedTuple):
    job_id: int
    token: int  # of the claim that writes it
    name: str | None  # None only marks the job as one that has steps


class Record(NamedTuple):
    text: str  # JSON, packed with its types
    position: int = 0  # of a step done once: it rises as the job finishes them
    undo: str | None = None  # as `encode_undo` gives it


class Value(NamedTuple):
    text: str  # JSON, packed with its types
    connection_id: int | None  # the app's, if it was written in its transaction
    position: int


class Saved(NamedTuple):
    keys: set[Key]  # those whose claims still hold
    cancelled: set[int]
    held: set[int]  # jobs whose rows another transaction holds, so nothing is decided for them yet


def encode_undo(job: NewJob) -> str:
    return dump(msgspec.to_builtins(job))


def in_order_of_undoing(records: Mapping[str, Record]) -> list[tuple[str, NewJob]]:
    """The undo jobs of one job's steps, by name. That of the step which was finished last comes first."""
    steps = sorted(records.items(), key=lambda step: -step[1].position)
    try:
        return [(name, msgspec.json.decode(step.undo, type=NewJob)) for name, step in steps if step.undo]
    except msgspec.DecodeError:
        raise NewerRelease("an undo job") from None


def save(db: Session, values: Mapping[Key, Record]) -> Saved:
    ids = sorted({key.job_id for key in values})
    rows = db.rows(
        f"SELECT id, IF({OURS}, claim_token, NULL), has_checkpoints, {IS_CANCELLED}"
        f" FROM {by_ids(db.tables.jobs, ids)} FOR UPDATE SKIP LOCKED"
    )
    held = set(having(db, set(ids).difference(row[0] for row in rows)))
    claims = {(job_id, token) for job_id, token, _, _ in rows}
    valid = [key for key in values if key[:2] in claims]
    refused = [key for key in values if key[:2] not in claims and key.job_id not in held]
    late = _to_be_undone(db, [key for key in refused if values[key].undo])
    named = [key for key in (*valid, *late) if key.name is not None]
    start = size = 0
    for end, key in enumerate(named, 1):
        size += len(values[key].text) + len(values[key].undo or "")
        if size > _BYTES_PER_INSERT or end == len(named):
            _write(db, {each: values[each] for each in named[start:end]})
            start, size = end, 0
    if first := {key.job_id for key in (*valid, *late)} & {row[0] for row in rows if not row[2]}:
        # Its next attempt reads what it has saved.
        db.defer(f"UPDATE {by_ids(db.tables.jobs, first)} SET has_checkpoints = 1, run_alone = 1")
    return Saved(set(valid), {job_id for job_id, *_, cancelled in rows if cancelled}, held)


def _to_be_undone(db: Session, keys: Collection[Key]) -> list[Key]:
    """Those of the steps whose jobs were ended from outside while they ran. They are saved all the same."""
    queues = stopping.queues(db, {key.job_id: key.token for key in keys})
    outbox.add(db, outbox.Kind.REVIEW, [NewEntry(job_id, queue) for job_id, queue in queues.items()])
    return [key for key in keys if key.job_id in queues]


def _write(db: Session, values: Mapping[Key, Record]) -> None:
    rows = ",".join(f"({key.job_id:d},{binary(key.name)},{PRECISELY_NOW},%s,%s,%s,%s)" for key in values)
    db.defer(
        f"INSERT INTO {db.tables.checkpoints} ({_COLUMNS}) VALUES {rows} {_OR_REPLACE}, connection_id = NULL",
        [text for record in values.values() for text in _stored(record)],
    )


def _stored(record: Record) -> tuple[object, ...]:
    return *unpack(record.text), record.position, record.undo


def write_joined(db: Session, job_id: int, name: str, record: Record, *, replaces: bool = False) -> None:
    """In the app's transaction. Unless it `replaces`, the server refuses a step that has been done."""
    or_replace = f"{_OR_REPLACE}, connection_id = CONNECTION_ID()"
    db.execute(
        f"INSERT INTO {db.tables.checkpoints} ({_COLUMNS}, connection_id) VALUES ({job_id:d}, {binary(name)},"
        f" {PRECISELY_NOW}, %s, %s, %s, %s, CONNECTION_ID() + {primary.CHECKED_ZERO})"
        f" {or_replace if replaces else ''}",
        _stored(record),
    )


def seal(db: Session, claim: Claim, name: str, record: Record) -> bool:
    """End an atomic step that this transaction has begun, if the claim holds. Returns whether it did.

    It locks the job's row, so nobody can take the claim away until the transaction has ended. The record of a
    whole job goes in that row, where whoever settles the job finds it.
    """
    # By another index it would lock gaps, and so block every dispatch.
    jobs = f"{db.tables.jobs} FORCE INDEX (PRIMARY)"
    step = f"job_id = {claim.id:d} AND name = {binary(name)}"
    job = f"id = {claim.id:d} AND claim_token = {claim.token:d} AND {OURS} AND {primary.CHECKED_ZERO} = 0"
    if name == WHOLE_JOB:
        return bool(
            db.execute(
                f"UPDATE {jobs} SET has_committed = 1, result = %s, result_types = %s"
                f" WHERE {job} AND EXISTS (SELECT 1 FROM {db.tables.checkpoints} WHERE {step})",
                unpack(record.text) if record.text else (None, None),
            )
        )
    return bool(
        db.execute(
            f"UPDATE {db.tables.checkpoints} SET saved_at = {PRECISELY_NOW}, value = %s, value_types = %s,"
            f" position = %s, undo_job = %s WHERE {step}",
            _stored(record),
        )
        and db.rows(f"SELECT 1 FROM {jobs} WHERE {job} FOR UPDATE")
    )


def committed_output(db: Session, job_id: int) -> list[str | None]:
    """That of an atomic job, or nothing if it has not committed."""
    rows = db.rows(
        f"SELECT result, result_types FROM {db.tables.jobs} WHERE id = {job_id:d} AND has_committed"
    )
    return [pack(output, types) for output, types in rows]


def forget_outputs(db: Session, job_ids: Collection[int]) -> None:
    if job_ids:
        db.defer(f"UPDATE {by_ids(db.tables.jobs, job_ids)} SET result = NULL, result_types = NULL")


def values(db: Session, job_id: int, name: str | None = None) -> dict[str, Value]:
    """All of a job's, or just one."""
    rows = db.rows(
        f"SELECT name, value, value_types, connection_id, position FROM {db.tables.checkpoints}"
        + f" WHERE job_id = {job_id:d}"
        + ("" if name is None else f" AND name = {binary(name)}")
    )
    return {bytes(found).decode(): Value(pack(text, types), *rest) for found, text, types, *rest in rows}


def read(db: Session, job_ids: Collection[int]) -> dict[int, dict[str, str]]:
    """The finished steps, packed with their types, by job and name."""
    found: dict[int, dict[str, str]] = defaultdict(dict)
    if job_ids:
        rows = db.rows(
            f"SELECT job_id, name, value, value_types FROM {by_ids(db.tables.checkpoints, job_ids, 'job_id')}"
        )
        for job_id, name, value, types in rows:
            if value != BEGUN:
                found[job_id][name.decode()] = pack(value, types)
    return found


def finished(db: Session, job_id: int) -> list[tuple[str, datetime | None, str | None]]:
    """Each step done once: its name, when it was saved, and the name of the job that would undo it."""
    rows = db.rows(
        f"SELECT name, saved_at, JSON_UNQUOTE(JSON_EXTRACT(undo_job, '$.handler'))"
        f" FROM {db.tables.checkpoints} WHERE job_id = {job_id:d} AND name <> '' AND value <> '{BEGUN}'"
    )
    return [(name.decode(), in_utc(saved_at), undo) for name, saved_at, undo in rows]


def with_undos(db: Session, job_ids: Collection[int]) -> set[tuple[int, bytes]]:
    """The job and name of each step that has one."""
    steps = by_ids(db.tables.checkpoints, job_ids, "job_id")
    return set(db.rows(f"SELECT job_id, name FROM {steps} WHERE undo_job IS NOT NULL"))


def take_undos(db: Session, job_ids: Collection[int]) -> dict[int, list[tuple[str, NewJob]]]:
    """Remove the steps that have an undo. Returns each job's, as `in_order_of_undoing` does."""
    rows = job_ids and db.rows(
        f"SELECT job_id, name, position, undo_job FROM {by_ids(db.tables.checkpoints, job_ids, 'job_id')}"
        " WHERE undo_job IS NOT NULL FOR UPDATE SKIP LOCKED"
    )
    records: dict[int, dict[str, Record]] = defaultdict(dict)
    for job_id, name, position, undo in rows or ():
        records[job_id][name.decode()] = Record("", position, undo)
    found = {job_id: in_order_of_undoing(own) for job_id, own in records.items()}
    _remove(db, [row[:2] for row in rows or ()])
    return found


def remove(db: Session, job_ids: Collection[int]) -> int:
    """It passes over rows that an open transaction holds. `of_ended_jobs` finds those later."""
    if not job_ids:
        return 0
    rows = db.rows(
        f"SELECT job_id, name FROM {by_ids(db.tables.checkpoints, job_ids, 'job_id')} FOR UPDATE SKIP LOCKED"
    )
    _remove(db, rows)
    return len(rows)


def _remove(db: Session, rows: Sequence[Row]) -> None:
    for start in range(0, len(rows), _PAGE):
        keys = ",".join(f'[{job_id:d},"{name.hex()}"]' for job_id, name in rows[start : start + _PAGE])
        columns = "job BIGINT UNSIGNED PATH '$[0]', step VARCHAR(1528) CHARACTER SET ascii PATH '$[1]'"
        db.defer(
            f"DELETE c FROM JSON_TABLE('[{keys}]', '$[*]' COLUMNS ({columns})) listed"
            f" STRAIGHT_JOIN {db.tables.checkpoints} c FORCE INDEX (PRIMARY)"
            " ON c.job_id = job AND c.name = UNHEX(step)"
        )


def forget(db: Session, job_id: int, name: str) -> None:
    db.execute(f"{delete_by_key(db.tables.checkpoints)} WHERE job_id = {job_id:d} AND name = {binary(name)}")


def of_ended_jobs(db: Session, start: Row | None) -> Page:
    """Rows that were committed after their job had completed or been deleted."""
    rows = db.rows(
        f"SELECT c.job_id, COALESCE(j.status = {COMPLETED}, 1) FROM {db.tables.checkpoints} c"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = c.job_id"
        f" WHERE c.job_id > %s ORDER BY c.job_id LIMIT {_PAGE}",
        start or (0,),
    )
    ended = {job_id for job_id, is_over in rows if is_over}
    return Page(remove(db, ended), rows[-1][:1] if len(rows) == _PAGE else None)


def has_any(db: Session, ids: Collection[int]) -> str:
    """SQL for a job that has saved something."""
    return "has_checkpoints OR has_committed"


def connection_id(db: Session) -> int:
    return int(db.rows("SELECT CONNECTION_ID()")[0][0])


def note_wait(db: Session, job_id: int, writer: int) -> None:
    """The job still waits for the transaction of that connection."""
    db.execute(
        f"INSERT INTO {db.tables.transaction_waits} (job_id, connection_id, since, seen_at)"
        f" VALUES ({job_id:d}, {writer:d}, {NOW}, {NOW}) ON DUPLICATE KEY UPDATE"
        f" since = IF(connection_id = {writer:d}, since, {NOW}), connection_id = {writer:d}, seen_at = {NOW}"
    )


def long_waits(db: Session, seconds: float) -> list[int]:
    """Some of the jobs that have waited for so long."""
    rows = db.rows(
        f"SELECT job_id FROM {db.tables.transaction_waits} WHERE seen_at > {later(-_WAIT_LAPSES_SECONDS)}"
        f" AND since < {later(-seconds)} ORDER BY job_id LIMIT {_PAGE}"
    )
    return [job_id for (job_id,) in rows]


def forget_lapsed_waits(db: Session) -> None:
    db.execute(
        f"DELETE FROM {db.tables.transaction_waits} WHERE seen_at < {later(-10 * _WAIT_LAPSES_SECONDS)}"
    )
