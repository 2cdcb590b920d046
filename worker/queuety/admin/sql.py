"""What people want to know of a worker, beyond what scaling reads."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from queuety.db.session import NOW, PRECISELY_NOW, Session, in_utc
from queuety.jobs.sql.conditions import OURS, PENDING
from queuety.limits.sql.usage import InUse
from queuety.models import Limits
from queuety.scaling.sql.workers import Vitals

_MOST_CLAIMS_READ = 20_000


@dataclass(frozen=True, slots=True)
class Details:
    started_at: datetime
    is_leader: bool
    problems: tuple[str, ...]
    vitals: Vitals


@dataclass(frozen=True, slots=True)
class Claimed:
    """The jobs that one worker holds."""

    count: int = 0
    oldest: tuple[tuple[int, str], ...] = ()  # each with its id and handler


def read(db: Session, names: Collection[str]) -> dict[str, Details]:
    if not names:
        return {}
    rows = db.rows(
        f"SELECT name, started_at, name IN (SELECT worker FROM {db.tables.leaders}"
        f" WHERE lease_until > {PRECISELY_NOW}), problems, memory_bytes, memory_limit_bytes, size_reason"
        f" FROM {db.tables.workers} WHERE name IN %s",
        (tuple(names),),
    )
    return {
        name: Details(
            in_utc(started_at), bool(leads), tuple(problems.split("\n") if problems else ()), Vitals(*vitals)
        )
        for name, started_at, leads, problems, *vitals in rows
    }


def claimed(db: Session, most_each: int) -> dict[str, Claimed]:
    """By worker. In a very large fleet only the oldest claims are read, so a count may fall short."""
    # A running job has no `completed_at`, so the index has them in the order of their ids.
    claims = (
        f"SELECT id, handler, claimed_by FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
        f" WHERE {OURS} ORDER BY completed_at, id LIMIT {_MOST_CLAIMS_READ}"
    )
    rows = db.rows(
        "SELECT claimed_by, held, id, handler FROM (SELECT claimed_by, id, handler,"
        "  COUNT(*) OVER (PARTITION BY claimed_by) AS held,"
        f"  ROW_NUMBER() OVER (PARTITION BY claimed_by ORDER BY id) AS place FROM ({claims}) claims) ranked"
        f" WHERE place <= {most_each:d} ORDER BY id"
    )
    found: dict[str, Claimed] = {}
    for worker, count, job_id, handler in rows:
        found[worker] = Claimed(count, (*found.get(worker, Claimed()).oldest, (job_id, handler)))
    return found


def ready_by_lane(db: Session, queue: str) -> list[InUse]:
    """All of a queue's rows that are due, counted in the index. Each lane has the limits of its newest."""
    rows = db.rows(
        "SELECT j.handler, j.concurrency_group, j.concurrency_limit, j.cost_units, j.checked, lane.jobs"
        f" FROM (SELECT MAX(id) AS id, COUNT(*) AS jobs FROM {db.tables.jobs} FORCE INDEX (idx_lane)"
        f" WHERE queue = %s AND status = {PENDING} AND available_at <= {NOW}"
        " GROUP BY priority, handler, concurrency_group"
        f") lane STRAIGHT_JOIN {db.tables.jobs} j ON j.id = lane.id ORDER BY j.id",
        (queue,),
    )
    return [InUse(queue, row[0], Limits(*row[1:4]), bool(row[4]), row[5]) for row in rows]
