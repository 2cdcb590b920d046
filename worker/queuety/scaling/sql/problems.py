"""The errors that need a person: those that pools publish in their rows, and those that keep them from it."""

import secrets
import time
from collections.abc import Sequence

from queuety.db.server_errors import Denied
from queuety.db.session import NOW, PRECISELY_NOW, Session
from queuety.errors import DatabaseError

# Transactions take InnoDB's rollback segments in turn, and in a full tablespace some of them still have room.
_ROLLBACK_SEGMENTS = 128
_MOST_PROBE_SECONDS = 0.5


def publish(db: Session, worker: str, problems: Sequence[str]) -> None:
    db.execute(
        f"UPDATE {db.tables.workers} SET problems = %s WHERE name = %s", ("\n".join(problems) or None, worker)
    )


def published(db: Session) -> dict[str, list[str]]:
    """Each with the living workers that have it."""
    rows = db.rows(
        f"SELECT name, problems FROM {db.tables.workers}"
        f" WHERE problems IS NOT NULL AND lease_until > {PRECISELY_NOW} ORDER BY name"
    )
    found: dict[str, list[str]] = {}
    for worker, problems in rows:
        for problem in problems.split("\n"):
            found.setdefault(problem, []).append(worker)
    return found


def write_refusal(db: Session) -> str | None:
    """Why the server would refuse a worker's row. It is tried and rolled back, if this login may write."""
    lapsed = db.rows(f"SELECT 1 FROM {db.tables.workers} WHERE lease_until < {PRECISELY_NOW} LIMIT 1")
    until = time.monotonic() + _MOST_PROBE_SECONDS
    for _ in range(_ROLLBACK_SEGMENTS if lapsed else 1):
        try:
            _try_a_row(db)
        except Denied:
            break
        except DatabaseError as error:
            db.rows("SELECT 1")  # a lost connection is the caller's to replace
            return str(error)
        if time.monotonic() > until:
            break
    return None


def _try_a_row(db: Session) -> None:
    """It must stay small: a large value that meets a full tablespace can crash the server."""
    db.execute("START TRANSACTION")
    try:
        db.execute(
            f"INSERT INTO {db.tables.workers} (name, queues, lease_seconds, lease_until, started_at,"
            f" children, busy, short_of_memory, draining) VALUES (%s, '', 0, {NOW}, {NOW}, 0, 0, 0, 0)",
            (f"probe:{secrets.token_hex(8)}",),
        )
    finally:
        db.execute("ROLLBACK")
