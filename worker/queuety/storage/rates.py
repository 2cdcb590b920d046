"""A sliding window of starts: one row for each start, which counts until it expires."""

from queuety.storage.session import PRECISELY_NOW, Session, later, seconds_between


def take(db: Session, gate: str, token: int, most: int, counts_for: float) -> float | None:
    """Count a start, or return the seconds until one could be. The gate must be held."""
    others = f"FROM {db.tables.rate_starts} WHERE gate = %s AND claim_token <> %s"
    counted, wait = db.rows(
        f"SELECT COUNT(*), {seconds_between(PRECISELY_NOW, 'MIN(expires_at)')} {others}"
        f" AND expires_at > {PRECISELY_NOW}",
        (gate, token),
    )[0]
    if counted >= most:
        return float(wait)
    db.execute(
        f"INSERT INTO {db.tables.rate_starts} (gate, claim_token, expires_at)"
        f" VALUES (%s, %s, {later(counts_for)}) ON DUPLICATE KEY UPDATE expires_at = {later(counts_for)}",
        (gate, token),
    )
    return None


def correct(db: Session, gate: str, token: int, counts_for: float) -> None:
    db.execute(
        f"UPDATE {db.tables.rate_starts} SET expires_at = {later(counts_for)}"
        " WHERE gate = %s AND claim_token = %s",
        (gate, token),
    )


def give_back(db: Session, gate: str, token: int) -> None:
    db.execute(f"DELETE FROM {db.tables.rate_starts} WHERE gate = %s AND claim_token = %s", (gate, token))
