"""Pausing queues and handlers."""

from queuety import checks
from queuety.db.session import NOW, Session
from queuety.limits.sql import gates
from queuety.models import Reason, fold


def pause(db: Session, queue: str) -> None:
    db.execute(
        f"INSERT INTO {db.tables.queue_states} (queue, paused, paused_at) VALUES (%s, 1, {NOW})"
        f" ON DUPLICATE KEY UPDATE paused_at = IF(paused, paused_at, {NOW}), paused = 1",
        (queue,),
    )


def resume(db: Session, queue: str) -> bool:
    """Returns whether the queue was paused."""
    return bool(db.execute(f"DELETE FROM {db.tables.queue_states} WHERE queue = %s AND paused", (queue,)))


def paused(db: Session) -> frozenset[str]:
    """Folded names."""
    return frozenset(
        fold(row[0]) for row in db.rows(f"SELECT queue FROM {db.tables.queue_states} WHERE paused")
    )


def pause_handler(db: Session, handler: str, queue: str | None) -> None:
    gate = gates.for_key(Reason.PAUSED, fold(f"{handler}\n{queue or ''}"))
    gates.hold(db, gate)
    gates.close(db, gate, handler, checks.MAX_SECONDS, queue=queue)


def resume_handler(db: Session, handler: str, queue: str | None) -> bool:
    """In one queue, or wherever it is paused. Returns whether it was."""
    return bool(
        db.execute(
            f"DELETE FROM {db.tables.gates} WHERE handler = %s AND name LIKE '{Reason.PAUSED}:%%'"
            " AND (%s IS NULL OR closed_queue = %s)",
            (handler, queue, queue),
        )
    )
