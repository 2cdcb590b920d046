"""A plain job and an encrypted one can be duplicates, as in the release that turns encryption on."""

from functools import partial

from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession
from queuety.db.session import Session
from queuety.errors import PayloadError
from queuety.features.encryption.keyring import KeyMissing, Keyring
from queuety.features.unique.sql import keys
from queuety.models import NewJob


def with_keys_of_twins(db: Session, job: NewJob, keyring: Keyring) -> NewJob:
    """Where there are encryption keys, both kinds of job have the digests, and meet there.

    A process without them stores only the plain unique keys. An encrypted job takes those that it finds,
    and never adds one, since a guess could be tested against it.
    """
    if not (job.unique_keys and job.is_encrypted):
        return keyring.with_digests(job)
    try:
        plain = keyring.unique_keys_of(job.payload)
    except (KeyMissing, PayloadError):  # a schedule's job, in a process that cannot read it
        return job
    find = partial(keys.existing, keys=plain)
    found = db.database().run(find) if isinstance(db, CallerSession) else find(db)
    return replace(job, unique_keys=(*job.unique_keys, *found))
