"""Making time pass in the tables of a test."""

from queuety.db.session import PRECISELY_NOW, Session, micros, seconds_between, whole_second
from queuety.features.durable.model import Kind
from queuety.features.workflows.sql.runs import TIMER
from queuety.jobs.sql.conditions import FOR_EVER, PARKED, PENDING

_DUE = "GREATEST(available_at, COALESCE(not_before, available_at))"
# A wait for a signal would otherwise always end in its timeout.
_NO_SIGNAL_TIMEOUT = f"NOT (handler = '{TIMER}' AND JSON_EXTRACT(payload, '$.signal') IS NOT NULL)"


def _timers(signal_timeouts: bool) -> str:
    """SQL for the waits that time passes for."""
    return "ended_at IS NULL AND due_at IS NOT NULL" + (
        "" if signal_timeouts else f" AND kind = '{Kind.SLEEP}'"
    )


def _is_timed(db: Session, signal_timeouts: bool) -> str:
    """SQL for the pending jobs that time passes for."""
    has_timer = (
        f"EXISTS (SELECT 1 FROM {db.tables.waits} WHERE job_id = id AND {_timers(signal_timeouts)}"
        " AND JSON_CONTAINS(waits_for, CAST(number AS CHAR)))"
    )
    return (
        f"status = {PENDING} AND available_at < {FOR_EVER} AND (waits_for IS NULL OR {has_timer})"
        f" AND {'TRUE' if signal_timeouts else _NO_SIGNAL_TIMEOUT}"
    )


def seconds_to_next_change(db: Session, *, signal_timeouts: bool) -> float | None:
    """Until a waiting job falls due, or a rate or throttle that holds one back opens."""
    waits = db.rows(
        f"SELECT (SELECT {seconds_between(PRECISELY_NOW, f'MIN({_DUE})')} FROM {db.tables.jobs}"
        f"  WHERE {_is_timed(db, signal_timeouts)} AND {_DUE} > {PRECISELY_NOW}),"
        f" (SELECT {seconds_between(PRECISELY_NOW, 'MIN(closed_until)')} FROM {db.tables.gates}"
        f"  WHERE closed_until > {PRECISELY_NOW} AND name NOT LIKE 'paused:%'),"
        f" (SELECT {seconds_between(PRECISELY_NOW, 'MIN(held_until)')} FROM {db.tables.rate_holds}"
        f"  WHERE held_until > {PRECISELY_NOW})"
    )[0]
    return min((float(wait) for wait in waits if wait is not None), default=None)


def pass_time(db: Session, seconds: float, *, signal_timeouts: bool) -> None:
    """Bring everything that jobs wait for this much nearer."""
    ago = f"- INTERVAL {micros(seconds)} MICROSECOND"
    db.execute(
        f"UPDATE {db.tables.jobs} SET not_before = {_DUE} {ago}, available_at = {whole_second('not_before')}"
        f" WHERE {_is_timed(db, signal_timeouts)}"
    )
    db.execute(f"UPDATE {db.tables.waits} SET due_at = due_at {ago} WHERE {_timers(signal_timeouts)}")
    db.execute(
        f"UPDATE {db.tables.jobs} SET expires_at = expires_at {ago}, debounce_until = debounce_until {ago},"
        f" not_before = IF(available_at = {PARKED}, not_before {ago}, not_before) WHERE status = {PENDING}"
    )
    db.execute(f"UPDATE {db.tables.expiries} SET due_at = due_at {ago}")
    db.execute(f"UPDATE {db.tables.stopping_jobs} SET held_until = held_until {ago}")
    db.execute(f"UPDATE {db.tables.gates} SET closed_until = closed_until {ago}")
    db.execute(
        f"UPDATE {db.tables.rate_holds} SET held_until = held_until {ago}, refused_at = refused_at {ago}"
    )
    db.execute(f"UPDATE {db.tables.rate_starts} SET expires_at = expires_at {ago}")
    db.execute(f"UPDATE {db.tables.locks} SET expires_at = {whole_second(f'(expires_at {ago})')}")
