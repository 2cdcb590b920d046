"""Finding running jobs that nobody is running."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from queuety.db import primary
from queuety.db.session import PRECISELY_NOW, Session, id_list, later
from queuety.jobs.sql import claims, outbox
from queuety.jobs.sql.conditions import NOT_PHPS_OWN, OURS, PROCESSING
from queuety.models import Result
from queuety.scaling.sql import catalogs, workers

PAGE = 200

_LEASE = "INTERVAL w.lease_seconds * 1000000 MICROSECOND"


@dataclass(frozen=True, slots=True)
class Lapsed:
    id: int
    token: int
    worker: str
    prefetched: bool
    max_neighbours: int | None
    notes_its_start: bool


@dataclass(frozen=True, slots=True)
class Ownerless:
    id: int
    handler: str
    attempt: int
    max_attempts: int
    checked: bool


def lapsed(db: Session, *, by_uptime: bool) -> list[Lapsed]:
    """All claims of dead workers.

    A worker is dead once its lease has run out and the database has been up for a whole lease, by the
    witness or else by the server's own count.
    """
    if by_uptime:
        steady = f"w.lease_seconds <= {int(db.rows('SHOW GLOBAL STATUS LIKE %s', ('Uptime',))[0][1])}"
    else:
        steady = (
            f"EXISTS (SELECT 1 FROM {db.tables.witness}"
            f" WHERE stamped_at >= w.lease_until AND steady_since + {_LEASE} <= {PRECISELY_NOW})"
        )
    rows = db.rows(
        f"SELECT id, claim_token, claimed_by, claim_batched, max_neighbours,"
        f" max_attempts = 1 AND follow_up IS NOT NULL FROM {db.tables.jobs} j"
        f" FORCE INDEX (idx_status_completed) LEFT JOIN {db.tables.workers} w ON w.name = j.claimed_by"
        f" WHERE {OURS} AND (w.name IS NULL OR w.lease_until <= {PRECISELY_NOW} AND {steady})"
        f" AND {outbox.has_no_result(db)}"
    )
    return [Lapsed(*row) for row in rows]


def note_start(db: Session, worker: str, number: int, token: int | None, ended: Result | None) -> None:
    """It checks for the primary itself."""
    db.execute(
        f"INSERT INTO {db.tables.start_notes} (worker, number, started_token, ended)"
        f" VALUES (%s, {number:d} + {primary.CHECKED_ZERO}, %s, %s)"
        " ON DUPLICATE KEY UPDATE started_token = VALUES(started_token), ended = VALUES(ended)",
        (worker, token, ended and json.dumps(msgspec.to_builtins(ended))),
    )


def start_notes(db: Session, worker: str) -> tuple[set[int], dict[int, Result]]:
    """The tokens of the attempts that have started, and by token the results of those that have ended."""
    rows = db.rows(f"SELECT started_token, ended FROM {db.tables.start_notes} WHERE worker = %s", (worker,))
    results = (msgspec.json.decode(ended, type=Result) for _, ended in rows if ended)
    return {token for token, _ in rows}, {result.token: result for result in results}


def forget_start_notes(db: Session) -> None:
    """Those of pools that are gone, and hold no job."""
    rows = db.rows(
        f"SELECT worker FROM (SELECT DISTINCT worker FROM {db.tables.start_notes}) n"
        f" WHERE NOT EXISTS (SELECT 1 FROM {db.tables.workers} WHERE name = worker) LIMIT {PAGE}"
    )
    for (worker,) in rows:
        if not claims.of_worker(db, worker):
            db.execute(f"DELETE FROM {db.tables.start_notes} WHERE worker = %s", (worker,))


def lock_ownerless(db: Session, stale_timeout: float, handlers: Collection[str] | None) -> list[Ownerless]:
    """Rows that another program claimed, and has not touched for `stale_timeout`.

    With `handlers`, which are folded, only the rows of those and of other Python apps' jobs.
    """
    stale = (
        f"status = {PROCESSING} AND NOT claim_attempt <=> attempts AND {NOT_PHPS_OWN}"
        f" AND COALESCE(reserved_at < {later(-stale_timeout)}, 1)"
    )
    running = f"FROM {db.tables.jobs} FORCE INDEX (idx_status_completed) WHERE {stale}"
    seen = db.rows(f"SELECT id {running} LIMIT {PAGE}")
    if seen and handlers is not None:
        known = (*handlers, *catalogs.handlers(db))
        seen = db.rows(f"SELECT id {running} AND (checked OR handler IN %s) LIMIT {PAGE}", (known,))
    if not seen:
        return []
    rows = db.rows(
        f"SELECT id, handler, attempts, max_attempts, checked FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(job_id for (job_id,) in seen)}) AND {stale} FOR UPDATE SKIP LOCKED"
    )
    return [Ownerless(*row) for row in rows]


def limit_attempts(db: Session, job_id: int, most: int) -> None:
    db.execute(f"UPDATE {db.tables.jobs} SET max_attempts = %s WHERE id = %s", (most, job_id))


def forget_dead_workers(db: Session) -> None:
    """Drop the rows of workers that have been silent for long and hold no job."""
    rows = db.rows(
        f"SELECT name FROM {db.tables.workers} w WHERE lease_until < {later(-600)} AND NOT EXISTS ("
        f" SELECT 1 FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
        f" WHERE {OURS} AND claimed_by = w.name) LIMIT {PAGE}"
    )
    for (name,) in rows:
        workers.leave(db, name)
