"""Finding a moment in a table whose ids rise with time. It spares the job path an index."""

from datetime import datetime

from queuety.storage.session import Session, timestamp


def last_id(db: Session, table: str) -> int:
    return int(db.rows(f"SELECT COALESCE(MAX(id), 0) FROM {table}")[0][0])


def first_id_since(db: Session, table: str, since: datetime) -> int:
    """No row below this id was created at `since` or later."""
    low, high = 0, last_id(db, table) + 1
    while low < high:
        middle = (low + high) // 2
        rows = db.rows(
            f"SELECT id, created_at < {timestamp(since)} FROM {table}"
            f" WHERE id >= {middle:d} ORDER BY id LIMIT 1"
        )
        low, high = (rows[0][0] + 1, high) if rows and rows[0][1] else (low, middle)
    return low
