"""What a job has saved for its later attempts: its checkpoint, and the value of each step done once."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from queuety.db.session import Session, binary, by_ids
from queuety.jobs.sql.conditions import IS_CANCELLED, OURS

_BYTES_PER_INSERT = 256 * 1024


class Key(NamedTuple):
    job_id: int
    token: int  # of the claim that writes it
    name: str


def save(db: Session, values: Mapping[Key, str]) -> tuple[set[Key], set[int]]:
    """Those whose claims still hold. Returns them, and the jobs that have been cancelled."""
    rows = db.rows(
        f"SELECT id, IF({OURS}, claim_token, NULL), has_checkpoints, {IS_CANCELLED}"
        f" FROM {by_ids(db.tables.jobs, sorted({key.job_id for key in values}))} FOR UPDATE"
    )
    claims = {(job_id, token): has_some for job_id, token, has_some, _ in rows}
    held = [key for key in values if key[:2] in claims]
    start = size = 0
    for end, key in enumerate(held, 1):
        size += len(values[key])
        if size > _BYTES_PER_INSERT or end == len(held):
            _write(db, {each: values[each] for each in held[start:end]})
            start, size = end, 0
    if first := {key.job_id for key in held if not claims[key[:2]]}:
        # It is under way for good, and what it has saved is read with its claim.
        db.defer(
            f"UPDATE {by_ids(db.tables.jobs, first)}"
            " SET has_checkpoints = 1, run_alone = 1, expires_at = NULL"
        )
    return set(held), {job_id for job_id, *_, cancelled in rows if cancelled}


def _write(db: Session, values: Mapping[Key, str]) -> None:
    rows = ",".join(f"({key.job_id:d},{binary(key.name)},%s)" for key in values)
    db.defer(
        f"INSERT INTO {db.tables.checkpoints} (job_id, name, value) VALUES {rows}"
        " ON DUPLICATE KEY UPDATE value = VALUES(value)",
        list(values.values()),
    )


def read(db: Session, job_ids: Collection[int]) -> dict[int, dict[str, str]]:
    """As JSON, by job and name."""
    found: dict[int, dict[str, str]] = defaultdict(dict)
    if job_ids:
        rows = db.rows(f"SELECT job_id, name, value FROM {by_ids(db.tables.checkpoints, job_ids, 'job_id')}")
        for job_id, name, value in rows:
            found[job_id][name.decode()] = value
    return found


def remove(db: Session, job_ids: Collection[int]) -> None:
    if job_ids:
        db.defer(f"DELETE j FROM {by_ids(db.tables.checkpoints, job_ids, 'job_id')}")


def has_any(db: Session, ids: Collection[int]) -> str:
    """SQL for a job that has saved something."""
    return "has_checkpoints"
