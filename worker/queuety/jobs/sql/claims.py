"""Taking claims, and reading them. A row is ours only while the attempt that we recorded is its own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import astuple, replace

from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Row,
    Session,
    by_ids,
    id_list,
    later,
    packed,
    seconds_between,
    unpack,
)
from queuety.jobs.payloads import opaque
from queuety.jobs.sql import lanes, outbox, stopping
from queuety.jobs.sql.conditions import IS_CALLED, IS_CANCELLED, OURS, PENDING, PROCESSING
from queuety.jobs.sql.lanes import Head, Start, head_columns, startable
from queuety.jobs.sql.table import NONCE
from queuety.models import MAX_PREFETCHED_BYTES, Claim, Limits

# Other programs are not bound by our limit at dispatch. Past this a payload is not even fetched.
MAX_READ_BYTES = opaque.MAX_BYTES
_WAITED = seconds_between("GREATEST(available_at, COALESCE(not_before, available_at))", PRECISELY_NOW)
_JUST_NOW_SECONDS = 30
# A worker hands back a prefetched claim that is older than this, and checks that any other still holds.
START_SECONDS = 0.2


def _candidate(db: Session) -> str:
    # A member may have been added or retried by a transaction that was open when its batch was cancelled.
    # A child's parent may have been cancelled by a transaction that the relay has yet to follow up.
    cancelled = (
        f"CASE WHEN member_of THEN (SELECT 1 FROM {db.tables.batch_cancels} c WHERE c.batch_id = member_of)"
        f" WHEN {IS_CALLED} THEN (SELECT {IS_CANCELLED} FROM {db.tables.jobs} p WHERE p.id = j.parent_id)"
        f" WHEN follow_up IS NOT NULL THEN (SELECT 1 FROM {db.tables.job_tags} t FORCE INDEX (idx_job)"
        f"  STRAIGHT_JOIN {db.tables.cancelled_tags} c ON c.tag = t.tag WHERE t.job_id = j.id LIMIT 1) END"
    )
    alike = "(s.job_id = j.id OR s.payload_hash IS NOT NULL AND j.payload_hash IS NOT NULL)"
    may_be_stopping = f"(SELECT 1 FROM {stopping.held(db)} AND {alike} LIMIT 1)"
    return packed(
        f"{head_columns(db)}, LEAST(attempts + 1, 255), max_attempts, max_neighbours, {_WAITED}, metadata,"
        f" run_id, member_of, has_checkpoints OR has_committed, claimed_at IS NOT NULL, {NONCE},"
        f" {cancelled}, payload_types,"
        f" IF(claimed_at IS NULL AND j.payload_hash IS NULL, NULL, {may_be_stopping}),"
        f" {IS_CALLED}, is_durable AND has_checkpoints, is_encrypted"
    )


def _columns(db: Session, *, prefetching: bool) -> str:
    """With many rows it leaves out the large payloads, which `with_payloads` reads where they are needed."""
    return f"{_candidate(db)}, {_payload_within(MAX_PREFETCHED_BYTES if prefetching else MAX_READ_BYTES)}"


def _payload_within(size: int) -> str:
    return f"IF(LENGTH(payload) > {size}, NULL, payload)"


class Among(StrEnum):
    """Which rows a claim considers, as SQL. A suspect was running when its worker crashed."""

    ALL = ""
    SUSPECTS = " AND max_neighbours IS NOT NULL"
    OTHERS = " AND max_neighbours IS NULL"


class Candidate(Struct, frozen=True):
    """A ready row that this transaction has locked."""

    head: Head
    attempt: int  # the one that a claim would be
    max_attempts: int
    max_neighbours: int | None
    waited: float
    payload: str | None
    metadata: str | None
    run_id: int | None
    batch_id: int | None
    has_saved: bool
    was_claimed: bool
    nonce: int
    is_called_off: bool | None
    types: str | None
    is_still_stopping: bool | None
    is_called: bool
    is_durable: bool
    is_encrypted: bool


class Terms(Struct, frozen=True):
    """What a claim writes on the row, so that any process can count it and settle it."""

    limits: Limits | None  # None where the row's own are complete
    max_attempts: int
    retry_delay: float
    has_failed_hook: bool
    passes_key_on: bool = False  # by the job's definition, for a row that does not say


def lock_next(
    db: Session, queue: str, count: int, start: Start | None, *, prefetching: bool
) -> Callable[[], tuple[list[Candidate], float]]:
    """Lock the ready rows that are next in order. Like the other locks here, it skips other claims' rows.

    It is deferred, and also gives the seconds that it took.
    """
    front = lanes.find_front(db, lanes.in_order(db, queue, 1, start, startable(db)))
    ready, args = lanes.from_front(db, queue, count)
    read = db.defer_rows(
        f"SELECT {_columns(db, prefetching=prefetching)} {ready} FOR UPDATE SKIP LOCKED", args
    )
    return lambda: (_candidates(db, queue, read.get()), front.seconds + read.seconds)


def lock_first_of(
    db: Session, heads: Sequence[Head], count: int, among: Among, *, prefetching: bool
) -> list[Candidate]:
    """Lock the first `count` of these rows of one queue that are still ready."""
    rows = db.rows(
        f"SELECT {_columns(db, prefetching=prefetching)}"
        f" FROM {by_ids(db.tables.jobs, (head.id for head in heads))}"
        f" WHERE status = {PENDING} AND available_at <= {NOW} AND {startable(db)}{among}"
        f" LIMIT {count:d} FOR UPDATE SKIP LOCKED"
    )
    return _candidates(db, heads[0].queue, rows)


def lock_front_of(db: Session, lane: Head, count: int, among: Among, *, prefetching: bool) -> list[Candidate]:
    """Lock the first rows of a lane."""
    if not lane.expired:
        lanes.find_front(db, lanes.front_of(db, lane, among, 1))
    front, args = lanes.front_of(db, lane, among + ("" if lane.expired else lanes.AT_FRONT), count)
    rows = db.rows(f"SELECT {_columns(db, prefetching=prefetching)} {front} FOR UPDATE SKIP LOCKED", args)
    return _candidates(db, lane.queue, rows)


def with_payloads(db: Session, rows: list[Candidate]) -> list[Candidate]:
    if not (large := [row.head.id for row in rows if row.payload is None]):
        return rows
    payloads = dict[int, str | None](
        db.rows(
            f"SELECT id, {_payload_within(MAX_READ_BYTES)} FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
            f" WHERE id IN ({id_list(large)})"
        )
    )
    return [replace(row, payload=payloads.get(row.head.id, row.payload)) for row in rows]


def _candidates(db: Session, queue: str, rows: Sequence[Row]) -> list[Candidate]:
    found = []
    for columns, payload in rows:
        values = unpack(columns)
        attempt, most, neighbours, waited = values[12:16]
        found.append(
            Candidate(
                Head.of(queue, values), attempt, most, neighbours, max(waited or 0, 0), payload, *values[16:]
            )
        )
    if unsure := [row.head.id for row in found if row.is_still_stopping]:
        held_back = stopping.holding_back(db, unsure)
        return [replace(row, is_still_stopping=row.head.id in held_back) for row in found]
    return found


def token_of(job_id: int, fetch_id: int) -> int:
    """A fetch has a random id, so that one statement can give each of its jobs a token of its own."""
    return fetch_id + job_id


def fetch_of(job_id: int, token: int) -> int:
    return token - job_id


def take(db: Session, claims: Sequence[Claim], terms: Terms, worker: str) -> None:
    """Write claims on rows that are locked. They are of one fetch and attempt, and all or none prefetched."""
    first, ids = claims[0], id_list([claim.id for claim in claims])
    token = f"id + {fetch_of(first.id, first.token):d}"
    limits = terms.limits
    db.defer(
        f"UPDATE {db.tables.jobs} SET status = {PROCESSING}, reserved_at = {NOW}, claimed_by = %s,"
        f" claimed_at = {PRECISELY_NOW},"
        f" attempts = {first.attempt:d}, claim_attempt = {first.attempt:d}, claim_token = {token},"
        f" claim_batched = {first.prefetched:d}, max_attempts = {terms.max_attempts:d}, retry_delay = %s,"
        f" has_failed_hook = {terms.has_failed_hook:d}"
        f"{', passes_key_on = COALESCE(passes_key_on, 1)' if terms.passes_key_on else ''}"
        f"{', concurrency_group = %s, concurrency_limit = %s, cost_units = %s' if limits else ''}"
        f" WHERE id IN ({ids})",
        (worker, terms.retry_delay, *(astuple(limits) if limits else ())),
    )


def tokens(db: Session, ids: Collection[int]) -> dict[int, int]:
    """The token of each of these jobs that is claimed."""
    rows = db.rows(
        f"SELECT id, claim_token FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(ids)}) AND {OURS}"
    )
    return {job_id: int(token) for job_id, token in rows}


def of_worker(db: Session, worker: str) -> dict[int, int]:
    """The token of each job that this worker holds, and has given no result for."""
    rows = db.rows(
        f"SELECT id, claim_token FROM {db.tables.jobs} j FORCE INDEX (idx_status_completed)"
        f" WHERE {OURS} AND claimed_by = %s AND {outbox.has_no_result(db)}",
        (worker,),
    )
    return {job_id: int(token) for job_id, token in rows}


def refresh(db: Session, ids: Collection[int], worker: str, older_than: float) -> None:
    """Keep PHP's sweep off these jobs. It passes over rows that are being settled, and never waits."""
    rows = db.rows(
        f"SELECT id FROM {db.tables.jobs} FORCE INDEX (PRIMARY) WHERE id IN ({id_list(ids)}) AND {OURS}"
        f" AND claimed_by = %s AND reserved_at < {later(-older_than)} FOR UPDATE SKIP LOCKED",
        (worker,),
    )
    if rows:
        stale = id_list(job_id for (job_id,) in rows)
        db.defer(f"UPDATE {db.tables.jobs} SET reserved_at = {NOW} WHERE id IN ({stale})")


def mark_started(db: Session, tokens: Mapping[int, int]) -> None:
    """These prefetched jobs are known to run, and from now on count as claimed singly."""
    rows = tokens and db.rows(
        f"SELECT id, claim_token FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(tokens)}) AND {OURS} FOR UPDATE SKIP LOCKED"
    )
    if ours := [job_id for job_id, token in rows or () if tokens[job_id] == token]:
        db.defer(f"UPDATE {db.tables.jobs} SET claim_batched = 0 WHERE id IN ({id_list(ours)})")


def single_tokens(db: Session, ids: Collection[int]) -> dict[int, int | None]:
    """For each of these jobs that a worker of ours holds: the token, or None while it is prefetched."""
    claimed = f"{by_ids(db.tables.jobs, ids)} WHERE {OURS}"
    return dict(db.rows(f"SELECT id, IF(claim_batched, NULL, claim_token) FROM {claimed}"))


def cancelled_among(db: Session, ids: Collection[int]) -> set[int]:
    """Those that have just been cancelled. Their rows may have been deleted or retried at once."""
    rows = db.rows(
        f"SELECT job_id FROM {by_ids(db.tables.logs, ids, 'job_id', 'idx_job')}"
        f" WHERE event = 'debug' AND created_at > {later(-_JUST_NOW_SECONDS)}"
        f" UNION ALL SELECT subject FROM {by_ids(db.tables.outbox, ids, 'subject', 'idx_subject')}"
        f" WHERE kind = '{outbox.Kind.CANCEL}'"
    )
    return {job_id for (job_id,) in rows}


def any_running(db: Session) -> list[str]:
    """FROM clauses for the jobs that run, anywhere."""
    return [f"{db.tables.jobs} FORCE INDEX (idx_status_completed) WHERE status = {PROCESSING}"]
