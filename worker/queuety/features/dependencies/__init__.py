"""Dependencies: a job that is dispatched with `after` waits, parked, until that job has completed."""

from collections.abc import Collection, Container, Sequence

from queuety import checks
from queuety.db.callers_connection import latest, past_the_snapshot
from queuety.db.session import Session
from queuety.errors import UsageError
from queuety.features.dependencies import sql
from queuety.features.unique import debounce
from queuety.jobs.feature import Concerned, Draft, InsertStep, SettleStep
from queuety.jobs.sql import outbox, table
from queuety.jobs.sql.conditions import PARKED
from queuety.jobs.sql.outbox import Kind, NewEntry
from queuety.jobs.sql.rows import JobRow, read
from queuety.jobs.sql.table import Columns
from queuety.models import UNFINISHED, JobStatus, NewJob


def read_options(draft: Draft) -> None:
    if "after" in draft.options:
        draft.set(after=checks.whole("after (a job id)", draft.options["after"], 2**63))


class Insert(InsertStep):
    has_rows = False

    def __init__(self, db: Session) -> None:
        super().__init__(db)
        self._statuses: dict[int, str] = {}

    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.after is not None

    def columns(self, job: NewJob) -> Columns:
        if self._status(parent := job.after or 0) == JobStatus.COMPLETED:
            return {}
        return {"depends_on": f"{parent:d}", "available_at": PARKED}

    def finish(self) -> None:
        """A parent may end before this dispatch commits, and see no job that waits. The relay looks again."""
        waited_for = [parent for parent, status in self._statuses.items() if status != JobStatus.COMPLETED]
        look_again(past_the_snapshot(self.db), waited_for)

    def _status(self, parent: int) -> str:
        if parent not in self._statuses:
            status = table.status(self.db, parent) or latest(self.db, lambda db: table.status(db, parent))
            if status is None:
                raise UsageError(f"there is no job {parent} to run after; it may have been purged")
            self._statuses[parent] = status
        return self._statuses[parent]


def _release(db: Session, jobs: Concerned) -> None:
    if completed := [each.job.id for each, _ in jobs if each.outcome.succeeded]:
        release(db, completed)


def release(db: Session, parents: Collection[int]) -> None:
    """Make ready the jobs that wait for these, which have completed."""
    look_again(db, sql.release(db, parents))


def look_again(db: Session, parents: Collection[int]) -> None:
    outbox.add(db, Kind.AFTER, [NewEntry(parent, None) for parent in parents])


SETTLE = SettleStep(sql.may_be_awaited, _release)


def retry_obstacles(db: Session, rows: Sequence[JobRow], earlier: Container[int]) -> dict[int, str]:
    """A job cannot be hurried past its parent. Nor is it revived only to be cancelled with that again."""
    found: dict[int, str] = {}
    dependants = sorted((row.id, row.after, row.status) for row in rows if row.after)  # parents come first
    retried, statuses = {row.id for row in rows}, table.statuses(db, {after for _, after, _ in dependants})
    for job_id, after, status in dependants:
        comes_along = after in earlier or (after in retried and after not in found)
        parent = JobStatus.PENDING if comes_along else statuses.get(after)
        if parent is None:
            found[job_id] = f"runs after job {after}, which is gone"
        elif parent == JobStatus.CANCELLED:
            found[job_id] = f"runs after job {after}, which was cancelled and must be retried first"
        elif status == JobStatus.PENDING and parent != JobStatus.COMPLETED:
            found[job_id] = f"waits for job {after}"
    return found


def explain(db: Session, job: JobRow) -> str | None:
    if job.after is None:
        return None
    if (parent := table.status(db, job.after)) in UNFINISHED:
        return f"It waits for job {job.after}, which is {parent}."
    if parent == JobStatus.CANCELLED:
        return f"It waits for job {job.after}, which was cancelled; a worker cancels this one too."
    if parent is None:
        return f"It waits for job {job.after}, which is gone; dispatch it again."
    if parent != JobStatus.COMPLETED:
        buried = f"It waits for job {job.after}, which is buried"
        if obstacle := debounce.retry_obstacles(db, read(db, [job.after])).get(job.after):
            return f"{buried} and {obstacle}; cancel this one, and dispatch it again."
        return f"{buried}; `queuety retry {job.after}` runs that again."
    if job.parked:
        return f"Job {job.after} has completed, and the next worker to look releases this one."
    return None
