"""Counts for each queue as a whole, for `status` and for metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

from queuety.db.session import NOW, Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.conditions import BURIED, PENDING
from queuety.limits.sql import pauses
from queuety.models import fold
from queuety.storage.backlog import CAP

_MOST_QUEUES = 1000
_MOST_READY_ELSEWHERE = 200
_BURIED = f"status = {BURIED}"


@dataclass(frozen=True, slots=True)
class AtRest:
    """The jobs of a queue that are neither ready nor running. Each count stops at CAP."""

    delayed: int  # also those that wait for another job
    buried: int
    bad_priority: int  # written by another program, and outside what any worker claims


def names(db: Session, most: int = _MOST_QUEUES) -> list[str]:
    """Every queue that has a row, by one index seek each.

    From the end, since a queue's part of the index starts with the dead entries of jobs that have run.
    """
    found: list[str] = []
    while len(found) < most:
        rows = db.rows(
            f"SELECT queue FROM {db.tables.jobs} FORCE INDEX (idx_order)"
            f" {'WHERE queue < %s' if found else ''} ORDER BY queue DESC LIMIT 1",
            found[-1:],
        )
        if not rows:
            break
        found.append(rows[0][0])
    return found[::-1]


def at_rest(db: Session, queue: str) -> AtRest:
    # Where the index has all the columns that it needs, MariaDB runs on past the end of a range until it
    # meets a live entry. So the ranges count a column from outside the index.
    counts = (
        _count(db, f"status = {PENDING} AND priority IN (3, 2, 1, 0) AND available_at > {NOW}", "attempts"),
        _count(db, _BURIED),
        _count(db, f"status = {PENDING} AND (priority < 0 OR priority > 3)", "attempts"),
    )
    return AtRest(*db.rows(f"SELECT {', '.join(counts)}", (queue,) * len(counts))[0])


def buried(db: Session, queue: str) -> int:
    return int(db.rows(f"SELECT {_count(db, _BURIED)}", (queue,))[0][0])


def ready_elsewhere(db: Session, served: Iterable[str]) -> dict[str, int]:
    """The ready jobs of each queue that is neither among these nor paused, counted up to a page."""
    passed_over = {*map(fold, served), *pauses.paused(db)}
    ready = f"SELECT {_count(db, lanes.READY, cap=_MOST_READY_ELSEWHERE)}"
    counts = {queue: db.rows(ready, (queue,))[0][0] for queue in names(db) if fold(queue) not in passed_over}
    return {queue: count for queue, count in counts.items() if count}


def _count(db: Session, condition: str, column: str = "id", cap: int = CAP) -> str:
    """SQL that takes the queue as its argument."""
    return (
        f"(SELECT COUNT({column}) FROM (SELECT {column} FROM {db.tables.jobs} FORCE INDEX (idx_order)"
        f" WHERE queue = %s AND {condition} LIMIT {cap:d}) capped)"
    )
