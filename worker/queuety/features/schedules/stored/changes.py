"""Changing one stored schedule, in a transaction of ours or of the app's."""

from contextlib import suppress
from dataclasses import replace

from queuety.db.session import Session, utc_now
from queuety.errors import UsageError
from queuety.features.encryption.keyring import KeyMissing, Keyring
from queuety.features.schedules.stored import JobMaker, Stored, sql
from queuety.features.schedules.stored.sql import Entry
from queuety.jobs import insertion
from queuety.jobs.registry import Registry


def put(db: Session, name: str, stored: Stored, keyring: Keyring, *, must_be_new: bool = False) -> None:
    job, times = stored.job, stored.recurrence
    row = name, job.handler, job.queue, times.digest(), stored.encode(), times.next_after(utc_now(db))
    if sql.add(db, *row):
        return
    if not (entry := sql.lock(db, name)):
        raise UsageError(
            f"the database cannot tell {name} from the name of another schedule; choose another name"
        )
    if must_be_new:
        raise UsageError(f"there is a schedule called {name} already; edit that, or choose another name")
    _grant_run(db, entry, keyring)
    sql.replace(db, *row)


def delete(db: Session, name: str, keyring: Keyring) -> bool:
    if entry := sql.lock(db, name):
        _grant_run(db, entry, keyring)
        sql.delete(db, name)
    return bool(entry)


def pause(db: Session, entry: Entry) -> None:
    sql.save(db, replace(entry, paused=True))


def resume(db: Session, entry: Entry) -> None:
    if entry.paused and entry.next_at <= (now := utc_now(db)):
        times = Stored.decode(entry.name, entry.content).recurrence
        entry = replace(entry, next_at=times.next_after(now, entry.next_at))
    sql.save(db, replace(entry, paused=False))


def run(db: Session, entry: Entry, registry: Registry) -> int | None:
    """Only the job's code knows its options, such as its order key. Without that, a worker is asked."""
    if registry.find(entry.handler):
        with suppress(KeyMissing):
            job = JobMaker(registry).job_of(Stored.decode(entry.name, entry.content))
            job_id = insertion.insert(db, job, registry.keyring)
            sql.save(db, replace(entry, last_job=job_id))
            return job_id
    sql.save(db, replace(entry, asked_at=entry.asked_at or utc_now(db)))
    return None


def _grant_run(db: Session, entry: Entry, keyring: Keyring) -> None:
    """One that still waits for a worker, before its payload goes. Its job has the stored options."""
    if entry.asked_at:
        job_id = insertion.insert(db, Stored.decode(entry.name, entry.content).job, keyring)
        sql.save(db, replace(entry, last_job=job_id, asked_at=None))
