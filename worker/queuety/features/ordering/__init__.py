"""Order keys: the jobs of a key run one at a time, in the order of their dispatch.

One job holds the key, and the others wait parked. A buried job keeps its place until a person decides.
"""

import reprlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession, past_the_snapshot, with_uncommitted
from queuety.db.database import Database
from queuety.db.session import Session, binary
from queuety.errors import UsageError
from queuety.features.ordering import sql
from queuety.jobs.feature import Concerned, Draft, InsertStep, SettleStep
from queuety.jobs.sql import table
from queuety.jobs.sql.conditions import PARKED
from queuety.jobs.sql.rows import JobRow, Ties
from queuety.jobs.sql.table import Columns
from queuety.models import UNFINISHED, JobStatus, NewJob, Outcome
from queuety.service import Service
from queuety.wording import count

_MOST_KEYS_REMEMBERED = 50_000
_AHEAD_COUNTED = 1000


def read_options(draft: Draft) -> None:
    if (on_burial := draft.options.get("order_on_burial")) is not None:
        if on_burial not in ("wait", "continue"):
            raise UsageError(f'order_on_burial must be "wait" or "continue", not {reprlib.repr(on_burial)}')
        draft.set(passes_key_on=on_burial == "continue")
    if "order_key" not in draft.options:
        return
    key_for = draft.key("order_key", "order_key")
    if draft.job.after is not None:
        raise UsageError(
            "order_key cannot be combined with after=, since the two could wait for each other;"
            " give both jobs the order_key"
        )
    draft.for_each_payload.append(lambda job, arguments: replace(job, order_key=key_for(arguments)))


class Insert(InsertStep):
    def __init__(self, db: Session) -> None:
        super().__init__(db)
        self._first_id: int | None = None
        self._marked: set[int] = set()

    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.order_key is not None

    def columns(self, job: NewJob) -> Columns:
        passes = "NULL" if job.passes_key_on is None else f"{job.passes_key_on:d}"
        return {"order_key": binary(job.order_key), "passes_key_on": passes, "available_at": PARKED}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        self._first_id = self._first_id or min(jobs)
        sql.add_waiters(self.db, {job_id: job.order_key or "" for job_id, job in jobs.items()}, self._marked)
        if len(self._marked) > _MOST_KEYS_REMEMBERED:
            self._marked.clear()

    def finish(self) -> None:
        """It takes the keys' locks, so for a caller's transaction maintenance does it after the commit."""
        if self._first_id and not isinstance(self.db, CallerSession):
            sql.advance_marked(self.db, sql.marked(self.db, self._first_id - 1))


def _pass_keys_on(db: Session, jobs: Concerned) -> None:
    ended = {each.job.id: sql.hashed_from_hex(key) for each, key in jobs if each.outcome.ends_the_job}
    blocking = sql.blocking(db, [each.job.id for each, _ in jobs if each.outcome is Outcome.BURIED])
    sql.leave(db, ended, staying=blocking)


def _note_stopped(db: Session, keys: Mapping[int, int | None]) -> None:
    if hashes := {key for key in keys.values() if key is not None}:
        sql.advance(db, hashes)


SETTLE = SettleStep(sql.key_in_hex, _pass_keys_on, stopped=_note_stopped)


def retry_obstacles(db: Session, rows: Sequence[JobRow]) -> dict[int, str]:
    """A job cannot be hurried past those ahead of it. One may be parked with none ahead, for a moment."""
    waiting = _keys([row for row in rows if row.parked and row.status == JobStatus.PENDING])
    unhindered = sql.next_up(db, set(waiting.values())) if waiting else ()
    return {
        job_id: "waits for another job with its order key" for job_id in waiting if job_id not in unhindered
    }


def on_retry(db: Session, ended: Sequence[Ties]) -> None:
    sql.rejoin(db, _keys(ended))


def get_in_line(db: CallerSession, ended: Sequence[Ties]) -> None:
    """For a retry in an app's transaction, so that no job that is dispatched after it overtakes these."""
    if keys := _keys(ended):
        waiting = with_uncommitted(db, lambda own: sql.waiters_among(own, keys))
        new = {job.id: job.order_key for job in ended if job.order_key and job.id not in waiting}
        sql.add_waiters(past_the_snapshot(db), new, set())


def on_delete(db: Session, jobs: Sequence[Ties]) -> None:
    sql.leave(db, _keys(jobs))


def _keys(rows: Sequence[JobRow | Ties]) -> dict[int, int]:
    return {row.id: sql.hashed(row.order_key) for row in rows if row.order_key}


def explain(db: Session, job: JobRow) -> str | None:
    if not (job.parked and job.order_key):
        return None
    holder, others = sql.ahead_of(db, job.id, job.order_key, _AHEAD_COUNTED)
    key = "its debounce key" if job.has_debounce_key else f"its order key {job.order_key}"
    waits = f"It waits for the turn of {key}"
    if others:
        waits += f", behind {count(others, 'waiting job')}{' or more' * (others == _AHEAD_COUNTED)}"
    if holder and (status := table.status(db, holder)) in UNFINISHED:
        return f"{waits}; job {holder} has the turn, and is {status}."
    if holder and sql.blocking(db, [holder]):
        return f"{waits}; job {holder} has the turn, and is buried. {cure_for(holder).capitalize()}."
    return f"{waits}; a worker starts the next job once none with that key is running."


def explain_burial(db: Session, job: JobRow) -> str | None:
    if not (job.order_key and job.blocks_its_key and _is_in_line(db, job)):
        return None
    return (
        f"Later jobs of its order key {job.order_key} wait for it; to let them go on without it,"
        f" run `queuety cancel {job.id}`."
    )


def _is_in_line(db: Session, job: JobRow) -> bool:
    """Not so for one that an earlier release has buried."""
    holder, _ = sql.ahead_of(db, job.id, job.order_key or "", 1)
    return holder == job.id or bool(sql.waiters_among(db, [job.id]))


def cure_for(buried: int) -> str:
    return f"run `queuety retry {buried}`, or `queuety cancel {buried}` to go on without it"


class OrderKeyReleaser(Service):
    """Passes on the keys that no settlement and no dispatch of ours has passed on."""

    interval = 0.5

    def __init__(self, database: Database) -> None:
        self._database = database
        self._after_id = 0
        self._after_key: int | None = None

    def subjects(self, db: Session) -> list[str]:
        return sql.any_in_use(db)

    def step(self) -> bool:
        more = self.release_marked()
        keys, self._after_key = self._database.run(lambda db: sql.stalled(db, self._after_key))
        if keys:
            self._database.transact(lambda db: sql.advance(db, keys))
        return more or (bool(keys) and self._after_key is not None)

    def release_marked(self) -> bool:
        """For jobs that were dispatched in a caller's transaction. Returns whether there is another page."""
        if waiters := self._database.run(lambda db: sql.marked(db, self._after_id)):
            self._database.transact(lambda db: sql.advance_marked(db, waiters))
        self._after_id = max(waiters) if len(waiters) == sql.PAGE else 0
        return bool(self._after_id)
