"""What a site that also runs PHP Queuety has beside our tables: its workflows, and its clock."""

from queuety.db.migrations.table import exists
from queuety.db.session import NOW, Session


def claimable_step(db: Session) -> str:
    """SQL that is true of a ready row `j` if it is a workflow step that PHP would claim."""
    if not exists(db, workflows := _phps_table(db, "workflows")):
        return "j.workflow_id IS NOT NULL"
    return f"(SELECT status FROM {workflows} WHERE id = j.workflow_id) IN ('running', 'paused')"


def zone_warning(db: Session) -> str | None:
    """PHP compares its own UTC times with the server's local ones. Only it makes a table `schedules`."""
    if not exists(db, _phps_table(db, "schedules")):
        return None
    # Half a year on too: London is on UTC in winter alone.
    offsets = db.rows(
        "SELECT "
        + ", ".join(
            f"TIMESTAMPDIFF(MINUTE, {moment}, CONVERT_TZ({moment}, '+00:00', @@time_zone))"
            for moment in (NOW, f"{NOW} + INTERVAL 6 MONTH")
        )
    )[0]
    if not any(offsets):
        return None
    return (
        "the database server's time zone is not UTC, so PHP Queuety misjudges when jobs are due or stale;"
        " set default_time_zone = '+00:00' there"
    )


def _phps_table(db: Session, suffix: str) -> str:
    return f"{db.tables.jobs.removesuffix('jobs`')}{suffix}`"
