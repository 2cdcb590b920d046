"""A job's row as people are shown it, and as it is locked to be changed on their word."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from queuety.db.session import Row, Session, by_ids, id_list, in_utc
from queuety.jobs.sql.conditions import (
    COMPLETED,
    IS_WAITING,
    NOT_PHPS_OWN,
    PARKED_AT,
    PROCESSING,
    STATUS,
    blocks_its_key,
    has_status,
)
from queuety.models import INTERNAL_PREFIX, UNFINISHED

DEBOUNCE_KEY = f"{INTERNAL_PREFIX}debounce:"  # how the order key of such a job begins, if it was given none

_EPOCH = datetime(1970, 1, 1)
_COLUMNS = (
    f"id, queue, handler, {STATUS}, priority, attempts, max_attempts, created_at,"
    # Another program that makes a row ready early changes available_at alone.
    " COALESCE(IF(not_before < available_at + INTERVAL 1 SECOND, GREATEST(not_before, available_at), NULL),"
    "  available_at),"
    f" reserved_at, IF(status = {COMPLETED}, completed_at, failed_at), error_message, concurrency_group,"
    " concurrency_limit, cost_units, checked, depends_on, run_id, batch_id,"
    f" IF(status = {PROCESSING} AND claim_attempt = attempts, claimed_by, NULL),"
    f" NOT ({NOT_PHPS_OWN}), has_failed_hook, expires_at, CONVERT(order_key USING utf8mb4), debounce_until,"
    " member_of, has_checkpoints, max_neighbours, has_committed, is_superseded, is_resuming,"
    f" {blocks_its_key()}, parent_id, is_undo, is_durable, {IS_WAITING}, is_encrypted,"
    " payload_hash IS NOT NULL, follow_up"
)


class JobRow(Struct, frozen=True):
    id: int
    queue: str
    handler: str
    status: str
    priority: int
    attempts: int
    max_attempts: int
    created_at: datetime
    available_at: datetime
    reserved_at: datetime | None
    ended_at: datetime | None
    error: str | None
    concurrency_group: str | None
    concurrency_limit: int | None
    cost_units: int
    checked: bool
    after: int | None
    run_id: int | None
    php_batch_id: int | None
    worker: str | None
    phps_own: bool
    has_failed_hook: bool
    expires_at: datetime | None
    order_key: str | None
    debounce_until: datetime | None
    batch_id: int | None
    has_checkpoints: bool
    max_neighbours: int | None  # set since a crash: with how many other suspects it may run
    has_committed: bool
    is_superseded: bool
    is_resuming: bool
    blocks_its_key: bool
    parent_id: int | None
    is_undo: bool
    is_durable: bool
    is_waiting: bool
    is_encrypted: bool
    is_unique: bool
    follow_up: str | None

    @classmethod
    def of(cls, row: Row) -> "JobRow":
        # The driver gives a zero date, which another program may have written, as text.
        times = (_EPOCH if isinstance(value, str) else value for value in row[7:11])
        return cls(*map(in_utc, (*row[:7], *times, *row[11:])))

    @property
    def can_be_cancelled(self) -> bool:
        return self.status in UNFINISHED or bool(self.blocks_its_key)

    @property
    def has_debounce_key(self) -> bool:
        """In the place of an order key of the user's."""
        return (self.order_key or "").startswith(DEBOUNCE_KEY)

    @property
    def parked(self) -> bool:
        """Until the job that it runs after has completed, or it gets its order key."""
        return self.available_at == PARKED_AT


class Ties(Struct, frozen=True):
    """What features need of a job that is changed, as it was before. The outbox stores this as JSON."""

    id: int
    status: str
    parked: bool
    order_key: str | None
    batch_id: int | None
    run_id: int | None
    php_batch_id: int | None
    parent_id: int | None = None
    has_steps: bool = False

    @classmethod
    def of(cls, row: JobRow) -> "Ties":
        return cls(
            *(row.id, row.status, row.parked, row.order_key, row.batch_id, row.run_id, row.php_batch_id),
            *(row.parent_id, bool(row.has_checkpoints)),
        )

    @property
    def binds_others(self) -> bool:
        return bool(self.order_key or self.batch_id or self.run_id or self.parent_id or self.has_steps)


def read(db: Session, ids: Sequence[int]) -> list[JobRow]:
    """Those of the jobs that exist, in the order given."""
    found = {row.id: row for row in _select(db, ids, "")}
    return [found[job_id] for job_id in ids if job_id in found]


def lock(db: Session, ids: Collection[int], statuses: Collection[str]) -> list[JobRow]:
    """Those that still have one of these statuses. It waits for one row, but of several skips the locked."""
    return _select(db, ids, f"AND {has_status(statuses)} FOR UPDATE {'SKIP LOCKED' * (len(ids) > 1)}")


def having(db: Session, ids: Collection[int], statuses: Collection[str] = ()) -> list[int]:
    """Those of the jobs that have one of these statuses, or that exist at all."""
    rows = ids and db.rows(f"SELECT id FROM {by_ids(db.tables.jobs, ids)} WHERE {has_status(statuses)}")
    return [job_id for (job_id,) in rows or ()]


def hold(db: Session, ids: Collection[int], *, skip_locked: bool = False) -> list[int]:
    """Lock the jobs in the order of their ids, and return those that it has locked."""
    rows = ids and db.rows(
        f"SELECT id FROM {by_ids(db.tables.jobs, sorted(ids))} FOR UPDATE {'SKIP LOCKED' * skip_locked}"
    )
    return [job_id for (job_id,) in rows or ()]


def _select(db: Session, ids: Collection[int], rest: str) -> list[JobRow]:
    rows = ids and db.rows(
        f"SELECT {_COLUMNS} FROM {db.tables.jobs} j FORCE INDEX (PRIMARY) WHERE id IN ({id_list(ids)}) {rest}"
    )
    return [JobRow.of(row) for row in rows or ()]
