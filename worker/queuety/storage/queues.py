"""Queues as a whole: which there are, and which of them, or of their handlers, are paused."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from queuety import checks
from queuety.db.session import NOW, Session, unpack
from queuety.jobs.sql.conditions import PENDING
from queuety.models import Reason, fold
from queuety.storage import gates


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


@dataclass(frozen=True, slots=True)
class Readiness:
    ready: list[bool]  # for each queue, whether it has a row that is due
    last_id: int  # of all jobs: it rises with a dispatch
    has_marked_waiters: bool  # some job with an order key may be due for its turn


def collation(db: Session) -> str:
    """That of the queue names, as a column declares it. PHP may have made the table in any."""
    row = db.rows(f"SELECT CHARSET(MAX(queue)), COLLATION(MAX(queue)) FROM {db.tables.jobs} WHERE FALSE")[0]
    return "CHARACTER SET {} COLLATE {}".format(*row)


def readiness(db: Session, served: Sequence[str], collated: str) -> Readiness:
    """One statement, with one index seek for each queue that has no pending row."""
    pending = f"FROM {db.tables.jobs} FORCE INDEX (idx_order) WHERE queue = q.name AND status = {PENDING}"
    due = " OR ".join(
        f"(SELECT available_at {pending} AND priority = {priority} ORDER BY available_at LIMIT 1) <= {NOW}"
        for priority in range(4)
    )
    numbers, last_id, marked = db.rows(
        f"SELECT JSON_ARRAYAGG(q.n), (SELECT MAX(id) FROM {db.tables.jobs}),"
        f" (SELECT 1 FROM {db.tables.order_waiters} FORCE INDEX (idx_marked) WHERE marked = 1 LIMIT 1)"
        f" FROM JSON_TABLE(%s, '$[*]' COLUMNS (n FOR ORDINALITY, name VARCHAR(64) {collated} PATH '$')) q"
        f" WHERE IF((SELECT 1 {pending} LIMIT 1), {due}, FALSE)",
        (json.dumps(served),),
    )[0]
    ready = set(unpack(numbers or "[]"))
    return Readiness([n in ready for n in range(1, len(served) + 1)], last_id or 0, bool(marked))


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
