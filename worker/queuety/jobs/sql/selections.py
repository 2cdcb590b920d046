"""Jobs as a person picks them: by id, or by queue, handler, status and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from queuety.db.session import Args, Row, Session, all_given, id_list, in_utc
from queuety.features.batches.sql.members import State
from queuety.jobs.sql.conditions import (
    BURIED,
    COMPLETED,
    FAILED,
    IS_CANCELLED,
    NOT_PHPS_OWN,
    PARKED_AT,
    PROCESSING,
    STATUS,
)
from queuety.models import JobStatus

STATUSES = tuple(status.value for status in JobStatus if status is not JobStatus.FAILED)

_IS: dict[str, str] = {
    JobStatus.CANCELLED: IS_CANCELLED,
    JobStatus.FAILED: f"status = {FAILED} AND completed_at IS NULL",
}
_PAGE = 200
_EPOCH = datetime(1970, 1, 1)
_COLUMNS = (
    f"id, queue, handler, {STATUS}, priority, attempts, max_attempts, created_at,"
    # Another program that makes a row ready early changes available_at alone.
    " COALESCE(IF(not_before < available_at + INTERVAL 1 SECOND, GREATEST(not_before, available_at), NULL),"
    "  available_at),"
    f" reserved_at, IF(status = {COMPLETED}, completed_at, failed_at), error_message, concurrency_group,"
    " concurrency_limit, cost_units, checked, depends_on, run_id, {jobs}.batch_id,"
    f" IF(status = {PROCESSING} AND claim_attempt = attempts, claimed_by, NULL),"
    f" NOT ({NOT_PHPS_OWN}), has_failed_hook"
)


@dataclass(frozen=True, slots=True)
class Selection:
    ids: tuple[int, ...] = ()
    queues: tuple[str, ...] = ()
    handler: str | None = None
    statuses: tuple[str, ...] = ()
    since: datetime | None = None  # buried since, or for any other job dispatched since
    up_to_id: int | None = None
    tag: str | None = None
    batch_id: int | None = None

    def where(self) -> tuple[str, Args]:
        tests = {
            "id IN %s": self.ids,
            "queue IN %s": self.queues,
            "handler = %s": self.handler,
            f"IF(status = {BURIED}, COALESCE(failed_at, created_at), created_at) >= %s": self.since,
            "id <= %s": self.up_to_id,
            "member_of = %s": self.batch_id,
        }
        where, args = all_given(tests | {"tag = %s": self.tag and self.tag.encode()})
        statuses = " OR ".join(
            _IS.get(status) or f"status = '{JobStatus(status)}'" for status in self.statuses
        )
        return f"{where} AND ({statuses or 'TRUE'})", args

    def source(self, db: Session, index: str = "PRIMARY") -> tuple[str, str]:
        """A FROM clause, and the id as the column that its rows are in the order of."""
        jobs = f"STRAIGHT_JOIN {db.tables.jobs} FORCE INDEX (PRIMARY) ON id = job_id"
        if self.tag is not None:
            return f"{db.tables.job_tags} FORCE INDEX (PRIMARY) {jobs}", "job_id"
        if self.batch_id is None:
            return f"{db.tables.jobs} FORCE INDEX ({index})", "id"
        members, of_batch = f"{db.tables.batch_members} m", f"{jobs} AND m.batch_id = {self.batch_id:d}"
        if len(states := set(map(State.of, self.statuses))) == 1:
            return f"{members} FORCE INDEX (idx_state) {of_batch} AND state = {states.pop():d}", "job_id"
        return f"{members} FORCE INDEX (PRIMARY) {of_batch}", "job_id"

    @property
    def has_own_index(self) -> bool:
        return self.tag is not None or self.batch_id is not None


@dataclass(frozen=True, slots=True)
class JobRow:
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

    @classmethod
    def of(cls, row: Row) -> "JobRow":
        # The driver gives a zero date, which another program may have written, as text.
        times = (_EPOCH if isinstance(value, str) else value for value in row[7:11])
        return cls(*row[:7], *map(in_utc, times), *row[11:])

    @property
    def parked(self) -> bool:
        """Until the job that it runs after has completed, or its order key gives it the turn."""
        return self.available_at == PARKED_AT


def latest(db: Session, selection: Selection, count: int, before: int | None = None) -> list[JobRow]:
    """`before` is the last job of the page before."""
    where, args = selection.where()
    # Within a status this index is in the order of ids, or for completed jobs in that of completion.
    by_status = len(selection.statuses) == 1 and not (selection.ids or selection.has_own_index)
    source, key = selection.source(db, "idx_status_completed" if by_status else "PRIMARY")
    by_completion = by_status and selection.statuses[0] in (JobStatus.COMPLETED, JobStatus.CANCELLED)
    if before is not None and by_completion and (moment := _completed_at(db, before)):
        where += f" AND (completed_at < %s OR completed_at = %s AND id < {before:d})"
        args = (*args, moment, moment)
    elif before is not None:
        where += f" AND {key} < {before:d}"
    rows = db.rows(
        f"SELECT {_COLUMNS.format(jobs=db.tables.jobs)} FROM {source} WHERE {where}"
        f" ORDER BY {'completed_at DESC, ' * by_status}{key} DESC LIMIT {count:d}",
        args,
    )
    return [JobRow.of(row) for row in rows]


def _completed_at(db: Session, job_id: int) -> object:
    rows = db.rows(f"SELECT completed_at FROM {db.tables.jobs} WHERE id = {job_id:d}")
    return rows[0][0] if rows else None


def count(db: Session, selection: Selection) -> tuple[int, int | None]:
    """How many there are that we may change, and the highest of their ids."""
    where, args = selection.where()
    source = selection.source(db)[0] if selection.has_own_index else db.tables.jobs
    ((number, highest),) = db.rows(
        f"SELECT COUNT(*), MAX(id) FROM {source} WHERE {where} AND {NOT_PHPS_OWN}", args
    )
    return number, highest


def page(db: Session, selection: Selection, after_id: int) -> tuple[list[int], int | None]:
    """The next jobs that we may change, and the `after_id` of the page that follows.

    They are found with no lock, so that this never waits for a dispatch that is not yet committed.
    """
    where, args = selection.where()
    source, key = selection.source(db)
    found = db.rows(
        f"SELECT id FROM {source} WHERE {where} AND {NOT_PHPS_OWN} AND {key} > {after_id:d}"
        f" ORDER BY {key} LIMIT {_PAGE}",
        args,
    )
    ids = [job_id for (job_id,) in found]
    return ids, ids[-1] if len(ids) == _PAGE else None


def lock(db: Session, selection: Selection, ids: Sequence[int]) -> list[JobRow]:
    """Those of a page that still match. It waits for one row, but of several skips the locked."""
    where, args = replace(selection, tag=None).where()  # a job's tags never change
    rows = db.rows(
        f"SELECT {_COLUMNS.format(jobs=db.tables.jobs)} FROM {db.tables.jobs} FORCE INDEX (PRIMARY)"
        f" WHERE {where} AND id IN ({id_list(ids)}) FOR UPDATE {'SKIP LOCKED' * (len(ids) > 1)}",
        args,
    )
    return [JobRow.of(row) for row in rows]
