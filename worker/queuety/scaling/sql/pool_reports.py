"""What the operator says of each pool, for those who can reach the database and not the cluster."""

from dataclasses import dataclass

import msgspec

from queuety.db.session import PRECISELY_NOW, Session, later
from queuety.scaling.sql.catalogs import SERVICE_SECONDS
from queuety.scaling.sql.workers import Identity

_KEPT_SECONDS = 600
_PAGE = 200


@dataclass(frozen=True, slots=True)
class PoolReport:
    queues: tuple[str, ...]
    replicas: int
    desired: int | None = None
    reason: str | None = None
    problem: str | None = None  # None while it is healthy
    suspended: bool = False
    release: str | None = None  # how far one has come, while it is under way
    most_pods: int | None = None  # that the database has connections for


def publish(db: Session, pool: str, report: PoolReport) -> None:
    """Repeat it within SERVICE_SECONDS to keep it in force."""
    content = msgspec.json.encode(report).decode()
    db.execute(
        f"INSERT INTO {db.tables.pool_reports} (pool, content, reported_at) VALUES (%s, %s, {PRECISELY_NOW})"
        f" ON DUPLICATE KEY UPDATE content = %s, reported_at = {PRECISELY_NOW}",
        (pool, content, content),
    )


def withdraw(db: Session, pool: str) -> None:
    db.execute(f"DELETE FROM {db.tables.pool_reports} WHERE pool = %s", (pool,))


def current(db: Session, most: int) -> dict[str, PoolReport]:
    """By pool."""
    rows = db.rows(
        f"SELECT pool, content FROM {db.tables.pool_reports} WHERE reported_at > {later(-SERVICE_SECONDS)}"
        f" ORDER BY pool LIMIT {most:d}"
    )
    return {pool: report for pool, content in rows if (report := _readable(content))}


def has_room(db: Session, who: Identity) -> bool:
    """For one more pod. Kubernetes replaces an evicted one at once, while that may drain for minutes."""
    rows = db.rows(
        f"SELECT content, (SELECT COUNT(DISTINCT pod) FROM {db.tables.workers} WHERE pool = %s AND pod != %s"
        f" AND lease_until > {PRECISELY_NOW}) FROM {db.tables.pool_reports}"
        f" WHERE pool = %s AND reported_at > {later(-SERVICE_SECONDS)}",
        (who.pool, who.pod, who.pool),
    )
    reports = ((_readable(content), others) for content, others in rows)
    return all(
        not report or report.most_pods is None or others < report.most_pods for report, others in reports
    )


def forget_lapsed(db: Session) -> None:
    """Those of pools that were deleted while the operator was away, or that have moved to other tables."""
    db.execute(
        f"DELETE FROM {db.tables.pool_reports} WHERE reported_at < {later(-_KEPT_SECONDS)} LIMIT {_PAGE}"
    )


def _readable(content: str) -> PoolReport | None:
    """A newer operator's report that this release cannot read counts as not made."""
    try:
        return msgspec.json.decode(content, type=PoolReport)
    except msgspec.DecodeError:
        return None
