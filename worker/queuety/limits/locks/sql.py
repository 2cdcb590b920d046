"""Locks that running jobs hold, and the jobs that wait for them."""

import hashlib
import math
import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from queuety.db.session import NOW, PRECISELY_NOW, Session, by_ids, id_list, id_span, marks
from queuety.jobs.sql import outbox, stopping
from queuety.jobs.sql.conditions import OURS, PARKED, PENDING
from queuety.limits.sql import gates
from queuety.models import Claim, JobStatus, Reason, fold

_PAGE = 500
# Expiry has whole seconds, and a holder may live for up to a second after its last renewal.
_LEAST_EXPIRY = f"{NOW} + INTERVAL hold_seconds + 2 SECOND"
_EXPIRY = f"{_LEAST_EXPIRY} + INTERVAL hold_seconds DIV 10 SECOND"  # so that it is seldom rewritten
_BATCH_ID = re.compile(r'"batch_id":(\d{1,19})')  # as in the payload of a batch's callback
_LONGEST = 255
_HASHED = "queuety:sha256:"
_THROTTLE = "throttle_exceptions:"


@dataclass(frozen=True, slots=True)
class LockKey:
    """Where a user's key lives in the locks table, which PHP Queuety shares.

    A key that PHP can hold is stored as it is, so that the two exclude each other, and it ignores case.
    Any other key is stored as a hash. So is one that the table's collation takes for a different key that
    is there already: it also ignores accents, and holds all emoji equal.
    """

    plain: str | None
    hashed: str
    gate: str

    @classmethod
    def of_lock(cls, key: str) -> Self:
        return cls._of(Reason.LOCK, key, reserved=fold(key).startswith((_HASHED, _THROTTLE)))

    @classmethod
    def of_throttle(cls, key: str) -> Self:
        return cls._of(Reason.THROTTLE, _THROTTLE + key, reserved=False)

    @classmethod
    def _of(cls, kind: Reason, key: str, *, reserved: bool) -> Self:
        storable = len(key) <= _LONGEST and not reserved and key.encode(errors="replace").decode() == key
        gate = gates.for_key(kind, fold(key) if storable else key)
        return cls(key if storable else None, _HASHED + hashlib.sha256(gate.encode()).hexdigest(), gate)

    @property
    def usual(self) -> str:
        """The `lock_key` of its row, unless the collation takes that for another key."""
        return self.hashed if self.plain is None else self.plain


@dataclass(frozen=True, slots=True)
class Holder:
    stored_key: str
    token: int | None  # None for PHP


@dataclass(frozen=True, slots=True)
class Wanted:
    key: LockKey
    job_id: int
    token: int
    hold_seconds: float | None


def locate(db: Session, key: LockKey) -> str:
    """The `lock_key` of this key's row, or the one to insert if it has none."""
    if key.plain is None:
        return key.hashed
    rows = db.rows(
        f"SELECT lock_key FROM {db.tables.locks} WHERE lock_key IN (%s, %s)", (key.plain, key.hashed)
    )
    for (stored,) in rows:
        if stored == key.hashed or fold(stored) == fold(key.plain):
            return str(stored)
    return key.hashed if rows else key.plain


def holders(db: Session, keys: Collection[LockKey]) -> dict[str, Holder]:
    """By gate, for those of the locks that are taken. Their gates must be held."""
    names = {name for key in keys for name in (key.usual, key.hashed)}
    rows = db.rows(
        f"SELECT lock_key, claim_token FROM {db.tables.locks} l"
        f" WHERE lock_key IN ({marks(names)}) AND NOT {_lapsed(db)}",
        list(names),
    )
    found = {fold(stored): Holder(stored, token) for stored, token in rows}
    return {
        key.gate: holder for key in keys if (holder := found.get(key.hashed) or found.get(fold(key.usual)))
    }


def is_needed(db: Session, claim: Claim, holder: Holder) -> bool:
    """Whether something would take this job for done if it were skipped, or the holder does no work."""
    reasons = [
        f"EXISTS (SELECT 1 FROM {db.tables.jobs} WHERE id = {claim.id:d} AND order_key IS NOT NULL)",
        f"EXISTS (SELECT 1 FROM {db.tables.jobs} FORCE INDEX (idx_depends) WHERE depends_on = {claim.id:d})",
        stopping.exists(db, f"s.claim_token = {holder.token or -1:d}"),
    ]
    if named := _BATCH_ID.search(claim.payload or ""):
        reasons.append(
            f"EXISTS (SELECT 1 FROM {db.tables.job_batches}"
            f" WHERE id = {int(named[1]):d} AND {claim.id:d} IN (success_job, finish_job))"
        )
    return bool(db.rows(f"SELECT {' OR '.join(reasons)}")[0][0])


def acquire(db: Session, wanted: Sequence[Wanted]) -> dict[str, Holder]:
    """Take locks that `holders` found free, and return who has each by gate: PHP may have got in first."""
    if _insert(db, [(each.key.usual, each) for each in wanted]) == len(wanted):
        return {each.key.gate: Holder(each.key.usual, each.token) for each in wanted}
    return {each.key.gate: _acquire_contested(db, each) for each in wanted}


def _acquire_contested(db: Session, wanted: Wanted) -> Holder:
    """The row in the way may be a lock that has lapsed, or that of another key which collates alike."""
    while True:
        stored = locate(db, wanted.key)
        rows = db.rows(
            f"SELECT claim_token, {_lapsed(db)} FROM {db.tables.locks} l WHERE lock_key = %s", (stored,)
        )
        if rows:
            token, lapsed = rows[0]
            if token == wanted.token or not lapsed:
                return Holder(stored, token)
            _delete_lapsed(db, stored, token)
        elif _insert(db, [(stored, wanted)]):
            return Holder(stored, wanted.token)


def _insert(db: Session, locks: Sequence[tuple[str, Wanted]]) -> int:
    args: list[object] = []
    for stored, wanted in locks:
        seconds = None if wanted.hold_seconds is None else math.ceil(wanted.hold_seconds)
        args += (stored, secrets.token_hex(16), wanted.job_id, wanted.token, wanted.key.gate, seconds)
    return db.execute(
        f"INSERT IGNORE INTO {db.tables.locks}"
        " (lock_key, owner, job_id, claim_token, gate, hold_seconds, acquired_at, expires_at)"
        f" VALUES {','.join([f'(%s, %s, %s, %s, %s, %s, {NOW}, {_EXPIRY})'] * len(locks))}",
        args,
    )


def _lapsed(db: Session) -> str:
    """SQL that is true of a lock `l` that no longer binds.

    One of ours outlasts its expiry while the database was away, until its holder could have renewed it.
    """
    return (
        f"COALESCE(IF(l.job_id IS NULL, l.expires_at <= {NOW},"
        f" NOT EXISTS (SELECT 1 FROM {db.tables.jobs} j"
        f"  WHERE j.id = l.job_id AND j.claim_token = l.claim_token AND {OURS}"
        f"  AND {outbox.has_no_result(db)}) AND NOT {_is_stopping(db)}"
        f" OR EXISTS (SELECT 1 FROM {db.tables.witness}"
        f"  WHERE stamped_at >= l.expires_at AND steady_since + INTERVAL 5 SECOND <= {PRECISELY_NOW})), 0)"
    )


def _is_stopping(db: Session) -> str:
    return stopping.exists(db, "s.job_id = l.job_id AND s.claim_token = l.claim_token")


def _delete_lapsed(db: Session, stored: str, token: int | None) -> None:
    db.execute(
        f"DELETE FROM {db.tables.locks} WHERE lock_key = %s AND claim_token <=> %s"
        f" AND (claim_token IS NOT NULL OR expires_at <= {NOW})",
        (stored, token),
    )


def wait_for(db: Session, waiters: Sequence[tuple[Holder, int]]) -> None:
    """Have these jobs woken, each when that lock is freed."""
    if waiters:
        db.defer(
            f"INSERT IGNORE INTO {db.tables.lock_waiters} (lock_key, job_id)"
            f" VALUES {','.join(['(%s, %s)'] * len(waiters))}",
            [arg for holder, job_id in waiters for arg in (holder.stored_key, job_id)],
        )


def renew(db: Session, job_ids: Collection[int], tokens: Collection[int]) -> None:
    rows = db.rows(
        f"SELECT lock_key FROM {db.tables.locks} FORCE INDEX (idx_job) WHERE job_id IN ({id_list(job_ids)})"
        f" AND claim_token IN ({id_list(tokens)}) AND expires_at < {_LEAST_EXPIRY} FOR UPDATE SKIP LOCKED"
    )
    if rows:
        db.execute(
            f"UPDATE {db.tables.locks} SET expires_at = {_EXPIRY} WHERE lock_key IN %s",
            (tuple(key for (key,) in rows),),
        )


def release(db: Session, job_ids: Collection[int]) -> None:
    """Free the locks of jobs whose claims this transaction ends."""
    theirs = f"{db.tables.locks} FORCE INDEX (idx_job) WHERE job_id IN ({id_list(job_ids)})"
    if held := db.rows(f"SELECT gate, lock_key FROM {theirs}"):
        gates.reopen(db, *(gate for gate, _ in held))  # first, as in `acquire`: the gate, then the lock
        db.defer(f"DELETE j FROM {by_ids(db.tables.locks, job_ids, 'job_id', 'idx_job')}")
        awaited = db.rows(
            " UNION ALL ".join(
                [f"(SELECT lock_key FROM {db.tables.lock_waiters} WHERE lock_key = %s LIMIT 1)"] * len(held)
            ),
            [stored for _, stored in held],
        )
        for (stored,) in awaited:
            _wake_oldest(db, stored)


def release_lapsed(db: Session, job_ids: Collection[int] = ()) -> None:
    """Those of these jobs, or of any."""
    whose = f"IN ({id_list(job_ids)})" if job_ids else "IS NOT NULL"
    lapsed = db.rows(
        f"SELECT gate, lock_key, claim_token FROM {db.tables.locks} l FORCE INDEX (idx_job)"
        f" WHERE job_id {whose} AND {_lapsed(db)} LIMIT {_PAGE}"
    )
    gates.reopen(db, *(gate for gate, _, _ in lapsed))
    for _, stored, token in lapsed:
        _delete_lapsed(db, stored, token)
        _wake_oldest(db, stored)


def wake_forgotten(db: Session, after: str) -> str:
    """Wake a waiter of each lock that is free, a page at a time. Returns the next `after`.

    This covers locks that PHP freed, and a woken job that did not go on to take the lock.
    """
    rows = db.rows(
        "SELECT waiting.lock_key, COUNT(*), MAX(l.lock_key IS NULL"
        f" OR l.job_id IS NULL AND l.expires_at <= {NOW})"
        f" FROM (SELECT lock_key FROM {db.tables.lock_waiters} WHERE lock_key > %s"
        f"  ORDER BY lock_key LIMIT {_PAGE}) waiting"
        f" LEFT JOIN {db.tables.locks} l ON l.lock_key = waiting.lock_key"
        " GROUP BY waiting.lock_key ORDER BY waiting.lock_key",
        (after,),
    )
    for stored, _, free in rows:
        if free:
            _wake_oldest(db, stored)
    return str(rows[-1][0]) if sum(row[1] for row in rows) == _PAGE else ""


def _wake_oldest(db: Session, stored: str) -> None:
    rows = db.rows(
        f"SELECT w.job_id, j.status FROM {db.tables.lock_waiters} w"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = w.job_id WHERE w.lock_key = %s ORDER BY w.job_id LIMIT 50",
        (stored,),
    )
    for job_id, status in rows:
        if status == JobStatus.PROCESSING:
            continue  # it has been refused, and is about to be deferred
        db.execute(
            f"DELETE FROM {db.tables.lock_waiters} WHERE lock_key = %s AND job_id = %s", (stored, job_id)
        )
        if status == JobStatus.PENDING:
            # A debounced dispatch may hold the row. The job then comes back by its own delay.
            waits = f"id = {job_id:d} AND status = {PENDING} AND available_at < {PARKED}"
            if db.rows(f"SELECT 1 FROM {db.tables.jobs} WHERE {waits} FOR UPDATE SKIP LOCKED"):
                db.execute(
                    f"UPDATE {db.tables.jobs} SET available_at = LEAST(available_at, {NOW}),"
                    f" not_before = NULL WHERE {waits}"
                )
                return


def stop_waiting(db: Session, waiters: Sequence[tuple[Holder, int]]) -> None:
    """For jobs that got their locks unwoken: a later wake-up would cut their backoff short."""
    if not waiters:
        return
    one = "lock_key = %s AND job_id = %s"
    args = [arg for holder, job_id in waiters for arg in (holder.stored_key, job_id)]
    table = db.tables.lock_waiters
    for row in db.rows(
        f"SELECT lock_key, job_id FROM {table} WHERE {' OR '.join([one] * len(waiters))}", args
    ):
        db.defer(f"DELETE FROM {table} WHERE {one}", row)


def awaited_by(db: Session, job_id: int) -> tuple[str, int | None] | None:
    """The lock that a job waits for, and the job that holds it, unless PHP does."""
    rows = db.rows(
        f"SELECT lock_key, l.job_id FROM {db.tables.lock_waiters} w JOIN {db.tables.locks} l USING (lock_key)"
        " WHERE w.job_id = %s",
        (job_id,),
    )
    return rows[0] if rows else None


def any_in_use(db: Session) -> list[str]:
    """FROM clauses for the locks that our jobs hold or wait for."""
    return [f"{db.tables.locks} FORCE INDEX (idx_job) WHERE job_id IS NOT NULL", db.tables.lock_waiters]


def may_hold_any(db: Session, ids: Collection[int]) -> str:
    """SQL that is true if one of these jobs may hold a lock."""
    return f"(SELECT 1 FROM {db.tables.locks} FORCE INDEX (idx_job) WHERE job_id {id_span(ids)} LIMIT 1)"
