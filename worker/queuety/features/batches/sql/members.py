"""The members of batches, each with the state that it is counted in. So none is ever counted twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum

from queuety.db.session import Session, by_ids, later
from queuety.jobs.payloads.packing import pack
from queuety.jobs.sql.conditions import COMPLETED, STATUS
from queuety.models import JobStatus

PAGE = 1000


class State(IntEnum):
    PENDING = 0  # or running
    COMPLETED = 1
    BURIED = 2
    CANCELLED = 3
    SKIPPED = 4  # by a middleware; its job is completed

    @classmethod
    def of(cls, status: str | None) -> "State":
        """A job that has been deleted counts as cancelled."""
        if status is None:
            return cls.CANCELLED
        same = {JobStatus.PROCESSING.value: cls.PENDING, JobStatus.FAILED.value: cls.BURIED}
        return same[status] if status in same else cls[status.upper()]

    @classmethod
    def all_of(cls, statuses: Collection[str]) -> set[int]:
        """Those that the members with these statuses are counted in."""
        skipped = [cls.SKIPPED] * (JobStatus.COMPLETED in statuses)
        return {state.value for state in (*map(cls.of, statuses), *skipped)}


def add(db: Session, batch_ids: Mapping[int, int]) -> None:
    """For new jobs, by id."""
    if batch_ids:
        rows = ",".join(f"({batch_id:d},{job_id:d})" for job_id, batch_id in batch_ids.items())
        db.execute(f"INSERT INTO {db.tables.batch_members} (batch_id, job_id) VALUES {rows}")


def move(db: Session, batch_id: int, states: Mapping[int, State]) -> Counter[State]:
    """Give these members their states, and return how that changes the counts."""
    rows = db.rows(f"SELECT job_id, state FROM {_these(db, batch_id, states)} FOR UPDATE")
    changes, moved = Counter[State](), defaultdict(list)
    for job_id, before in rows:
        if (state := states[job_id]) != before:
            changes[before] -= 1
            changes[state] += 1
            moved[state].append(job_id)
    for state, ids in moved.items():
        db.defer(f"UPDATE {_these(db, batch_id, ids)} SET state = {state:d}")
    return changes


def miscounted(db: Session, batch_id: int, state: State, after_id: int) -> tuple[dict[int, State], int]:
    """Of a page of the members in a state, those whose jobs say otherwise; and the next `after_id`, or 0.

    The jobs are then locked. One that is being changed is passed over.
    """
    rows = db.rows(
        f"SELECT job_id, {STATUS} FROM {_in_state(db, batch_id, state, after_id)}"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = job_id"
    )
    # A job that is gone tells nothing new of a member that had ended.
    found = {job_id: State.CANCELLED for job_id, status in rows if not status and state is State.PENDING}
    if others := [job_id for job_id, status in rows if status and State.of(status) is not state]:
        locked = db.rows(f"SELECT id, {STATUS} FROM {by_ids(db.tables.jobs, others)} FOR UPDATE SKIP LOCKED")
        found |= {job_id: State.of(status) for job_id, status in locked}
    return found, _following(rows)


def completed(db: Session, batch_id: int, after_id: int) -> tuple[list[tuple[int, bool, str | None]], int]:
    """A page of them: each id, whether its job is still there, and its result. Also the next `after_id`."""
    rows = db.rows(
        f"SELECT job_id, j.id IS NOT NULL, result, result_types"
        f" FROM {_in_state(db, batch_id, State.COMPLETED, after_id)}"
        f" LEFT JOIN {db.tables.jobs} j ON j.id = job_id"
    )
    found = [(job_id, is_there, pack(result, types)) for job_id, is_there, result, types in rows]
    return sorted(found), _following(rows)


def has_buried_job(db: Session, batch_id: int) -> bool:
    return bool(
        db.rows(
            f"SELECT 1 FROM {db.tables.batch_members} m FORCE INDEX (idx_state)"
            f" STRAIGHT_JOIN {db.tables.jobs} j ON j.id = m.job_id"
            f" WHERE m.batch_id = {batch_id:d} AND state = {State.BURIED:d} LIMIT 1"
        )
    )


def still_needed(db: Session, ids: Collection[int], age: float) -> set[int]:
    """Those of these jobs whose batch has a callback left, or has not been finished for `age` seconds."""
    rows = ids and db.rows(
        f"SELECT j.id FROM {by_ids(db.tables.jobs, ids)} STRAIGHT_JOIN {db.tables.job_batches} b"
        f" ON b.id = j.member_of WHERE COALESCE(b.finished_at >= {later(-age)}, 1) OR {awaits_callback(db)}"
    )
    return {job_id for (job_id,) in rows or ()}


def awaits_callback(db: Session) -> str:
    """SQL for a batch `b` with a callback that may yet run, and read the batch and its results."""
    return " OR ".join(
        f"EXISTS (SELECT 1 FROM {db.tables.jobs} c WHERE c.id = b.{column} AND c.status <> {COMPLETED})"
        for column in ("success_job", "finish_job")
    )


def remove_page(db: Session, batch_id: int) -> bool:
    """Returns whether there may be more."""
    rows = db.rows(f"SELECT job_id FROM {db.tables.batch_members} WHERE batch_id = {batch_id:d} LIMIT {PAGE}")
    if rows:
        db.execute(f"DELETE j FROM {_these(db, batch_id, [job_id for (job_id,) in rows])}")
    return len(rows) == PAGE


def _these(db: Session, batch_id: int, ids: Collection[int]) -> str:
    return f"{by_ids(db.tables.batch_members, ids, 'job_id')} AND j.batch_id = {batch_id:d}"


def _in_state(db: Session, batch_id: int, state: State, after_id: int) -> str:
    return (
        f"(SELECT job_id FROM {db.tables.batch_members} FORCE INDEX (idx_state) WHERE batch_id = {batch_id:d}"
        f" AND state = {state:d} AND job_id > {after_id:d} ORDER BY job_id LIMIT {PAGE}) members"
    )


def batch_of_job(db: Session, ids: Collection[int]) -> str:
    """SQL for the batch that a job is a member of."""
    return "member_of"


def _following(rows: Sequence[tuple[int, ...]]) -> int:
    return max(row[0] for row in rows) if len(rows) == PAGE else 0
