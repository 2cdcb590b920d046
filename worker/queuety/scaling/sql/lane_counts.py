"""Sums over the ranges of jobs/sql/lanes.py, with no lock.

While an old transaction is open, the server keeps the index entries of jobs that have run. Passing over
such a dead entry can cost a lookup of its row. So `front` alone passes over those at the start of a queue,
and the other queries start from the place that it found.
"""

from dataclasses import dataclass, replace

from queuety.db.session import NOW, PRECISELY_NOW, Row, Session, later, seconds_between
from queuety.jobs.sql import lanes
from queuety.jobs.sql.conditions import KNOWN_PRIORITY, PENDING, has_expired
from queuety.jobs.sql.lanes import Cursor, Position, at_or_after
from queuety.models import Limits
from queuety.php import sql as php_sql
from queuety.scaling.rule import Lane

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
class FirstLanes:
    """The first ready rows of a queue."""

    lanes: list[tuple[int, Lane]]  # each with its priority, the highest first
    starts: dict[int, Position]  # the first row of each priority among them
    rows: int  # with those that have expired


@dataclass(frozen=True, slots=True)
class LaneCount:
    """The part of one lane that a page covers."""

    lane: Lane
    rows: int  # with those that are not yet due
    due: int  # with those that have expired


class LaneCounter:
    def __init__(self, db: Session) -> None:
        self.db = db

    def front(self, queue: str, count: int, *, php_workers: bool) -> FirstLanes:
        db = self.db
        counted = f"({lanes.startable(db)})"
        if php_workers:
            counted += f" OR {php_sql.claimable_step(db)}"
        ready, args = lanes.in_order(db, queue, count, None, counted)
        rows = db.rows(
            f"SELECT priority, MIN({_POSITION}), COUNT(*), {_LANE} FROM (SELECT {_COLUMNS} {ready}) front"
            " GROUP BY priority, handler, concurrency_group ORDER BY priority DESC, MIN(available_at)",
            args,
        )
        starts: dict[int, Position] = {}
        for priority, first, *_ in rows:
            starts[priority] = min(place := _position(first), starts.get(priority, place))
        return FirstLanes(
            [(row[0], _lane(queue, row[3:])) for row in rows], starts, sum(row[2] for row in rows)
        )

    def page(
        self, queue: str, priority: int, *, start: Position | None, after: Lane | None, count: int
    ) -> list[LaneCount]:
        """What `lanes.by_lane` has, summed by lane.

        It reads columns that the index lacks. Only then does the server test `start` and the end of the
        range in the index, before it looks up the row of a dead entry.
        """
        cursor = Cursor(after.handler, after.limits.group) if after else None
        pending, args = lanes.by_lane(self.db, queue, priority, cursor, count, start)
        rows = self.db.rows(
            f"SELECT COUNT(*), SUM(available_at <= {NOW}), {_LANE} FROM (SELECT {_COLUMNS} {pending}) pending"
            " GROUP BY handler, concurrency_group ORDER BY handler, concurrency_group",
            args,
        )
        return [LaneCount(_lane(queue, row[2:]), row[0], int(row[1])) for row in rows]

    def newest(self, queue: str, priority: int, count: int) -> list[Lane]:
        """The lanes of the rows that became ready last."""
        ready, args = lanes.newest_first(self.db, queue, priority, count)
        rows = self.db.rows(
            f"SELECT {_LANE} FROM (SELECT {_COLUMNS} {ready}) newest GROUP BY handler, concurrency_group",
            args,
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

    def _of_lane(self, lane: Lane, priority: int, start: Position | None, cap: int) -> lanes.Range:
        rest = f"{at_or_after(start)} LIMIT {cap:d}"
        return lanes.of_lane(self.db, lane.queue, priority, lane.handler, lane.limits.group, rest)


def is_upcoming(lead: float) -> str:
    soon = f"available_at > {NOW} AND available_at <= {later(lead)}"
    return f"status = {PENDING} AND {KNOWN_PRIORITY} AND {soon}"


def if_ready(db: Session, query: str) -> list[Lane] | None:
    """The lanes that the parked jobs of this query of ids would make. None if one is no longer pending."""
    rows = db.rows(
        f"SELECT queue, MAX(lost), {_LANE} FROM ("
        " SELECT n.queue, n.handler, n.concurrency_group, n.concurrency_limit, n.cost_units, n.checked,"
        f"  GREATEST(n.created_at, COALESCE(n.not_before, n.created_at)) AS available_at, FALSE AS expired,"
        f"  n.id IS NULL OR n.status <> {PENDING} AS lost"
        f" FROM ({query}) waiter LEFT JOIN {db.tables.jobs} n ON n.id = waiter.id WHERE waiter.id IS NOT NULL"
        ") next_up GROUP BY queue, handler, concurrency_group"
    )
    return None if any(row[1] for row in rows) else [_lane(row[0], row[2:]) for row in rows]


def _position(text: str) -> Position:
    return int(text[:-20]), int(text[-20:])


def _lane(queue: str, row: Row) -> Lane:
    handler, group, limit, cost, checked, ready, age = row
    return Lane(queue, handler, int(ready), float(age or 0), False, Limits(group, limit, cost), bool(checked))
