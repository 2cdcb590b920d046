"""Debouncing: each dispatch replaces the payload of the job that waits, and puts it off.

The runs of one key never overlap, since a debounced job has an order key: the user's, or one of its own.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import structs

from queuety import checks
from queuety.db.callers_connection import latest, past_the_snapshot
from queuety.db.session import Session, later
from queuety.errors import UsageError
from queuety.features.unique.sql import debounces, keys
from queuety.jobs.feature import Draft, Settled
from queuety.jobs.sql.claims import Candidate
from queuety.jobs.sql.lanes import Head
from queuety.jobs.sql.rows import DEBOUNCE_KEY, JobRow
from queuety.jobs.sql.table import Columns
from queuety.models import JobStatus, NewJob, Outcome
from queuety.wording import span

_MAX_FACTOR = 10
_FAILURES = (Outcome.FAILED, Outcome.BURIED, Outcome.CANCELLED, Outcome.EXPIRED)


def read_options(draft: Draft) -> None:
    options, job = draft.options, draft.job
    if "unique" in draft.given and not draft.given["unique"]:
        for name in {"debounce", "debounce_max"}.difference(draft.given):
            options.pop(name, None)  # the job's own go with its `unique`
    wait, most = (
        checks.seconds(name, options[name]) if name in options else None
        for name in ("debounce", "debounce_max")
    )
    if wait is None:
        if most is not None:
            raise UsageError("debounce_max limits debounce; add debounce=seconds")
        return
    if not options.get("unique"):
        raise UsageError('debounce needs a key that identifies duplicates; add unique="key"')
    if most is not None and most < wait:
        raise UsageError(f"debounce_max must be at least debounce, which is {wait:g} s")
    if "delay" in options or job.at is not None:
        raise UsageError("debounce= says when the job is due; leave out delay= and at=")
    if job.after is not None:
        raise UsageError("a debounced job takes no after=, since each dispatch could name another job")
    draft.set(delay=wait, debounce_max=min(wait * _MAX_FACTOR, checks.MAX_SECONDS) if most is None else most)


def columns(job: NewJob) -> Columns:
    if job.debounce_max is None:
        return {}
    return {
        "debounce_until": later(job.debounce_max),
        "run_alone": "1",
        "supersedes": f"{job.supersedes or 'NULL'}",
    }


def replace(db: Session, job_id: int, job: NewJob) -> bool:
    """Put the new job's payload in the earlier one, if that still waits. Returns whether it did."""
    is_replaceable = latest(db, lambda db: debounces.is_replaceable(db, job_id, job))
    return bool(is_replaceable) and debounces.replace(past_the_snapshot(db), job_id, job)


def in_line(db: Session, job: NewJob) -> NewJob:
    """For a job that replaces no other, and whose unique keys this transaction holds."""
    inherited = None  # the earlier job may have gone by another name, or another spelling of the call
    for job_id in sorted(keys.lock(past_the_snapshot(db), job.unique_keys)):
        if earlier := latest(db, partial(debounces.earlier, job_id=job_id)):
            inherited = earlier.own_key or inherited
            job = structs.replace(job, supersedes=job_id)
            if earlier.has_given_up:
                debounces.mark_superseded(past_the_snapshot(db), [job_id], only_if_ended=True)
    if job.order_key is not None:
        return job
    return structs.replace(job, order_key=inherited or DEBOUNCE_KEY + job.unique_keys[0], passes_key_on=True)


def supersede(db: Session, settled: Sequence[Settled]) -> list[int]:
    """Mark the jobs that have just failed, and that a later one stands for. Returns those to cancel."""
    if not (debounced := [each for each in settled if each.job.is_debounced]):
        return []
    # An earlier job may have ended while the dispatch of one of these had yet to commit.
    debounces.mark_superseded_by(db, [each.job.id for each in debounced])
    failed = {each.job.id: each for each in debounced if each.outcome in _FAILURES}
    found = debounces.superseded(db, failed) if failed else []
    debounces.mark_superseded(db, found, only_if_ended=False)
    return [job_id for job_id in found if failed[job_id].outcome is Outcome.FAILED]


def retry_obstacles(db: Session, rows: Sequence[JobRow]) -> dict[int, str]:
    """Its old payload would overwrite the newer. One that blocks its order key still runs first."""
    ended = [row for row in rows if row.status != JobStatus.PENDING and not row.blocks_its_key]
    found = [row.id for row in ended if row.is_superseded]
    if unmarked := [row.id for row in ended if row.debounce_until and not row.is_superseded]:
        found += debounces.with_successors(db, unmarked)
    return dict.fromkeys(found, "has been superseded by a later dispatch of its key")


def claimable(db: Session, rows: Sequence[Candidate], heads: Sequence[Head]) -> Sequence[Candidate]:
    """Those of the locked rows that no dispatch is replacing. `heads` also has those that were not locked."""
    if not (debounced := [head for head in heads if head.past_debounce_max is not None]):
        return rows
    ids = [row.head.id for row in rows if row.head.past_debounce_max is not None]
    busy = debounces.being_replaced(db, ids) if ids else set()
    ours = set(ids) - busy
    debounces.ask_for(db, [head.id for head in debounced if head.past_debounce_max and head.id not in ours])
    return [row for row in rows if row.head.id not in busy]


def explain(job: JobRow, left: float) -> str | None:
    """For a job that is due in `left` seconds."""
    if job.error or job.debounce_until is None or job.debounce_until < job.available_at:
        return None
    most = (job.debounce_until - job.available_at).total_seconds()
    return (
        f"It is debounced, and runs in {span(left)}; more dispatches put that off by up to {span(most)},"
        f" and `queuety retry {job.id}` runs it now."
    )
