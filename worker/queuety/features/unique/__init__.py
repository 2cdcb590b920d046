"""Unique jobs: a dispatch that meets a waiting or running duplicate stores nothing, or debounces it."""

import json
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import islice
from uuid import UUID

from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession, past_the_snapshot, with_uncommitted
from queuety.db.session import Session, binary
from queuety.errors import UsageError
from queuety.features import expiry
from queuety.features.unique import debounce
from queuety.features.unique.sql import keys
from queuety.jobs import context, payloads
from queuety.jobs.feature import Defined, Draft, InsertStep
from queuety.jobs.payloads import Payload
from queuety.jobs.sql.table import Columns
from queuety.lazy import hashlib
from queuety.models import UNFINISHED, JobStatus, NewJob, fold

_MOST_SORTED = 50_000


def read_options(draft: Draft) -> None:
    unique = draft.options.get("unique", False)
    if isinstance(unique, str | UUID) or callable(unique):
        key_for = draft.key("unique", "the unique key")
        draft.for_each_payload.append(
            lambda job, arguments: _by_key(job, key_for(arguments), draft.definition)
        )
    elif unique not in (True, False):
        raise UsageError(f"unique must be True or a key as text, not a {type(unique).__name__}; use str()")
    elif unique:
        draft.for_each_payload.append(lambda job, _: _by_call(job, draft.definition))
    debounce.read_options(draft)


def _by_call(job: NewJob, definition: Defined | None) -> NewJob:
    """A job is a duplicate if it shares any key with another.

    The first is that of the payload as it was given, which is all that a program without the job's
    definition can work out.
    """
    payload = payloads.decode(job.payload)
    found = [_hashed(job.handler, payload)]
    if definition:
        found += (_hashed(job.handler, spelling) for spelling in definition.parameters.spellings(payload))
        found += (_hashed(name, payload) for name in definition.names[1:])
    return replace(job, unique_keys=tuple(dict.fromkeys(found)))


def also_by(job: NewJob, call: Payload) -> NewJob:
    """For a kind of job that knows another way to write its call."""
    return replace(job, unique_keys=(*job.unique_keys, _hashed(job.handler, call)))


def _by_key(job: NewJob, key: str | None, definition: Defined | None) -> NewJob:
    """No payload is a string, so these never equal the others."""
    if key is not None:
        names = definition.names if definition else (job.handler,)
        return replace(job, unique_keys=tuple(_hashed(name, key) for name in names))
    if job.debounce_max is not None:
        raise UsageError(f"debounce needs a key, and the function in unique= of {job.handler} returned None")
    return job


def _hashed(handler: str, payload: Payload | str) -> str:
    return hashlib.sha256(json.dumps([fold(handler), payload], sort_keys=True).encode()).hexdigest()


class Insert(InsertStep):
    """For a job that `duplicate_of` has let by, and whose keys this transaction therefore holds."""

    @staticmethod
    def applies(job: NewJob) -> bool:
        return bool(job.unique_keys)

    def columns(self, job: NewJob) -> Columns:
        first, *more = job.unique_keys
        columns = {"payload_hash": binary(first), "more_keys": binary(" ".join(more) or None)}
        return {**columns, **debounce.columns(job)}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        for job_id, job in jobs.items():
            keys.assign(past_the_snapshot(self.db), job.unique_keys, job_id)


def create_keys(db: Session, wanted: Collection[str]) -> None:
    """Before a caller's transaction locks them."""
    if wanted and isinstance(db, CallerSession):
        db.database().run(lambda own: keys.create(own, wanted))


def hold_keys(db: Session, jobs: Iterable[NewJob]) -> None:
    """All at once and in one order, so that two dispatches of many jobs never wait for each other."""
    wanted = {key for job in islice(jobs, _MOST_SORTED) for key in job.unique_keys}
    create_keys(db, wanted)
    keys.hold(past_the_snapshot(db), wanted)


def duplicate_of(db: Session, job: NewJob) -> int | None:
    """Lock the job's keys. Returns the earlier job that stands for it, or that has taken its payload."""
    if not job.unique_keys:
        return None
    held = keys.lock_with_earlier(past_the_snapshot(db), job.unique_keys)
    latest = sorted({job_id for job_id, _ in held})
    if job.debounce_max is not None:
        return next((job_id for job_id in latest if debounce.replace(db, job_id, job)), None)
    # A running job is no duplicate of what it dispatches itself: that is its successor.
    attempt = context.attempt_if_any()
    own = attempt.claim.id if attempt and attempt.name == job.handler else None
    earlier = sorted({job_id for _, job_id in held if job_id})
    is_successor = own in (*latest, *earlier)
    for job_id in latest if is_successor else dict.fromkeys((*latest, *earlier)):
        if job_id != own and _is_unfinished(db, job_id, job):
            return job_id
    if own and is_successor:
        keys.assign_earlier(past_the_snapshot(db), job.unique_keys, own)
    return None


def _is_unfinished(db: Session, job_id: int, job: NewJob) -> bool:
    status = partial(keys.status_unless_expired, job_id=job_id)
    if not isinstance(db, CallerSession):
        return status(db) in UNFINISHED
    # The lock holds a waiting job back, so that it sees what the caller commits. It also tells how a job
    # stands that an open transaction has changed, which may be the caller's. One that runs is left alone.
    committed = db.database().run(status)
    if committed != JobStatus.PENDING and committed == with_uncommitted(db, status):
        return committed in UNFINISHED
    if (held := status(past_the_snapshot(db), hold_back=True)) == JobStatus.PENDING:
        expiry.extend(db, job_id, job)
    return held in UNFINISHED
