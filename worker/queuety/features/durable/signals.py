"""Sending a signal to a job, in a transaction of ours or of the app's. Either holds the job's row."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from queuety.db.callers_connection import CallerSession, existing, past_the_snapshot, with_uncommitted
from queuety.db.session import Session
from queuety.errors import PayloadError, QueuetyError
from queuety.features.durable.model import MAX_BYTES_OF_SIGNALS, MAX_WAITS, Kind
from queuety.features.durable.sql import waits
from queuety.jobs.registry import Registry
from queuety.jobs.results import no_such_job
from queuety.jobs.sql import rows, table
from queuety.jobs.sql.rows import JobRow
from queuety.models import JobStatus

NOT_DELIVERED = "one of that name has come already, its wait has timed out, or the job has ended"


class _Recipient(NamedTuple):
    row: JobRow | None
    job: waits.Standing | None
    wait: waits.Found | None
    totals: waits.Totals
    payload: str  # if that is encrypted


def send(db: Session, job_id: int, name: str, data: str, registry: Registry) -> bool:
    """Returns whether it has delivered the signal. A buried job keeps it for its retry."""
    if not existing(db, partial(rows.having, ids=[job_id])):  # a lock would wait for an open dispatch
        raise no_such_job(job_id)
    rows.hold(writer := past_the_snapshot(db), [job_id])
    row, job, wait, totals, payload = _latest(db, partial(_recipient, job_id=job_id, name=name))
    if row is None or job is None:
        raise no_such_job(job_id)
    if job.status in (JobStatus.COMPLETED, JobStatus.CANCELLED) or (wait and wait.is_over):
        return False
    if row.is_encrypted or ((definition := registry.find(row.handler)) and definition.is_encrypted):
        registry.keyring.require_key_of(payload)
        data = registry.keyring.encrypt(data)
    if totals.signal_bytes + len(data) > MAX_BYTES_OF_SIGNALS:
        raise PayloadError(
            f"the signals of job {job_id} would pass the limit of {MAX_BYTES_OF_SIGNALS:,} bytes;"
            " store the data elsewhere and pass its id"
        )
    if wait:
        waits.deliver(writer, job_id, wait.number, data)
        waits.wake(writer, [job_id] if wait.number in job.awaited else [])
    elif totals.waits < MAX_WAITS:
        waits.add_signal(writer, job_id, totals.waits + 1, name, data)
        waits.mark(writer, job_id, has_begun=False)
    else:
        raise QueuetyError(f"job {job_id} is at its limit of {MAX_WAITS:,} sleeps, signals and calls")
    return True


def _latest(db: Session, read: Callable[[Session], _Recipient]) -> _Recipient:
    return with_uncommitted(db, read) if isinstance(db, CallerSession) else read(db)


def _recipient(db: Session, job_id: int, name: str) -> _Recipient:
    wait = waits.find(db, job_id, Kind.SIGNAL, name)
    row = next(iter(rows.read(db, [job_id])), None)
    payload = table.call_of(db, job_id)[0] if row and row.is_encrypted else ""
    return _Recipient(row, waits.standing(db, job_id), wait, waits.totals(db, job_id), payload)
