"""Unlocked counts of the ready rows, by lane, each of bounded cost.

While an old transaction is open, the server keeps the index entries of jobs that have run. Passing over
such a dead entry can cost a lookup of its row. So `front` alone passes over those at the start of a queue,
and the other queries start from the place that it found.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from queuety.db.session import NOW, PRECISELY_NOW, Args, Row, Session, by_ids, later, seconds_between
from queuety.features.ordering import sql as order_keys
from queuety.jobs.sql import lanes
from queuety.jobs.sql.conditions import PENDING, has_expired
from queuety.jobs.sql.lanes import Cursor, Position, at_or_after
from queuety.models import Limits
from queuety.php import sql as php_sql
from queuety.scaling.rule import Lane

EXPIRED_HOLDER = f"holder.status = {PENDING} AND {has_expired('holder')}"

_COLUMNS = (
    "id, priority, handler, concurrency_group, concurrency_limit, cost_units, checked, available_at,"
    f" {has_expired()} AS expired"
)
_OF_LANE = "handler, concurrency_group, MAX(concurrency_limit), MAX(cost_units), MIN(checked)"
# An expired row is read and not counted, so that a million of them cost no more than other rows.
_LANE = (
    f"{_OF_LANE}, SUM(available_at <= {NOW} AND NOT expired),"
    f" {seconds_between('MIN(IF(expired, NULL, available_at))', PRECISELY_NOW)}"
)
_POSITION = "CONCAT(available_at + 0, LPAD(id, 20, '0'))"


@dataclass(frozen=True, slots=True)
class Front:
    """The first ready rows of a queue."""

    lanes: list[tuple[int, Lane]]  # each with its priority, the highest first
    starts: dict[int, Position]  # the first row of each priority among them
    rows: int  # with those that have expired


@dataclass(frozen=True, slots=True)
class Stretch:
    """The part of one lane that a page covers."""

    lane: Lane
    rows: int  # with those that are not yet due
    due: int  # with those that have expired


class LaneCounter:
    def __init__(self, db: Session) -> None:
        self.db = db

    def front(self, queue: str, count: int, *, php_workers: bool) -> Front:
        db = self.db
        counted = f"({lanes.startable(db)})"
        if php_workers:
            counted += f" OR {php_sql.claimable_step(db)}"
        rows = db.rows(
            f"SELECT priority, MIN({_POSITION}), COUNT(*), {_LANE} FROM ("
            f" SELECT {_COLUMNS} FROM {db.tables.jobs} j FORCE INDEX (idx_order)"
            f" WHERE queue = %s AND {lanes.READY} AND ({counted}) ORDER BY {lanes.IN_ORDER} LIMIT {count:d}"
            ") front GROUP BY priority, handler, concurrency_group ORDER BY priority DESC, MIN(available_at)",
            (queue,),
        )
        starts: dict[int, Position] = {}
        for priority, first, *_ in rows:
            starts[priority] = min(place := _position(first), starts.get(priority, place))
        return Front([(row[0], _lane(queue, row[3:])) for row in rows], starts, sum(row[2] for row in rows))

    def page(
        self, queue: str, priority: int, *, start: Position | None, after: Lane | None, count: int
    ) -> list[Stretch]:
        """The next `count` pending rows of the lane index, summed by lane. Fewer rows mean its end.

        It reads columns that the index lacks. Only then does the server test `start` and the end of the
        range in the index, before it looks up the row of a dead entry.
        """
        past, args = lanes.past_lane(Cursor(after.handler, after.limits.group) if after else None)
        rows = self.db.rows(
            f"SELECT COUNT(*), SUM(available_at <= {NOW}), {_LANE} FROM ("
            f" SELECT {_COLUMNS} FROM {self.db.tables.jobs} j FORCE INDEX (idx_lane)"
            f" WHERE queue = %s AND status = {PENDING} AND priority = {priority:d} {past}{at_or_after(start)}"
            f" ORDER BY handler, concurrency_group, available_at, id LIMIT {count:d}"
            ") pending GROUP BY handler, concurrency_group ORDER BY handler, concurrency_group",
            (queue, *args),
        )
        return [Stretch(_lane(queue, row[2:]), row[0], int(row[1])) for row in rows]

    def newest(self, queue: str, priority: int, count: int) -> list[Lane]:
        """The lanes of the rows that became ready last."""
        rows = self.db.rows(
            f"SELECT {_LANE} FROM ("
            f" SELECT {_COLUMNS} FROM {self.db.tables.jobs} j FORCE INDEX (idx_order)"
            f" WHERE queue = %s AND status = {PENDING} AND priority = {priority:d} AND available_at <= {NOW}"
            f" ORDER BY available_at DESC, id DESC LIMIT {count:d}"
            ") newest GROUP BY handler, concurrency_group",
            (queue,),
        )
        return [replace(_lane(queue, row), capped=True) for row in rows]

    def upcoming(self, queue: str, lead: float, count: int) -> list[tuple[Lane, float]]:
        """The rows that fall due within `lead` seconds, each lane with the time that they span."""
        rows = self.db.rows(
            f"SELECT {seconds_between('MIN(available_at)', 'MAX(available_at)')}, {_OF_LANE},"
            f" SUM(NOT expired), 0 FROM ("
            f" SELECT {_COLUMNS} FROM {self.db.tables.jobs} j FORCE INDEX (idx_order)"
            f" WHERE queue = %s AND {is_upcoming(lead)} AND workflow_id IS NULL LIMIT {count:d}"
            ") upcoming GROUP BY handler, concurrency_group",
            (queue,),
        )
        return [(_lane(queue, row[1:]), float(row[0])) for row in rows]

    def recounted(self, lane: Lane, priority: int, *, start: Position | None, cap: int) -> Lane:
        """The lane with all its ready rows, counted no further than `cap`, from the index alone."""
        rows, args = self._of_lane(lane, priority, start, cap)
        ((ready,),) = self.db.rows(f"SELECT COUNT(*) FROM (SELECT 1 {rows}) ready", args)
        return replace(lane, ready=ready, capped=ready >= cap)

    def sifted(
        self, lane: Lane, priority: int, *, start: Position | None, cap: int
    ) -> tuple[Lane, Position | None]:
        """As `recounted`, for a lane with expired rows. Also returns the last row read, if there are more."""
        rows, args = self._of_lane(lane, priority, start, cap)
        ((read, last, ready, age),) = self.db.rows(
            f"SELECT COUNT(*), MAX({_POSITION}), SUM(NOT expired),"
            f" {seconds_between('MIN(IF(expired, NULL, available_at))', PRECISELY_NOW)}"
            f" FROM (SELECT {_COLUMNS} {rows}) ready",
            args,
        )
        found = replace(lane, ready=int(ready or 0), oldest_seconds=float(age or 0), capped=read >= cap)
        return found, _position(last) if found.capped else None

    def _of_lane(self, lane: Lane, priority: int, start: Position | None, cap: int) -> tuple[str, Args]:
        return (
            f"FROM {self.db.tables.jobs} j FORCE INDEX (idx_lane)"
            f" WHERE queue = %s AND status = {PENDING} AND priority = {priority:d} AND handler = %s"
            f" AND concurrency_group <=> %s AND available_at <= {NOW}{at_or_after(start)} LIMIT {cap:d}",
            (lane.queue, lane.handler, lane.limits.group),
        )


def is_upcoming(lead: float) -> str:
    soon = f"available_at > {NOW} AND available_at <= {later(lead)}"
    return f"status = {PENDING} AND priority IN (3, 2, 1, 0) AND {soon}"


def next_in_order(db: Session, keys: Collection[int]) -> list[Lane] | None:
    """The jobs that would be ready if a worker passed these order keys on. None if only that would tell."""
    rows = db.rows(
        f"SELECT queue, MAX(lost), {_LANE} FROM ("
        " SELECT n.queue, n.handler, n.concurrency_group, n.concurrency_limit, n.cost_units, n.checked,"
        f"  GREATEST(n.created_at, COALESCE(n.not_before, n.created_at)) AS available_at, FALSE AS expired,"
        f"  n.id IS NULL OR n.status <> {PENDING} AS lost FROM ("
        f"  SELECT {order_keys.first_waiter(db, 'wanted')} AS id"
        f"  FROM {by_ids(db.tables.order_keys, keys, 'hash', optional=True)}"
        f"  LEFT JOIN {db.tables.jobs} holder ON holder.id = j.job_id"
        f"  WHERE {order_keys.is_free()} OR {EXPIRED_HOLDER} LIMIT {len(keys):d}"
        f" ) waiter LEFT JOIN {db.tables.jobs} n ON n.id = waiter.id WHERE waiter.id IS NOT NULL"
        ") next_up GROUP BY queue, handler, concurrency_group"
    )
    return None if any(row[1] for row in rows) else [_lane(row[0], row[2:]) for row in rows]


def _position(text: str) -> Position:
    return int(text[:-20]), int(text[-20:])


def _lane(queue: str, row: Row) -> Lane:
    handler, group, limit, cost, checked, ready, age = row
    return Lane(queue, handler, int(ready), float(age or 0), False, Limits(group, limit, cost), bool(checked))
