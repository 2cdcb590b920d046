"""Pausing queues and handlers."""

from queuety import checks
from queuety.db.callers_connection import CallerSession, existing, with_uncommitted
from queuety.db.session import NOW, Session, delete_by_key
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
    row = f"{db.tables.queue_states} WHERE queue = %s AND paused"
    is_there = existing(db, lambda session: session.rows(f"SELECT 1 FROM {row}", (queue,)))
    return bool(is_there and db.execute(f"DELETE FROM {row}", (queue,)))


def paused(db: Session) -> frozenset[str]:
    """Folded names."""
    return frozenset(
        fold(row[0]) for row in db.rows(f"SELECT queue FROM {db.tables.queue_states} WHERE paused")
    )


def pause_handler(db: Session, handler: str, queue: str | None) -> None:
    gate = gates.for_key(Reason.PAUSED, fold(f"{handler}\n{queue or ''}"))
    gates.hold(db, gate)
    gates.close(db, gate, handler, checks.MAX_SECONDS, queue=queue)


def resume_handler(db: Session, handler: str, queue: str | None) -> tuple[bool, bool]:
    """In one queue, or wherever it is paused. Returns whether it was, and whether it still is in all."""

    def pauses(session: Session) -> list[tuple[str, bool, bool]]:
        return list(
            session.rows(
                f"SELECT name, %s IS NULL OR closed_queue <=> %s, closed_queue IS NULL FROM {db.tables.gates}"
                f" WHERE handler = %s AND name LIKE %s",
                (queue, queue, handler, f"{Reason.PAUSED}:%"),
            )
        )

    found = existing(db, pauses)
    # By key: a caller's transaction would also lock the gate that follows a range.
    one = f"{delete_by_key(db.tables.gates)} WHERE name = %s"
    resumed = [db.execute(one, (gate,)) for gate, is_meant, _ in sorted(found) if is_meant]
    left = with_uncommitted(db, pauses) if isinstance(db, CallerSession) else pauses(db)
    return any(resumed), any(everywhere for *_, everywhere in found.intersection(left))
