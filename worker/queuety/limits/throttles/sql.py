"""Counts of exceptions, kept as PHP Queuety keeps them: in the locks table, with the count as owner."""

import math

from queuety.db.session import NOW, PRECISELY_NOW, Session, seconds_between
from queuety.limits.locks.sql import LockKey, locate
from queuety.limits.sql import gates


def counted(db: Session, key: LockKey) -> tuple[int, float]:
    """The exceptions counted, and the seconds until they are forgotten."""
    rows = db.rows(
        f"SELECT owner, {seconds_between(PRECISELY_NOW, 'expires_at')} FROM {db.tables.locks}"
        f" WHERE lock_key = %s AND expires_at > {PRECISELY_NOW}",
        (locate(db, key),),
    )
    if rows and rows[0][0].isdecimal():
        return int(rows[0][0]), float(rows[0][1])
    return 0, 0


def count_exception(db: Session, key: LockKey, decay_seconds: float) -> None:
    gates.hold(db, key.gate)
    count, _ = counted(db, key)
    # One second more, because the column has whole seconds and the decay must not come early.
    expiry = f"{NOW} + INTERVAL {math.ceil(decay_seconds) + 1:d} SECOND"
    db.execute(
        f"INSERT INTO {db.tables.locks} (lock_key, owner, gate, acquired_at, expires_at)"
        f" VALUES (%s, %s, %s, {NOW}, {expiry}) ON DUPLICATE KEY UPDATE owner = %s, expires_at = {expiry}",
        (locate(db, key), str(count + 1), key.gate, str(count + 1)),
    )
