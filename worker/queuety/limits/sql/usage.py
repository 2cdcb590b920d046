"""What the running jobs take of the shared limits. It is exact only behind a gate that is held."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from queuety.db.session import PRECISELY_NOW, Session, marks
from queuety.jobs.sql import outbox, stopping
from queuety.jobs.sql.conditions import PROCESSING
from queuety.models import Limits, Usage

MOST_STARTS_COUNTED = 10_000


@dataclass(frozen=True, slots=True)
class InUse:
    """Running jobs that have the same limits."""

    queue: str
    handler: str
    limits: Limits
    checked: bool
    jobs: int


def running(db: Session) -> list[InUse]:
    columns = "queue, handler, concurrency_group, concurrency_limit, cost_units, checked"
    rows = db.rows(
        f"SELECT {columns}, COUNT(*) FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
        f" WHERE status = {PROCESSING} GROUP BY {columns}"
    )
    return [InUse(row[0], row[1], Limits(*row[2:5]), bool(row[5]), row[6]) for row in rows]


def starts(db: Session, gates: Collection[str]) -> dict[str, int]:
    """Those that count towards each rate now."""
    counted = (
        f"SELECT %s, COUNT(*) FROM (SELECT 1 FROM {db.tables.rate_starts} FORCE INDEX (PRIMARY)"
        f" WHERE gate = %s AND expires_at > {PRECISELY_NOW} LIMIT {MOST_STARTS_COUNTED}) capped"
    )
    names = [name for gate in gates for name in (gate, gate)]
    return dict(db.rows(" UNION ALL ".join([counted] * len(gates)), names)) if gates else {}


def running_by_group(db: Session) -> dict[str, int]:
    """By one spelling of each. Unlocked, so good only for passing over groups that look full."""
    rows = db.rows(
        f"SELECT concurrency_group, COUNT(*) FROM {_counted(db)}"
        " AND concurrency_group IS NOT NULL GROUP BY concurrency_group"
    )
    return dict(rows)


def suspects(db: Session, worker: str) -> list[int | None]:
    """The `max_neighbours` of those that this pool runs."""
    rows = db.rows(
        f"SELECT max_neighbours FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
        f" WHERE status = {PROCESSING} AND claimed_by = %s AND max_neighbours IS NOT NULL",
        (worker,),
    )
    return [most for (most,) in rows]


def of_group(db: Session, queue: str, group: str | None) -> Usage:
    return of_groups(db, queue, [group or ""])[0]


def of_groups(db: Session, queue: str, groups: Sequence[str]) -> list[Usage]:
    """For each group. Exact for the gates that are held. PHP's jobs count, and those still stopping."""
    sums = (
        f"SELECT IF(concurrency_group IN ({marks(groups)}), FIELD(concurrency_group, {marks(groups)}), 0) n,"
        " COUNT(*), SUM(cost_units), SUM(IF(queue = %s, cost_units, 0))"
    )
    rows = db.rows(
        f"{sums} FROM {_counted(db)} GROUP BY n UNION ALL {sums} FROM {stopping.held(db)} GROUP BY n",
        (*groups, *groups, queue) * 2,
    )
    jobs, cost, queue_cost = Counter[int](), Counter[int](), int(sum(row[3] for row in rows))
    for number, more_jobs, more_cost, _ in rows:
        jobs[number] += more_jobs
        cost[number] += int(more_cost)
    return [Usage(jobs[number], cost[number], queue_cost) for number in range(1, len(groups) + 1)]


def _counted(db: Session) -> str:
    return (
        f"{db.tables.jobs} j FORCE INDEX (idx_status_completed)"
        f" WHERE status = {PROCESSING} AND {outbox.has_no_result(db)}"
    )
