"""Unique keys, each with the job that was last dispatched with it.

They have a table of their own, which settling never touches, so a caller's open transaction holds up
no worker.
"""

from collections.abc import Collection

from queuety.storage.session import Session


def lock(db: Session, keys: Collection[str]) -> set[int]:
    """Lock the keys until the transaction ends, and return their jobs."""
    ordered = sorted(keys)  # so that no two dispatches wait for each other
    db.execute(
        f"INSERT INTO {db.tables.unique_keys} (hash) VALUES {','.join(['(%s)'] * len(keys))}"
        " ON DUPLICATE KEY UPDATE hash = hash",
        ordered,
    )
    # One by one: a list of strings may be read as ranges, and each of those waits for the key next to it.
    one = f"SELECT job_id FROM {db.tables.unique_keys} WHERE hash = %s FOR UPDATE"
    return {job_id for key in ordered for (job_id,) in db.rows(one, (key,)) if job_id}


def assign(db: Session, keys: Collection[str], job_id: int) -> None:
    for key in keys:
        db.execute(f"UPDATE {db.tables.unique_keys} SET job_id = %s WHERE hash = %s", (job_id, key))
