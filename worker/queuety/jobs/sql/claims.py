"""Taking claims, and reading them. A row is ours only while the attempt that we recorded is its own."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from itertools import takewhile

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
from queuety.jobs.sql import outbox, stopping
from queuety.jobs.sql.conditions import OURS, PENDING, PROCESSING
from queuety.jobs.sql.lanes import (
    HEAD,
    Head,
    Position,
    Start,
    at_or_after,
    front_of,
    in_order,
    startable,
)
from queuety.jobs.sql.table import NONCE
from queuety.models import MAX_PAYLOAD_BYTES, MAX_PREFETCHED_BYTES, Claim, Limits

# Other programs are not bound by our limit at dispatch. Past this a payload is not even fetched.
MAX_READ_BYTES = 8 * MAX_PAYLOAD_BYTES
_WAITED = seconds_between("GREATEST(available_at, COALESCE(not_before, available_at))", PRECISELY_NOW)
_JUST_NOW_SECONDS = 30
# A worker starts a claim that is older than this only after it has checked that the claim still holds.
START_SECONDS = 0.2


def _candidate(db: Session) -> str:
    # A member may have been added or retried by a transaction that was open when its batch was cancelled.
    cancelled = (
        f"IF(member_of, (SELECT 1 FROM {db.tables.batch_cancels} c WHERE c.batch_id = member_of), NULL)"
    )
    same = "(s.job_id = j.id OR s.payload_hash = j.payload_hash)"
    is_stopping = f"(SELECT 1 FROM {stopping.held(db)} AND {same} LIMIT 1)"
    return packed(
        f"{HEAD}, LEAST(attempts + 1, 255), max_attempts, max_neighbours, {_WAITED}, metadata, run_id,"
        f" member_of, has_checkpoints OR has_committed, claimed_at IS NOT NULL, {NONCE}, {cancelled},"
        f" payload_types, IF(claimed_at IS NULL AND j.payload_hash IS NULL, NULL, {is_stopping})"
    )


def _payload_within(size: int) -> str:
    return f"IF(LENGTH(payload) > {size}, NULL, payload)"


_PAYLOAD = _payload_within(MAX_READ_BYTES)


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
    batch_is_cancelled: bool | None
    types: str | None
    is_still_stopping: bool | None


class Terms(Struct, frozen=True):
    """What a claim writes on the row, so that any process can count it and settle it."""

    limits: Limits | None  # None where the row's own are complete
    max_attempts: int
    retry_delay: float
    has_failed_hook: bool
    passes_key_on: bool = False  # by the job's definition, for a row that does not say


def lock_next(db: Session, queue: str, count: int, start: Start | None) -> list[Candidate]:
    """Lock the ready rows that are next in order. Like the other locks here, it skips other claims' rows."""
    ready, args = in_order(db, queue, count, start, startable(db))
    return _candidates(
        queue, db.rows(f"SELECT {_candidate(db)}, {_PAYLOAD} {ready} FOR UPDATE SKIP LOCKED", args)
    )


def lock_first_of(db: Session, heads: Sequence[Head], count: int, among: Among) -> list[Candidate]:
    """Lock the first `count` of these rows of one queue that are still ready."""
    rows = db.rows(
        f"SELECT {_candidate(db)}, {_PAYLOAD} FROM {by_ids(db.tables.jobs, (head.id for head in heads))}"
        f" WHERE status = {PENDING} AND available_at <= {NOW} AND {startable(db)}{among}"
        f" LIMIT {count:d} FOR UPDATE SKIP LOCKED"
    )
    return _candidates(heads[0].queue, rows)


def lock_prefetch(
    db: Session, lane: Head, count: int, among: Among, start: Position | None
) -> list[Candidate]:
    """Lock the first rows of a lane. One that must run alone comes alone."""

    def lock(count: int, payload: str) -> list[Candidate]:
        front, args = front_of(db, lane, among + at_or_after(start), count)
        return _candidates(
            lane.queue, db.rows(f"SELECT {_candidate(db)}, {payload} {front} FOR UPDATE SKIP LOCKED", args)
        )

    # Payloads are fetched apart, since the server reads each one that a query names, however large.
    rows = lock(count, "NULL")
    leading = list(takewhile(lambda row: not row.head.alone, rows))
    if len(leading) < 2:
        return lock(1, _PAYLOAD) if rows else []
    found = db.rows(
        f"SELECT id, {_payload_within(MAX_PREFETCHED_BYTES)} FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE id IN ({id_list(row.head.id for row in leading)})"
    )
    payloads = {int(job_id): payload for job_id, payload in found}
    if large := [job_id for job_id in payloads if payloads[job_id] is None]:  # written by another program
        db.execute(f"UPDATE {db.tables.jobs} SET run_alone = 1 WHERE id IN ({id_list(large)})")
        return lock_prefetch(db, lane, count, among, start)
    return [replace(row, payload=payloads[row.head.id]) for row in leading]


def _candidates(queue: str, rows: Sequence[Row]) -> list[Candidate]:
    found = []
    for columns, payload in rows:
        values = unpack(columns)
        *head, attempt, most, neighbours, waited = values[:-9]
        found.append(
            Candidate(
                Head.of(queue, head), attempt, most, neighbours, max(waited or 0, 0), payload, *values[-9:]
            )
        )
    return found


def take(db: Session, claims: Sequence[Claim], terms: Terms, worker: str) -> None:
    """Write claims on rows that are locked. They are all at one attempt, and are one prefetch or none."""
    first, ids = claims[0], id_list(claim.id for claim in claims)
    token = f"{first.token:d}"
    if claims[-1].token != first.token:
        token += f" + ELT(FIELD(id, {ids}), {id_list(claim.token - first.token for claim in claims)}) DIV 1"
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


def sole_claims(db: Session, ids: Collection[int]) -> dict[int, int | None]:
    """For each of these jobs that a worker of ours holds: the token, or None while others share it."""
    rows = db.rows(f"SELECT id, claim_token, claim_batched FROM {by_ids(db.tables.jobs, ids)} WHERE {OURS}")
    shared = set()
    if prefetches := {token for _, token, prefetched in rows if prefetched}:
        counts = db.rows(
            f"SELECT claim_token, COUNT(*) FROM {db.tables.jobs} FORCE INDEX (idx_status_completed)"
            f" WHERE {OURS} AND claim_token IN ({id_list(prefetches)}) GROUP BY claim_token"
        )
        shared = {token for token, count in counts if count > 1}
    return {job_id: None if token in shared else token for job_id, token, _ in rows}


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
