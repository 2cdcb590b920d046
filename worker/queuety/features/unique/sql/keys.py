"""Unique keys, each with the job that was last dispatched with it.

A key may also have an *earlier* job: one that has dispatched its own successor, or has been retried in front
of a duplicate that waits for it. That one stands for the key again if the later job ends first.

The keys have a table of their own, which settling never touches, so a caller's open transaction holds up
no worker.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

from queuety.db.paging import Page
from queuety.db.server_errors import Withheld
from queuety.db.session import (
    PRECISELY_NOW,
    Args,
    Row,
    Session,
    by_ids,
    delete_by_key,
    later,
    marks,
    timestamp,
)
from queuety.jobs.sql import conditions, stopping
from queuety.jobs.sql.conditions import COMPLETED, PENDING, PROCESSING, STATUS
from queuety.models import JobStatus

_PAGE = 1000
_SWEPT = 500
_DIGITS_TOLD = 4
_LONGEST_RETRY_SECONDS = 24 * 3600
_IS_UNFINISHED = f"(j.status = {PROCESSING} OR j.status = {PENDING} AND NOT {conditions.has_expired()})"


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


def existing(db: Session, keys: Collection[str]) -> list[str]:
    """Those that have a row. The server is told only how each begins, since it may log its statements."""
    if not keys:
        return []
    alike = " OR ".join(["hash LIKE %s"] * len(keys))
    rows = db.rows(
        f"SELECT hash FROM {db.tables.unique_keys} FORCE INDEX (PRIMARY) WHERE {alike}",
        [f"{key[:_DIGITS_TOLD]}%" for key in keys],
    )
    return [key for (key,) in rows if key in keys]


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
        _upsert(db, page, "hash = hash")


def lock(db: Session, keys: Collection[str]) -> set[int]:
    """`hold` the keys, and return their latest jobs."""
    return {latest for latest, _ in lock_with_earlier(db, keys)}


def lock_with_earlier(db: Session, keys: Collection[str]) -> set[tuple[int, int | None]]:
    hold(db, keys)
    # One by one: a list of strings may be read as ranges, and each of those waits for the key next to it.
    one = f"(SELECT job_id, earlier_id FROM {db.tables.unique_keys} WHERE hash = %s FOR UPDATE)"
    rows = db.rows(" UNION ALL ".join([one] * len(keys)), list(keys))
    return {(latest, earlier) for latest, earlier in rows if latest}


def assign(db: Session, keys: Collection[str], job_id: int) -> None:
    """For keys that this transaction holds, so that nothing is inserted."""
    _upsert(db, keys, f"job_id = {job_id:d}")


def assign_earlier(db: Session, keys: Collection[str], job_id: int) -> None:
    _upsert(db, keys, f"earlier_id = {job_id:d}")


def note_retry(db: Session, keys: Collection[str]) -> None:
    _upsert(db, keys, f"retried_at = {PRECISELY_NOW}")


def retried_since(db: Session, keys: Collection[str], moment: datetime) -> dict[str, int]:
    """Each with its latest job."""
    return dict(
        db.rows(
            f"SELECT hash, job_id FROM {db.tables.unique_keys}"
            f" WHERE hash IN %s AND retried_at >= {timestamp(moment)}",
            (tuple(keys),),
        )
    )


def _upsert(db: Session, keys: Collection[str], change: str) -> None:
    db.execute(f"INSERT INTO {_rows(db, keys)} ON DUPLICATE KEY UPDATE {change}", list(keys))


def _rows(db: Session, keys: Collection[str]) -> str:
    return f"{db.tables.unique_keys} (hash) VALUES {','.join(['(%s)'] * len(keys))}"


def given_up_by(db: Session, ids: Collection[int]) -> dict[int, list[str]]:
    """The keys of those of these jobs that have ended or expired.

    PHP Queuety hashes a payload without its handler, and has no rows here.
    """
    rows = db.rows(
        f"SELECT id, {stopping.UNIQUE_KEYS} FROM {by_ids(db.tables.jobs, ids)}"
        f" WHERE NOT ({_IS_UNFINISHED}) AND payload_hash <> SHA2(payload, 256)"
    )
    return {job_id: own.split() for job_id, own in rows}


def unfinished_holders(db: Session, keys: Collection[str]) -> set[tuple[str, int]]:
    """Pairs of a key and its latest or earlier job."""
    reads = [
        f"SELECT k.hash, j.id FROM {db.tables.unique_keys} k STRAIGHT_JOIN {db.tables.jobs} j"
        f" ON j.id = k.{column} WHERE k.hash IN %s AND {_IS_UNFINISHED}"
        for column in ("job_id", "earlier_id")
    ]
    return set(db.rows(" UNION ALL ".join(reads), [tuple(keys)] * len(reads)))


def set_on_job(db: Session, keys: Sequence[str], job_id: int) -> None:
    db.execute(
        f"UPDATE {db.tables.jobs} SET payload_hash = %s, more_keys = %s WHERE id = {job_id:d}",
        (keys[0], " ".join(keys[1:]) or None),
    )


def status_unless_expired(db: Session, job_id: int, *, hold_back: bool = False) -> str | None:
    """A job that has expired counts as cancelled, also before maintenance has come to it."""
    expired = f"status = {PENDING} AND {conditions.has_expired()}"
    locking = "LOCK IN SHARE MODE" if hold_back else ""
    rows = db.rows(f"SELECT {expired}, {STATUS} FROM {db.tables.jobs} j WHERE id = {job_id:d} {locking}")
    return next((JobStatus.CANCELLED if is_expired else str(found) for is_expired, found in rows), None)


def of_ended_jobs(db: Session, start: Row | None) -> Page:
    """Keys whose job has ended and stopped. One that a dispatch holds is passed over.

    A debounced job that may yet be retried keeps its keys, so that the next dispatch supersedes it.
    So does a job whose retry may still be going through other jobs.
    """
    rows = _whether_over(db, f"k.hash > %s ORDER BY k.hash LIMIT {_SWEPT}", start or ("",))
    deleted = 0
    ended = tuple(key for key, is_over in rows if is_over)
    locked = ended and db.rows(
        f"SELECT hash FROM {db.tables.unique_keys} FORCE INDEX (PRIMARY)"
        " WHERE hash IN %s FOR UPDATE SKIP LOCKED",
        (ended,),
    )
    if locked:
        # A dispatch or a retry may have come in between.
        again = _whether_over(db, "k.hash IN %s", (tuple(key for (key,) in locked),))
        # One by one: a list of strings is read as ranges, and each of those waits for the key next to it.
        one = f"{delete_by_key(db.tables.unique_keys)} WHERE hash = %s"
        deleted = sum(db.execute(one, (key,)) for key, is_over in again if is_over)
    return Page(deleted, rows[-1][:1] if len(rows) == _SWEPT else None)


def _whether_over(db: Session, condition: str, args: Args) -> Sequence[Row]:
    return db.rows(
        f"SELECT k.hash, COALESCE(j.status NOT IN ({PENDING}, {PROCESSING})"
        f"  AND (j.debounce_until IS NULL OR j.status = {COMPLETED}), 1)"
        f"  AND COALESCE(e.status NOT IN ({PENDING}, {PROCESSING}), 1)"
        f"  AND COALESCE(k.retried_at < {later(-_LONGEST_RETRY_SECONDS)}, 1)"
        f"  AND NOT {stopping.exists(db, 's.job_id = k.job_id')}"
        f" FROM {db.tables.unique_keys} k LEFT JOIN {db.tables.jobs} j ON j.id = k.job_id"
        f" LEFT JOIN {db.tables.jobs} e ON e.id = k.earlier_id WHERE {condition}",
        args,
    )
