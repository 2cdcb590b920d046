"""What the shared limits are being used for. It takes no lock, and is only for people to look at."""

from collections.abc import Collection
from dataclasses import dataclass

from queuety.db.session import PRECISELY_NOW, Session
from queuety.jobs.sql.conditions import PROCESSING
from queuety.models import Limits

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
