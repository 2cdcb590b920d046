"""Replacing the payload of a job that waits.

That locks the job's row, maybe in a caller's long transaction, so it must never strike a job that runs.
A dispatch holds the job's unique key while it looks and replaces, and a claim takes the same key, or passes
the job by. A worker that is passed by too long asks for the job, and dispatches then leave it alone.
"""

from collections.abc import Collection
from typing import NamedTuple

from queuety.db.session import Session, binary, by_ids, later, whole_second
from queuety.features import follow_ups
from queuety.features.expiry import sql as expiries
from queuety.features.ordering import sql as order_keys
from queuety.features.tags import sql as tags
from queuety.features.unique.sql import keys
from queuety.jobs.sql import conditions, table
from queuety.jobs.sql.conditions import BURIED, FAILED, PARKED, PENDING
from queuety.jobs.sql.rows import DEBOUNCE_KEY, hold
from queuety.limits.sql import gates
from queuety.models import NewJob

_MOST_CANCELLED = 100  # in a row
_ASKED = "debounce:"
_HAS_OWN_KEY = f"LEFT(j.order_key, {len(DEBOUNCE_KEY)}) = '{DEBOUNCE_KEY}'"


class Earlier(NamedTuple):
    own_key: str | None
    has_given_up: bool  # it is buried or cancelled


def earlier(db: Session, job_id: int) -> Earlier | None:
    """None unless this session sees such a debounced job."""
    rows = db.rows(
        f"SELECT IF({_HAS_OWN_KEY}, CONVERT(order_key USING ascii), NULL), status IN ({BURIED}, {FAILED})"
        f" FROM {db.tables.jobs} j WHERE id = {job_id:d} AND debounce_until IS NOT NULL"
    )
    return Earlier(*rows[0]) if rows else None


def superseded(db: Session, ids: Collection[int]) -> list[int]:
    """Those of these jobs whose unique key has gone to a later one, and that no other job waits for."""
    rows = db.rows(
        f"SELECT j.id, later.id, IF({_HAS_OWN_KEY}, NULL, CONVERT(j.order_key USING utf8mb4))"
        f" FROM {_with_later(db, ids)} AND NOT EXISTS (SELECT 1"
        f"  FROM {db.tables.jobs} waiting FORCE INDEX (idx_depends) WHERE waiting.depends_on = j.id)"
    )
    return [
        job_id
        for job_id, later_id, key in rows
        if key is None or order_keys.first_waiter(db, key) in (None, later_id)
    ]


def with_successors(db: Session, ids: Collection[int]) -> list[int]:
    return [job_id for (job_id,) in db.rows(f"SELECT j.id FROM {_with_later(db, ids)}")]


def _with_later(db: Session, ids: Collection[int]) -> str:
    return (
        f"{by_ids(db.tables.jobs, ids)}"
        f" STRAIGHT_JOIN {db.tables.unique_keys} k ON k.hash = CONVERT(j.payload_hash USING ascii)"
        f" STRAIGHT_JOIN {db.tables.jobs} later ON later.id = k.job_id"
        f" WHERE later.id > j.id AND later.status <> {FAILED}"
    )


def mark_superseded_by(db: Session, ids: Collection[int]) -> None:
    """The jobs that came before these and have given up, unless another transaction is changing them.

    A cancelled job supersedes none, so it looks past those.
    """
    has_run = f"AND j.status <> {FAILED}"
    for _ in range(_MOST_CANCELLED):
        found = db.rows(
            f"SELECT earlier.id, earlier.is_superseded, earlier.status = {FAILED}"
            f" FROM {by_ids(db.tables.jobs, ids)} STRAIGHT_JOIN {db.tables.jobs} earlier"
            f" ON earlier.id = j.supersedes WHERE earlier.status IN ({BURIED}, {FAILED}) {has_run}"
        )
        unmarked = hold(db, [job_id for job_id, is_marked, _ in found if not is_marked], skip_locked=True)
        mark_superseded(db, unmarked, only_if_ended=True)
        ids, has_run = [job_id for job_id, _, is_cancelled in found if is_cancelled], ""
        if not ids:
            return


def mark_superseded(db: Session, ids: Collection[int], *, only_if_ended: bool) -> None:
    if ids:
        ended = f"WHERE status IN ({BURIED}, {FAILED})" if only_if_ended else ""
        db.execute(f"UPDATE {by_ids(db.tables.jobs, ids)} SET is_superseded = 1 {ended}")


def is_replaceable(db: Session, job_id: int, job: NewJob) -> bool | None:
    """None if this session sees no such job."""
    rows = db.rows(
        f"SELECT {_waits(db, job_id, job)} AND NOT EXISTS (SELECT 1 FROM {db.tables.gates} WHERE name = %s)"
        f" FROM {db.tables.jobs} j WHERE id = {job_id:d}",
        (f"{_ASKED}{job_id:d}",),
    )
    return bool(rows[0][0]) if rows else None


def replace(db: Session, job_id: int, job: NewJob) -> bool:
    """Returns whether the job was still waiting. It starts over, with a new idempotency key."""
    waits = _waits(db, job_id, job)
    rows = db.rows(
        f"SELECT is_encrypted, follow_up FROM {db.tables.jobs} j WHERE id = {job_id:d} AND {waits} FOR UPDATE"
    )
    if not rows:
        return False
    ((was_encrypted, follow_up),) = rows
    if follow_up:  # its tags are how those who wait for this call know it
        follow_ups.before_replace(db, job_id)
        tags.replace(db, job_id, job.tags)
    db.execute(
        f"UPDATE {db.tables.jobs} SET payload = %s, payload_types = %s, metadata = %s,"
        f" concurrency_group = %s, checked = {job.checked:d}, error_message = NULL, progress = NULL,"
        f" is_encrypted = {job.is_encrypted:d},"
        f" nonce = {table.new_nonce():d}, expires_at = {expiries.moment(job)},"
        # Each assignment sees those before it.
        f" debounce_until = IF(attempts, {later(job.debounce_max or 0)}, debounce_until), attempts = 0,"
        f" not_before = LEAST({later(job.delay)}, debounce_until),"
        f" available_at = IF(available_at = {PARKED}, available_at, {whole_second('not_before')})"
        f" WHERE id = {job_id:d}",
        (job.payload, job.types, job.metadata, job.limits.group),
    )
    expiries.watch(db, {job_id: job})
    if job.is_encrypted or was_encrypted:  # a rotation passes by a row that is plain, or has the new key
        keys.assign(db, job.unique_keys, job_id)
        keys.set_on_job(db, job.unique_keys, job_id)
    return True


def being_replaced(db: Session, ids: Collection[int]) -> set[int]:
    """Those of these locked jobs whose keys a dispatch holds. The keys of the others are ours from now on."""
    jobs: dict[str, int] = dict(
        db.rows(
            f"SELECT k.hash, j.id FROM {by_ids(db.tables.jobs, ids)} STRAIGHT_JOIN {db.tables.unique_keys} k"
            " ON k.hash = CONVERT(j.payload_hash USING ascii) WHERE k.job_id = j.id"
        )
    )
    ours = jobs and db.rows(
        f"SELECT hash FROM {db.tables.unique_keys} FORCE INDEX (PRIMARY)"
        " WHERE hash IN %s FOR UPDATE SKIP LOCKED",
        (tuple(jobs),),
    )
    return set(jobs.values()) - {jobs[key] for (key,) in ours or ()}


def ask_for(db: Session, ids: Collection[int]) -> None:
    """Have the next dispatch make a new job, so that a stream of them cannot keep these from starting."""
    if ids:
        gates.try_hold(db, [f"{_ASKED}{job_id:d}" for job_id in ids])


def _waits(db: Session, job_id: int, job: NewJob) -> str:
    """An update must not overtake the jobs that its order key has got since."""
    in_place = f"(order_key IS NULL OR {_HAS_OWN_KEY})"
    if job.order_key:
        in_place = f"order_key = {binary(job.order_key)} AND {order_keys.is_last(db, job_id, job.order_key)}"
    return (
        f"status = {PENDING} AND debounce_until IS NOT NULL AND NOT {conditions.has_expired()}"
        f" AND NOT (has_checkpoints OR is_durable) AND {in_place}"
    )
