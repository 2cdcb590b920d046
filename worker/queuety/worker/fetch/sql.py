"""What only fetching reads: which queues have a ready row, and whose turn it is among `fair` groups."""

import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

from queuety.db import primary
from queuety.db.session import NOW, PRECISELY_NOW, Session, marks, unpack
from queuety.features.ordering import sql as order_keys
from queuety.jobs.sql.conditions import PENDING
from queuety.models import Priority, fold


@dataclass(frozen=True, slots=True)
class Turn:
    group: str | None


def latest_turns(db: Session, queue: str, priority: int) -> dict[str, Turn]:
    """By folded handler, and the handler that has waited longest first."""
    rows = db.rows(
        f"SELECT handler, concurrency_group FROM {db.tables.turns} WHERE queue = %s AND priority = %s"
        " ORDER BY taken_at",
        (queue, priority),
    )
    return {fold(handler): Turn(group) for handler, group in rows}


def record_turns(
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


def forget_old_turns(db: Session) -> None:
    db.execute(f"DELETE FROM {db.tables.turns} WHERE taken_at < {NOW} - INTERVAL 40 DAY LIMIT 500")


@dataclass(frozen=True, slots=True)
class Readiness:
    ready: list[bool]  # for each queue, whether it has a row that is due
    last_id: int  # of all jobs: it rises with a dispatch
    has_marked_waiters: bool  # some job with an order key may be due for its turn
    limits_set_at: object  # when an override was last set or cleared
    seconds: float = field(compare=False)  # that the read took


def readiness(db: Session, served: Sequence[str], collated: str) -> Callable[[], Readiness]:
    """One deferred statement, with one seek for each queue that has no pending row. It checks the primary."""
    pending = f"FROM {db.tables.jobs} FORCE INDEX (idx_order) WHERE queue = q.name AND status = {PENDING}"
    due = " OR ".join(
        f"(SELECT available_at {pending} AND priority = {priority:d} ORDER BY available_at LIMIT 1) <= {NOW}"
        for priority in Priority
    )
    read = db.defer_rows(
        f"SELECT JSON_ARRAYAGG(q.n), (SELECT MAX(id) FROM {db.tables.jobs}),"
        f" (SELECT 1 FROM {order_keys.any_marked(db)} LIMIT 1),"
        f" (SELECT MAX(set_at) FROM {db.tables.limit_overrides}), {primary.CHECK}"
        f" FROM JSON_TABLE(%s, '$[*]' COLUMNS (n FOR ORDINALITY, name VARCHAR(64) {collated} PATH '$')) q"
        f" WHERE IF((SELECT 1 {pending} LIMIT 1), {due}, FALSE)",
        (json.dumps(served),),
    )

    def answer() -> Readiness:
        ((numbers, last_id, marked, set_at, _),) = read.get()
        ready = set(unpack(numbers or "[]"))
        return Readiness(
            [n in ready for n in range(1, len(served) + 1)], last_id or 0, bool(marked), set_at, read.seconds
        )

    return answer
