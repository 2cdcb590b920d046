"""Changing one stored schedule, in a transaction of ours or of the app's."""

import json
import secrets
from contextlib import suppress
from dataclasses import replace

from queuety.db.session import Session, utc_now
from queuety.errors import NewerRelease, PayloadError, UsageError
from queuety.features.encryption.keyring import KeyMissing, Keyring
from queuety.features.schedules.stored import JobMaker, Stored, sql
from queuety.features.schedules.stored.sql import Entry
from queuety.jobs import insertion
from queuety.jobs.registry import Registry
from queuety.models import NewJob, fold
from queuety.wording import shortened


def put(db: Session, name: str, stored: Stored, keyring: Keyring, *, must_be_new: bool = False) -> None:
    job, times, content = stored.job, stored.recurrence, stored.encode()
    row = name, job.handler, job.queue, times.digest(), content, times.next_after(utc_now(db))
    if sql.add(db, *row):
        return
    if not (entry := sql.lock(db, name)):
        raise UsageError(
            f"the database cannot tell {name} from the name of another schedule; choose another name"
        )
    if must_be_new:
        raise UsageError(f"there is a schedule called {name} already; edit that, or choose another name")
    _require_a_schedule(entry)
    if entry.asked_at and not _makes_same_call(entry, job, keyring):
        _keep_asked_run(db, entry)
    sql.replace(db, *row)


def delete(db: Session, name: str) -> bool:
    if entry := sql.lock(db, name):
        _keep_asked_run(db, entry)
        sql.delete(db, name)
    return bool(entry)


def pause(db: Session, entry: Entry) -> None:
    _require_a_schedule(entry)
    sql.save(db, replace(entry, paused=True))


def resume(db: Session, entry: Entry) -> None:
    _require_a_schedule(entry)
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
            sql.save(db, replace(entry, last_job=job_id, asked_at=None))
            return job_id
    sql.save(db, replace(entry, asked_at=entry.asked_at or utc_now(db)))
    return None


def _require_a_schedule(entry: Entry) -> None:
    if entry.is_only_a_run:
        raise UsageError(
            f"{entry.name} is a single run that waits for a worker; you can only run or delete it"
        )


def _makes_same_call(entry: Entry, job: NewJob, keyring: Keyring) -> bool:
    """A payload is encrypted differently each time."""

    def arguments(each: NewJob) -> str:
        return json.dumps(json.loads(keyring.payload_of(each.payload, each.types)[0]), sort_keys=True)

    with suppress(KeyMissing, PayloadError, NewerRelease):
        earlier = Stored.decode(entry.name, entry.content).job
        return fold(earlier.handler) == fold(job.handler) and (
            earlier.payload == job.payload or arguments(earlier) == arguments(job)
        )
    return False


def _keep_asked_run(db: Session, entry: Entry) -> None:
    """One that still waits for a worker gets a row of its own, before its payload goes."""
    if entry.asked_at and not entry.is_only_a_run:
        name = f"run {secrets.token_hex(6)} of {shortened(entry.name)}"
        sql.add(db, name, entry.handler, entry.queue, "", entry.content, sql.NEVER)
        sql.save(db, replace(entry, name=name, next_at=sql.NEVER, paused=False))
        sql.save(db, replace(entry, asked_at=None))
