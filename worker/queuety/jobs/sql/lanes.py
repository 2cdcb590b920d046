"""The one reader of lanes: the four ways through the pending rows, each of bounded cost.

A lane is the rows of one queue, handler and group. Workers lock or list the rows of these ranges, and scaling
sums them. Every range forces its index: the optimizer's statistics are always stale on a queue.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from queuety.db.session import NOW, PRECISELY_NOW, Args, DeferredRows, Row, Session, marks, packed, unpack
from queuety.jobs.sql.conditions import COMPLETED, KNOWN_PRIORITY, PENDING, has_expired
from queuety.limits.group_state import PLAIN, GroupState
from queuety.limits.sql import group_states
from queuety.models import Limits, Priority

# Spelt out, this is four ranges that each end at now; left out, delayed rows would be scanned.
READY = f"status = {PENDING} AND {KNOWN_PRIORITY} AND available_at <= {NOW}"
_IN_ORDER = "priority DESC, available_at, id"
AT_FRONT = " AND (available_at > @queuety_ready_at OR available_at = @queuety_ready_at AND id >= @queuety_id)"

_HEAD = (
    "j.id, j.priority, j.handler, j.concurrency_group, j.concurrency_limit, j.cost_units, j.checked,"
    " j.run_alone OR j.run_id IS NOT NULL OR j.attempts + 1 >= j.max_attempts"
    " AND (j.max_attempts > 1 OR j.follow_up IS NULL), j.available_at + 0,"
    f" {has_expired()}, j.debounce_until <= {PRECISELY_NOW}"
)

_MOST_HANDLERS = 200
_MOST_PASSED = 2000

# A place in the order of one priority: `available_at` as the number YYYYMMDDhhmmss, and an id.
Position = tuple[int, int]


class Start(NamedTuple):
    """Where a read of a queue begins."""

    priority: int
    position: Position


def _ready_from(start: Start | None) -> str:
    if start is None:
        return READY
    # The higher priorities are left out: a range that is empty reads on to the next living entry.
    lower = "".join(f" OR priority = {n:d}" for n in Priority if n < start.priority)
    onwards = f"priority = {start.priority:d}{at_or_after(start.position)}{lower}"
    return f"status = {PENDING} AND ({onwards}) AND available_at <= {NOW}"


def at_or_after(position: Position | None) -> str:
    if position is None:
        return ""
    moment, job_id = position
    # As a number: MySQL refuses text for a zero date, which another program may have stored.
    return f" AND (available_at > {moment:d} OR available_at = {moment:d} AND id >= {job_id:d})"


def position_ago(db: Session, seconds: float) -> Position:
    return int(db.rows(f"SELECT ({NOW} - INTERVAL {math.ceil(seconds):d} SECOND) + 0")[0][0]), 0


def startable(db: Session) -> str:
    """SQL that is true of a ready row `j` unless it waits for another job or is PHP's workflow step."""
    return (
        f"j.workflow_id IS NULL AND (j.not_before IS NULL OR j.not_before <= {PRECISELY_NOW}"
        # Another program that makes the row ready early changes available_at alone.
        " OR j.not_before >= j.available_at + INTERVAL 1 SECOND)"
        f" AND (j.depends_on IS NULL OR (SELECT parent.status FROM {db.tables.jobs} parent"
        f" WHERE parent.id = j.depends_on) = {COMPLETED})"
    )


def head_columns(db: Session) -> str:
    """Those of a row `j` that make a `Head`."""
    return f"{_HEAD}, {group_states.column(db)}"


class Head(Struct, frozen=True):
    """A ready row at or near the front of its lane."""

    queue: str
    id: int
    priority: int
    handler: str
    limits: Limits
    checked: bool
    alone: bool  # not to be prefetched
    ready_at: int
    expired: bool = False  # it is never claimed, and maintenance is about to cancel it
    past_debounce_max: bool | None = None  # None for a job that is not debounced
    group_state: GroupState = PLAIN  # of the group that the row names

    @classmethod
    def of(cls, queue: str, row: Sequence[Any]) -> "Head":
        job_id, priority, handler, group, limit, cost, checked, alone, ready_at, expired, past = row[:11]
        limits, past = Limits(group, limit, cost), None if past is None else bool(past)
        return cls(
            queue,
            job_id,
            priority,
            handler,
            limits,
            bool(checked),
            bool(alone),
            int(ready_at),
            bool(expired),
            past,
            group_states.decode(row[11]) if row[11] else PLAIN,
        )

    @property
    def position(self) -> Position:
        return self.ready_at, self.id


class Cursor(Struct, frozen=True):
    """The place just past a lane, or past all the lanes of a handler. If `before`, the place before them."""

    handler: str
    group: str | None = None
    whole_handler: bool = False
    before: bool = False
    without: Sequence[str] = ()  # later groups of the handler. The server seeks past each, and reads none.


class LanePart(Struct, frozen=True):
    """The part of one lane that a page covers."""

    head: Head
    rows: int
    ready: int
    is_cut: bool = False  # the page ends with it, so the lane may have more


Range = tuple[str, Args]  # a FROM clause for rows `j`, with all that follows it


def in_order(db: Session, queue: str, count: int, start: Start | None, condition: str) -> Range:
    """The ready rows that are next in order."""
    return (
        f"FROM {db.tables.jobs} j FORCE INDEX (idx_order)"
        f" WHERE queue = %s AND {_ready_from(start)} AND ({condition}) ORDER BY {_IN_ORDER} LIMIT {count:d}",
        (queue,),
    )


def find_front(db: Session, rows: Range) -> DeferredRows:
    """Have the server keep where these rows begin, for `from_front` or AT_FRONT in the next statement.

    A locking read is twenty times slower than this one at passing the index entries of jobs that have run.
    """
    place = "priority, available_at + 0, id INTO @queuety_priority, @queuety_ready_at, @queuety_id"
    return db.defer_rows(f"SELECT {place} {rows[0]}", rows[1])


def from_front(db: Session, queue: str, count: int) -> Range:
    """As `in_order`, for the rows that may start."""
    onwards = f"priority = @queuety_priority{AT_FRONT} OR priority < @queuety_priority"
    return in_order(db, queue, count, None, f"({onwards}) AND {startable(db)}")


def newest_first(db: Session, queue: str, priority: int, count: int) -> Range:
    """The rows of one priority that became ready last."""
    return (
        f"FROM {db.tables.jobs} j FORCE INDEX (idx_order) WHERE {_pending(priority)}"
        f" AND available_at <= {NOW} ORDER BY available_at DESC, id DESC LIMIT {count:d}",
        (queue,),
    )


def by_lane(
    db: Session, queue: str, priority: int, after: Cursor | None, count: int, start: Position | None = None
) -> Range:
    """The next pending rows of one priority, lane after lane. Fewer than `count` mean the end."""
    past, args = _past_lane(after)
    return (
        f"FROM {db.tables.jobs} j FORCE INDEX (idx_lane) WHERE {_pending(priority)} {past}"
        f"{at_or_after(start)} ORDER BY handler, concurrency_group, available_at, id LIMIT {count:d}",
        (queue, *args),
    )


def of_lane(db: Session, queue: str, priority: int, handler: str, group: str | None, rest: str) -> Range:
    """The ready rows of one lane and priority. `rest` goes on from the condition."""
    return (
        f"FROM {db.tables.jobs} j FORCE INDEX (idx_lane) WHERE {_pending(priority)} AND handler = %s"
        f" AND concurrency_group <=> %s AND available_at <= {NOW}{rest}",
        (queue, handler, group),
    )


def _pending(priority: int) -> str:
    return f"queue = %s AND status = {PENDING} AND priority = {priority:d}"


def _past_lane(cursor: Cursor | None) -> tuple[str, tuple[str, ...]]:
    # Spelt with OR: the server scans for a row comparison.
    if cursor is None:
        return "", ()
    past = ">=" if cursor.before else ">"
    if cursor.whole_handler:
        return f"AND handler {past} %s", (cursor.handler,)
    if cursor.group is None:
        return "AND (handler > %s OR handler = %s AND concurrency_group IS NOT NULL)", (cursor.handler,) * 2
    without = f" AND concurrency_group NOT IN ({marks(cursor.without)})" if cursor.without else ""
    return (
        f"AND (handler > %s OR handler = %s AND concurrency_group {past} %s{without})",
        (cursor.handler, cursor.handler, cursor.group, *cursor.without),
    )


def first(db: Session, queue: str, count: int, start: Start | None = None) -> DeferredRows:
    """The ready rows that are next in order, for `heads`."""
    ready, args = in_order(db, queue, count, start, startable(db))
    return db.defer_rows(f"SELECT {packed(head_columns(db))} {ready}", args)


def heads(queue: str, rows: Sequence[Row]) -> list[Head]:
    return [Head.of(queue, unpack(row)) for (row,) in rows]


def front_of(db: Session, lane: Head, condition: str, count: int) -> Range:
    """The first rows of this row's lane and priority that may start.

    If this row has expired, so may a million behind it. The lane is then read from its end.
    """
    order = "available_at DESC, id DESC" if lane.expired else "available_at, id"
    rest = (
        f" AND {startable(db)}{condition}"
        # The index also takes "é" for "e".
        " AND LOWER(handler) = LOWER(%s) COLLATE utf8mb4_bin"
        # Naming the group here too would make the server sort.
        f" ORDER BY {order} LIMIT {count:d}"
    )
    clause, args = of_lane(db, lane.queue, lane.priority, lane.handler, lane.limits.group, rest)
    return clause, (*args, lane.handler)


def fronts(db: Session, counts: Mapping[Head, int], condition: str = "") -> list[Head]:
    """So many ready rows from the front of each of these lanes of one queue, in one statement."""
    if not counts:
        return []
    parts = [front_of(db, lane, condition, count) for lane, count in counts.items()]
    rows = db.rows(
        " UNION ALL ".join(f"(SELECT {packed(head_columns(db))} {clause})" for clause, _ in parts),
        [arg for _, args in parts for arg in args],
    )
    return heads(next(iter(counts)).queue, rows)


def newest(db: Session, queue: str, priority: int, count: int) -> list[Head]:
    """Oldest first."""
    ready, args = newest_first(db, queue, priority, count)
    return heads(queue, db.rows(f"SELECT {packed(head_columns(db))} {ready}", args))[::-1]


def page(db: Session, queue: str, priority: int, after: Cursor | None, count: int) -> list[LanePart]:
    """What `by_lane` has, summed by lane, from the index alone but for each lane's head."""
    pending, args = by_lane(db, queue, priority, after, count)
    rows = db.rows(
        f"SELECT {head_columns(db)}, lane.total, lane.ready FROM ("
        f" SELECT COALESCE(MIN(IF(available_at <= {NOW}, id, NULL)), MIN(id)) AS head, COUNT(*) AS total,"
        f"  SUM(available_at <= {NOW}) AS ready FROM ("
        f"  SELECT id, handler, concurrency_group, available_at {pending}"
        " ) pending GROUP BY handler, concurrency_group"
        f") lane STRAIGHT_JOIN {db.tables.jobs} j ON j.id = lane.head"
        " ORDER BY j.handler, j.concurrency_group",
        args,
    )
    full = sum(row[-2] for row in rows) == count
    return [LanePart(Head.of(queue, row), row[-2], int(row[-1]), full and row is rows[-1]) for row in rows]


def next_ready(db: Session, queue: str, priority: int, after: Cursor) -> Cursor | None:
    """Passes over many of a handler's lanes that have no ready row, in the index alone. None at its end."""
    ((ready, last, rows),) = db.rows(
        f"SELECT MIN(IF(available_at <= {NOW}, concurrency_group, NULL)), MAX(concurrency_group), COUNT(*)"
        f" FROM (SELECT concurrency_group, available_at FROM {db.tables.jobs} FORCE INDEX (idx_lane)"
        f" WHERE queue = %s AND status = {PENDING} AND priority = {priority:d} AND handler = %s"
        f" AND concurrency_group > %s LIMIT {_MOST_PASSED}) pending",
        (queue, after.handler, after.group or ""),
    )
    if ready is not None:
        return Cursor(after.handler, ready, before=True)
    return Cursor(after.handler, last) if rows == _MOST_PASSED else None


def handlers(db: Session, queue: str, priority: int) -> list[str]:
    """Those that have pending rows, by one index seek each.

    From the end, since a lane starts with the dead entries of jobs that have run.
    """
    found: list[str] = []
    while len(found) < _MOST_HANDLERS and (
        rows := db.rows(
            f"SELECT handler, attempts FROM {db.tables.jobs} FORCE INDEX (idx_lane) WHERE queue = %s"
            f" AND status = {PENDING} AND priority = {priority:d} {'AND handler < %s' if found else ''}"
            " ORDER BY handler DESC LIMIT 1",
            (queue, *found[-1:]),
        )
    ):
        found.append(rows[0][0])
    return found
