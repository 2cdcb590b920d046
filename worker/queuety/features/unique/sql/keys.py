"""Unique keys, each with the job that was last dispatched with it.

They have a table of their own, which settling never touches, so a caller's open transaction holds up
no worker.
"""

from collections.abc import Collection
from contextlib import suppress

from queuety.db.server_errors import Withheld
from queuety.db.session import Session, marks

_PAGE = 1000


def create(db: Session, keys: Collection[str]) -> None:
    """Give new keys their rows, outside the transaction that will lock them.

    Should a transaction roll the insertion of a row back, two others that wait for it would deadlock.
    """
    ordered = sorted(keys)
    for page in (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE)):
        there = db.rows(f"SELECT hash FROM {db.tables.unique_keys} WHERE hash IN ({marks(page)})", page)
        if new := sorted(set(page).difference(key for (key,) in there)):
            with suppress(Withheld):  # another transaction has made one, and is slow
                db.execute(f"INSERT IGNORE INTO {_rows(db, new)}", new)


def are_free(db: Session, keys: Collection[str]) -> bool:
    """Whether they can be locked with no wait."""
    try:
        for key in keys:
            db.rows(f"SELECT 1 FROM {db.tables.unique_keys} WHERE hash = %s FOR UPDATE NOWAIT", (key,))
    except Withheld:
        return False
    return True


def hold(db: Session, keys: Collection[str]) -> None:
    """Lock the keys until the transaction ends."""
    ordered = sorted(keys)  # so that no two dispatches wait for each other
    for page in (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE)):
        db.execute(f"INSERT INTO {_rows(db, page)} ON DUPLICATE KEY UPDATE hash = hash", page)


def lock(db: Session, keys: Collection[str]) -> set[int]:
    """`hold` the keys, and return their jobs."""
    hold(db, keys)
    # One by one: a list of strings may be read as ranges, and each of those waits for the key next to it.
    one = f"SELECT job_id FROM {db.tables.unique_keys} WHERE hash = %s FOR UPDATE"
    return {job_id for key in keys for (job_id,) in db.rows(one, (key,)) if job_id}


def assign(db: Session, keys: Collection[str], job_id: int) -> None:
    for key in keys:
        db.execute(f"UPDATE {db.tables.unique_keys} SET job_id = %s WHERE hash = %s", (job_id, key))


def _rows(db: Session, keys: Collection[str]) -> str:
    return f"{db.tables.unique_keys} (hash) VALUES {','.join(['(%s)'] * len(keys))}"
