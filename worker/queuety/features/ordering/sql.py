"""The keys, each with the job that holds it, and their waiters.

A dispatch only adds a waiter, which takes no lock that another wants. All else is done on connections of
ours, under the lock of the key's row. So a caller's open transaction holds up no worker and no dispatch.
"""

from collections.abc import Collection, Mapping

from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Session,
    by_ids,
    id_list,
    later,
    whole_second,
)
from queuety.jobs.sql import stopping
from queuety.jobs.sql.conditions import PARKED, PENDING, PROCESSING, blocks_its_key, has_expired
from queuety.lazy import hashlib

PAGE = 500

_UNFINISHED = f"IN ({PENDING}, {PROCESSING})"
_HOLDER_HAS_EXPIRED = f"holder.status = {PENDING} AND {has_expired('holder')}"


def _is_in_line(job: str) -> str:
    """SQL for a row that later jobs of its key wait for. It is never NULL."""
    return f"({job}.status {_UNFINISHED} OR {blocks_its_key(job)}) IS TRUE"


def hashed(key: str) -> int:
    """A number, since the server finds a list of those without touching the rows beside them."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) >> 1


def hashed_from_hex(key: str) -> int:
    return hashed(bytes.fromhex(key).decode())


def add_waiters(db: Session, keys: Mapping[int, str], marked: set[int]) -> None:
    """For new jobs, by id. The first of each key is marked for `advance_marked`, and noted in `marked`."""
    rows = []
    for job_id, key in zip(keys, map(hashed, keys.values()), strict=True):
        rows.append(f"({job_id:d},{key:d},{key not in marked:d})")
        marked.add(key)
    if rows:
        db.execute(f"INSERT INTO {db.tables.order_waiters} (job_id, hash, marked) VALUES {','.join(rows)}")


def waiters_among(db: Session, ids: Collection[int]) -> set[int]:
    return {
        job_id
        for (job_id,) in db.rows(f"SELECT job_id FROM {by_ids(db.tables.order_waiters, ids, 'job_id')}")
    }


def _is_free() -> str:
    """SQL on a key's row `j` and its job `holder`: whether the next job may hold it.

    A holder with a token and no attempt was ended in an app's transaction, and is not yet settled.
    """
    return (
        f"NOT ({_is_in_line('holder')}) AND COALESCE(j.held_until <= {PRECISELY_NOW}, 1)"
        " AND (holder.claim_token IS NULL OR holder.claim_attempt IS NOT NULL)"
    )


def _first_waiter(db: Session, key: str) -> str:
    """SQL for the id of the next job of a key."""
    return (
        f"(SELECT job_id FROM {db.tables.order_waiters} FORCE INDEX (idx_key)"
        f" WHERE hash = {key} ORDER BY job_id LIMIT 1)"
    )


def is_last(db: Session, job_id: int, key: str) -> str:
    """SQL for whether no later job waits for the key."""
    return (
        f"NOT EXISTS (SELECT 1 FROM {db.tables.order_waiters} FORCE INDEX (idx_key)"
        f" WHERE hash = {hashed(key):d} AND job_id > {job_id:d})"
    )


def advance(db: Session, keys: Collection[int]) -> int:
    """Give each of these keys that is free to its next job. Returns how many jobs got their key."""
    _lock(db, keys)
    return _advance(db, keys)


def leave(db: Session, keys: Mapping[int, int], staying: Collection[int] = ()) -> None:
    """For jobs that this transaction has ended or deleted, each with its key. The `staying` are buried."""
    if keys:
        _lock(db, keys.values())
        _remove_waiters(db, keys.keys() - staying)
        _block(db, {job_id: keys[job_id] for job_id in staying})
        _advance(db, set(keys.values()))


def marked(db: Session, after_id: int = 0) -> dict[int, int]:
    """A page of the waiters whose keys nobody has looked at since they came, each with its key."""
    rows = db.rows(
        f"SELECT job_id, hash FROM {any_marked(db)} AND job_id > {after_id:d} ORDER BY job_id LIMIT {PAGE}"
    )
    return dict(rows)


def advance_marked(db: Session, waiters: Mapping[int, int]) -> int:
    """`advance` for what `marked` has returned."""
    if not waiters:
        return 0
    _lock(db, waiters.values())
    _mark(db, waiters, False)
    return _advance(db, set(waiters.values()))


def stalled(db: Session, after: int | None, *, or_expired: bool = False) -> tuple[list[int], int | None]:
    """Of a page of keys, those that are free, and if `or_expired` those whose holder has expired.

    A key is left free when the hold on a stopped job has run out, or PHP Queuety has ended or deleted the
    job. Also returns the `after` of the next page, or None after the last.
    """
    also = _HOLDER_HAS_EXPIRED if or_expired else "FALSE"
    rows = db.rows(
        f"SELECT j.hash, {_is_free()} OR {also} FROM {db.tables.order_keys} j FORCE INDEX (PRIMARY)"
        f" LEFT JOIN {db.tables.jobs} holder ON holder.id = j.job_id"
        f" WHERE j.hash >= {0 if after is None else after + 1:d} ORDER BY j.hash LIMIT {PAGE}"
    )
    return [key for key, free in rows if free], rows[-1][0] if len(rows) == PAGE else None


def blocking(db: Session, ids: Collection[int]) -> set[int]:
    """Those of these buried jobs that later ones wait for."""
    rows = ids and db.rows(f"SELECT id FROM {by_ids(db.tables.jobs, ids)} WHERE {blocks_its_key()}")
    return {job_id for (job_id,) in rows or ()}


def _block(db: Session, keys: Mapping[int, int]) -> None:
    """For buried jobs, each with its key: mark the keys that they hold, so that those can be listed."""
    if keys:
        _update_keys(db, keys.values(), f"blocked = blocked OR job_id IN ({id_list(keys)}) IS TRUE")


def blocked(db: Session, cap: int) -> list[tuple[str, int]]:
    """The queue and id of each buried job that others wait for."""
    rows = db.rows(
        f"SELECT holder.queue, holder.id FROM (SELECT hash, job_id FROM {db.tables.order_keys}"
        f" FORCE INDEX (idx_blocked) WHERE blocked = 1 LIMIT {cap:d}) j"
        f" STRAIGHT_JOIN {db.tables.jobs} holder ON holder.id = j.job_id"
        f" WHERE {blocks_its_key('holder')} AND {_first_waiter(db, 'j.hash')} IS NOT NULL ORDER BY holder.id"
    )
    return list(rows)


def behind_retries(db: Session, seconds: int, cap: int) -> list[tuple[str, int]]:
    """The queue and id of each job in a backoff, if the next of its key has waited that long."""
    rows = db.rows(
        f"SELECT holder.queue, holder.id FROM (SELECT hash, job_id FROM {db.tables.order_keys}"
        f" LIMIT {cap:d}) j STRAIGHT_JOIN {db.tables.jobs} holder ON holder.id = j.job_id"
        f" WHERE holder.status = {PENDING} AND holder.attempts > 0 AND holder.waits_for IS NULL"
        f" AND holder.available_at > {NOW} AND (SELECT COALESCE(not_before, created_at) FROM {db.tables.jobs}"
        f"  WHERE id = {_first_waiter(db, 'j.hash')}) < {later(-seconds)} ORDER BY holder.id"
    )
    return list(rows)


def first_waiter(db: Session, key: str) -> int | None:
    ((job_id,),) = db.rows(f"SELECT {_first_waiter(db, f'{hashed(key):d}')}")
    return job_id and int(job_id)


def rejoin(db: Session, keys: Mapping[int, int]) -> None:
    """Put jobs that had ended, and that this transaction has made pending, back among the waiters."""
    if not keys:
        return
    _lock(db, keys.values())
    _update_keys(db, keys.values(), f"job_id = IF(job_id IN ({id_list(keys)}), NULL, job_id)")
    db.defer(f"UPDATE {by_ids(db.tables.jobs, keys)} SET not_before = NULL, available_at = {PARKED}")
    rows = ",".join(f"({job_id:d},{key:d},0)" for job_id, key in keys.items())
    db.defer(f"INSERT IGNORE INTO {db.tables.order_waiters} (job_id, hash, marked) VALUES {rows}")
    _advance(db, set(keys.values()))


def ahead_of(db: Session, job_id: int, key: str, cap: int) -> tuple[int | None, int]:
    """The job that holds the key, and how many others wait before this one, up to `cap`."""
    ((holder, others),) = db.rows(
        f"SELECT (SELECT job_id FROM {db.tables.order_keys} WHERE hash = {hashed(key):d}),"
        f" (SELECT COUNT(*) FROM (SELECT 1 FROM {db.tables.order_waiters} FORCE INDEX (idx_key)"
        f"  WHERE hash = {hashed(key):d} AND job_id < {job_id:d} LIMIT {cap:d}) earlier)"
    )
    return holder, others


def _advance(db: Session, keys: Collection[int]) -> int:
    rows = db.rows(
        f"SELECT wanted, {_first_waiter(db, 'wanted')} FROM {by_ids(db.tables.order_keys, keys, 'hash')}"
        f" LEFT JOIN {db.tables.jobs} holder ON holder.id = j.job_id WHERE {_is_free()}"
        f" AND NOT {stopping.exists(db, 's.order_hash = wanted')}"
    )
    if done := [key for key, job_id in rows if job_id is None]:
        db.defer(f"DELETE j FROM {by_ids(db.tables.order_keys, done, 'hash')}")
    if not (next_up := {job_id: key for key, job_id in rows if job_id is not None}):
        return 0
    # A debounced dispatch, or a person who cancels the job, may hold its row.
    locked = db.rows(
        f"SELECT id, status NOT {_UNFINISHED} FROM {by_ids(db.tables.jobs, next_up)}"
        f" WHERE {_is_in_line('j')} FOR UPDATE SKIP LOCKED"
    )
    if holders := {job_id: next_up.pop(job_id) for job_id, _ in locked}:
        _hand_over(db, holders)
        _block(db, {job_id: holders[job_id] for job_id, is_buried in locked if is_buried})
    for key in next_up.values():
        _pass_over_the_ended(db, key)
    return len(holders)


def _hand_over(db: Session, keys: Mapping[int, int]) -> None:
    db.defer(
        f"UPDATE {by_ids(db.tables.jobs, keys)}"
        f" SET available_at = GREATEST({NOW}, COALESCE({whole_second('not_before')}, {NOW}))"
        f" WHERE available_at = {PARKED}"
    )
    _remove_waiters(db, keys)
    holder = f"ELT(FIELD(hash, {id_list(keys.values())}), {id_list(keys)})"
    _update_keys(db, keys.values(), f"job_id = {holder}, held_until = NULL, blocked = 0")


def _pass_over_the_ended(db: Session, key: int) -> None:
    """Drop the waiters that another program has ended or deleted, and have the key looked at again."""
    rows = db.rows(
        f"SELECT w.job_id, {_is_in_line('j')} FROM {db.tables.order_waiters} w FORCE INDEX (idx_key)"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = w.job_id"
        f" WHERE w.hash = {key:d} ORDER BY w.job_id LIMIT {PAGE}"
    )
    kept = next((job_id for job_id, unfinished in rows if unfinished), None)
    if kept is None and len(rows) == PAGE:
        kept = rows[-1][0]  # to carry the mark
    _remove_waiters(db, [job_id for job_id, unfinished in rows if not unfinished and job_id != kept])
    if kept is not None:
        _mark(db, [kept], True)


def _lock(db: Session, keys: Collection[int]) -> None:
    rows = ",".join(f"({key:d})" for key in sorted(set(keys)))
    db.defer(f"INSERT INTO {db.tables.order_keys} (hash) VALUES {rows} ON DUPLICATE KEY UPDATE hash = hash")


def _update_keys(db: Session, keys: Collection[int], assignments: str) -> None:
    db.defer(f"UPDATE {by_ids(db.tables.order_keys, set(keys), 'hash')} SET {assignments}")


def _mark(db: Session, ids: Collection[int], value: bool) -> None:
    db.defer(f"UPDATE {by_ids(db.tables.order_waiters, ids, 'job_id')} SET marked = {value:d}")


def _remove_waiters(db: Session, ids: Collection[int]) -> None:
    if ids:
        db.defer(f"DELETE j FROM {by_ids(db.tables.order_waiters, ids, 'job_id')}")


def any_marked(db: Session) -> str:
    """A FROM clause for the waiters that `marked` returns."""
    return f"{db.tables.order_waiters} FORCE INDEX (idx_marked) WHERE marked = 1"


def any_in_use(db: Session) -> list[str]:
    """FROM clauses for the keys that are held, or are about to be."""
    return [db.tables.order_keys, any_marked(db)]


def key_in_hex(db: Session, ids: Collection[int]) -> str:
    """SQL for a job's key, as `hashed_from_hex` takes it."""
    return "HEX(order_key)"


def next_jobs(db: Session, keys: Collection[int]) -> str:
    """A query for the ids of the jobs that would get these keys if a worker passed them on."""
    return (
        f"SELECT {_first_waiter(db, 'wanted')} AS id"
        f" FROM {by_ids(db.tables.order_keys, keys, 'hash', optional=True)}"
        f" LEFT JOIN {db.tables.jobs} holder ON holder.id = j.job_id"
        f" WHERE {_is_free()} OR {_HOLDER_HAS_EXPIRED} LIMIT {len(keys):d}"
    )


def next_up(db: Session, keys: Collection[int]) -> set[int]:
    return {job_id for (job_id,) in db.rows(next_jobs(db, keys))}
