"""Storing checked jobs, on a connection of ours or of the caller's. Every new job passes through here."""

from collections.abc import Iterable, Iterator, Sequence

from queuety.db.session import Session, text
from queuety.features import (
    batches,
    dependencies,
    durable,
    encryption,
    expiry,
    follow_ups,
    ordering,
    tags,
    unique,
)
from queuety.features.encryption.keyring import NO_KEYS, Keyring
from queuety.features.encryption.twins import with_keys_of_twins
from queuety.features.unique import debounce
from queuety.features.unique.sql import keys
from queuety.jobs.feature import InsertStep
from queuety.jobs.sql import table
from queuety.jobs.sql.table import NewRow
from queuety.models import NewJob

_STEPS: tuple[type[InsertStep], ...] = (
    dependencies.Insert,
    unique.Insert,
    tags.Insert,
    encryption.Insert,
    expiry.Insert,
    follow_ups.Insert,
    batches.Insert,
    durable.Insert,
    ordering.Insert,
)
_ROWS_PER_INSERT = 1000
_BYTES_PER_INSERT = 512 * 1024


def needs_transaction(job: NewJob) -> bool:
    return any(step.has_rows and step.applies(job) for step in _STEPS)


def would_wait(db: Session, job: NewJob, keyring: Keyring) -> bool:
    """Whether an open transaction holds one of its unique keys."""
    return not keys.are_free(db, with_keys_of_twins(db, job, keyring).unique_keys)


def insert(db: Session, job: NewJob, keyring: Keyring = NO_KEYS) -> int:
    """Returns its id, or that of the job which it is a duplicate of. Only a unique job needs the keyring."""
    if job.unique_keys:
        job = with_keys_of_twins(db, job, keyring)
        unique.create_keys(db, job.unique_keys)
    insertion = _Insertion(db)
    job_id = insertion.unless_duplicate(job)
    insertion.finish()
    return job_id


def insert_many(db: Session, jobs: Iterable[NewJob]) -> int | None:
    """For jobs that are not unique. Returns the lowest of the new ids."""
    insertion = _Insertion(db)
    first_id = min(map(insertion.store, _chunks(map(insertion.row, jobs))), default=None)
    insertion.finish()
    return first_id


def insert_each(db: Session, jobs: Sequence[NewJob], keyring: Keyring) -> list[int]:
    """For jobs of any kind, on a connection of ours. Returns what `insert` would for each."""
    insertion, plain_ids = _Insertion(db), list[int]()
    for rows in _chunks(insertion.row(job) for job in jobs if not job.unique_keys):
        plain_ids += table.ids_from(db, insertion.store(rows), len(rows))
    plain = iter(plain_ids)
    ids = [
        insertion.unless_duplicate(with_keys_of_twins(db, job, keyring)) if job.unique_keys else next(plain)
        for job in jobs
    ]
    insertion.finish()
    return ids


def insert_many_unique(db: Session, jobs: Iterable[NewJob], keyring: Keyring) -> None:
    """It goes through the jobs twice."""
    unique.hold_keys(db, (with_keys_of_twins(db, job, keyring) for job in jobs))
    insertion = _Insertion(db)
    for job in jobs:
        insertion.unless_duplicate(with_keys_of_twins(db, job, keyring))
    insertion.finish()


class _Insertion:
    def __init__(self, db: Session) -> None:
        self._db = db
        self._steps: dict[type[InsertStep], InsertStep] = {}

    def row(self, job: NewJob) -> NewRow:
        columns = {"payload_types": text(job.types)} if job.types else {}
        for kind in _STEPS:
            if kind.applies(job):
                step = self._steps.get(kind) or self._steps.setdefault(kind, kind(self._db))
                columns.update(step.columns(job))
        return job, columns

    def unless_duplicate(self, job: NewJob) -> int:
        row = self.row(job)  # first, since it may refuse the job
        if duplicate := unique.duplicate_of(self._db, job):
            if job.follow_up and job.debounce_max is None:
                self.store([self.row(follow_ups.of_duplicate(job, duplicate))])
            return duplicate
        return self.store([row if job.debounce_max is None else self.row(debounce.in_line(self._db, job))])

    def store(self, rows: Sequence[NewRow]) -> int:
        first_id = table.insert(self._db, rows)
        if steps := [step for step in self._in_order() if step.has_rows]:
            ids = table.ids_from(self._db, first_id, len(rows))
            for step in steps:
                if jobs := {
                    job_id: job for job_id, (job, _) in zip(ids, rows, strict=True) if step.applies(job)
                }:
                    step.inserted(jobs)
        return first_id

    def finish(self) -> None:
        for step in self._in_order():
            step.finish()

    def _in_order(self) -> list[InsertStep]:
        return [self._steps[kind] for kind in _STEPS if kind in self._steps]


def _chunks(rows: Iterable[NewRow]) -> Iterator[list[NewRow]]:
    chunk: list[NewRow] = []
    size = 0
    for job, columns in rows:
        chunk.append((job, columns))
        size += len(job.payload) + len(job.metadata or "") + sum(map(len, columns.values()))
        if len(chunk) == _ROWS_PER_INSERT or size > _BYTES_PER_INSERT:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
