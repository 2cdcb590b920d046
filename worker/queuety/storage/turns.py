"""Whose turn it is among the groups of a `fair` job: for each handler, the group that went last."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from queuety.db.session import NOW, PRECISELY_NOW, Session, marks
from queuety.models import fold


@dataclass(frozen=True, slots=True)
class Turn:
    group: str | None


def latest(db: Session, queue: str, priority: int) -> dict[str, Turn]:
    """By folded handler, and the handler that has waited longest first."""
    rows = db.rows(
        f"SELECT handler, concurrency_group FROM {db.tables.turns} WHERE queue = %s AND priority = %s"
        " ORDER BY taken_at",
        (queue, priority),
    )
    return {fold(handler): Turn(group) for handler, group in rows}


def record(
    db: Session, queue: str, priority: int, turns: Mapping[str, Turn | None], known: Container[str]
) -> None:
    """These handlers have had a turn, in this order. None leaves the turn among its groups as it is.

    A row that another worker is moving on just now is left to that one, so that no claim waits for another.
    """
    free = {handler for handler in turns if handler not in known}
    if there := [handler for handler in turns if handler in known]:
        rows = db.rows(
            f"SELECT handler FROM {db.tables.turns} FORCE INDEX (PRIMARY) WHERE queue = %s AND priority = %s"
            f" AND handler IN ({marks(there)}) FOR UPDATE SKIP LOCKED",
            (queue, priority, *there),
        )
        free.update(fold(handler) for (handler,) in rows)
    for handler, turn in turns.items():
        if handler in free:
            db.defer(
                f"INSERT INTO {db.tables.turns} (queue, priority, handler, concurrency_group, taken_at)"
                f" VALUES (%s, %s, %s, %s, {PRECISELY_NOW})"
                f" ON DUPLICATE KEY UPDATE taken_at = {PRECISELY_NOW}"
                f"{', concurrency_group = VALUES(concurrency_group)' if turn else ''}",
                (queue, priority, handler, turn and turn.group),
            )


def forget_old(db: Session) -> None:
    db.execute(f"DELETE FROM {db.tables.turns} WHERE taken_at < {NOW} - INTERVAL 40 DAY LIMIT 500")
