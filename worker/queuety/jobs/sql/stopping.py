"""Attempts that were ended from outside, as by a cancel, and may still be running.

Each keeps its place in its group and budgets, its locks and its keys until its worker reports it. The
worker's pool renews that hold, so it lapses only if the pool is gone, or the job is another program's.
"""

from collections.abc import Callable, Collection, Mapping

from queuety.db.session import PRECISELY_NOW, Session, by_ids, id_list, later, text
from queuety.jobs.sql.conditions import PROCESSING

# Until the first renewal. A worker hears of the end within a second, and kills the job five seconds later.
FIRST_SECONDS = 8

UNIQUE_KEYS = "CONCAT_WS(' ', payload_hash, more_keys)"  # of a job's row, or of one of these

Claims = Mapping[int, int]  # tokens by job


def held(db: Session) -> str:
    """A FROM clause for all of them, as `s`."""
    return f"{db.tables.stopping_jobs} s WHERE COALESCE(s.held_until > {PRECISELY_NOW}, 1)"


def exists(db: Session, condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM {held(db)} AND {condition})"


def among(db: Session, ids: Collection[int]) -> set[int]:
    return {job_id for (job_id,) in db.rows(f"SELECT job_id FROM {held(db)} AND job_id IN ({id_list(ids)})")}


def holding_back(db: Session, ids: Collection[int]) -> set[int]:
    """Those of these jobs that are stopping themselves, or share a unique key with one that is."""
    running = dict[int, str](db.rows(f"SELECT job_id, {UNIQUE_KEYS} FROM {held(db)}"))
    taken = {key for keys in running.values() for key in keys.split()}
    waiting = db.rows(f"SELECT id, {UNIQUE_KEYS} FROM {by_ids(db.tables.jobs, ids)}")
    return {job_id for job_id, keys in waiting if job_id in running or not taken.isdisjoint(keys.split())}


def queues(db: Session, claims: Claims) -> dict[int, str]:
    """Those of these attempts that are stopping, each with its queue."""
    rows = claims and db.rows(
        f"SELECT job_id, claim_token, queue FROM {db.tables.stopping_jobs}"
        f" WHERE job_id IN ({id_list(claims)})"
    )
    return {job_id: queue for job_id, token, queue in rows or () if claims[job_id] == token}


def any_of_batch(db: Session, batch_id: int) -> bool:
    return bool(db.rows(f"SELECT 1 FROM {held(db)} AND batch_id = {batch_id:d} LIMIT 1"))


def note(db: Session, ids: Collection[int], hash_of: Callable[[str], int], *, is_settled: bool) -> None:
    """Before these locked jobs are ended. `hash_of` is for an order key in hex.

    In an app's transaction they are not yet settled. That may stay open for long, so no time runs until then.
    """
    running = ids and db.rows(
        "SELECT id, COALESCE(claim_token, 0), HEX(queue), HEX(concurrency_group), cost_units, HEX(order_key),"
        f" member_of, HEX(payload_hash), HEX(more_keys) FROM {by_ids(db.tables.jobs, ids)}"
        f" WHERE status = {PROCESSING} FOR UPDATE"
    )
    rows = [
        f"({job_id:d},{int(token)},{_text(queue)},{_text(group)},{cost:d},{hash_of(key) if key else 'NULL'},"
        f"{batch_id or 'NULL'},{_text(unique)},{_text(more)},"
        f"{later(FIRST_SECONDS) if is_settled else 'NULL'})"
        for job_id, token, queue, group, cost, key, batch_id, unique, more in running or ()
    ]
    if rows:
        db.execute(
            f"INSERT IGNORE INTO {db.tables.stopping_jobs} (job_id, claim_token, queue, concurrency_group,"
            f" cost_units, order_hash, batch_id, payload_hash, more_keys, held_until) VALUES {','.join(rows)}"
        )


def _text(in_hex: str | None) -> str:
    """By way of hex, for a caller's connection in any character set."""
    return text(None if in_hex is None else bytes.fromhex(in_hex).decode())


def start_time(db: Session, ids: Collection[int]) -> None:
    """For jobs that an app's transaction has ended, once that has committed."""
    unlimited = f"held_until IS NULL AND job_id IN ({id_list(ids)})"
    rows = ids and db.rows(f"SELECT job_id, claim_token FROM {db.tables.stopping_jobs} WHERE {unlimited}")
    for job_id, token in rows or ():
        _hold(db, job_id, token, FIRST_SECONDS)


def renew(db: Session, claims: Claims, seconds: float) -> None:
    for job_id, token in _find(db, claims):
        _hold(db, job_id, token, max(seconds, FIRST_SECONDS))


def end(db: Session, claims: Claims) -> dict[int, int | None]:
    """These run no more. Returns those that were stopping, each with the hash of its order key."""
    found = _find(db, claims)
    for claim in found:
        db.defer(f"DELETE FROM {db.tables.stopping_jobs} WHERE {_one(*claim)}")
    return {job_id: key for (job_id, _), key in found.items()}


def forget_lapsed(db: Session) -> None:
    lapsed = f"{db.tables.stopping_jobs} WHERE held_until < {later(-600)} LIMIT 500"
    end(db, dict(db.rows(f"SELECT job_id, claim_token FROM {lapsed}")))


def _find(db: Session, claims: Claims) -> dict[tuple[int, int], int | None]:
    """With no lock, so that no write waits for a row of an app's open transaction."""
    rows = claims and db.rows(
        f"SELECT job_id, claim_token, order_hash FROM {db.tables.stopping_jobs}"
        f" WHERE job_id IN ({id_list(claims)}) ORDER BY job_id"
    )
    return {(job_id, token): key for job_id, token, key in rows or () if claims[job_id] == token}


def _hold(db: Session, job_id: int, token: int, seconds: float) -> None:
    db.execute(
        f"UPDATE {db.tables.stopping_jobs} SET held_until = {later(seconds)} WHERE {_one(job_id, token)}"
    )


def _one(job_id: int, token: int) -> str:
    return f"job_id = {job_id:d} AND claim_token = {token:d}"
