"""A plain job and an encrypted one can be duplicates, as in the release that turns encryption on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from queuety.db.callers_connection import CallerSession
from queuety.db.session import Session
from queuety.errors import PayloadError
from queuety.features.encryption import sql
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


def keys_of_twins(db: Session, stored: Mapping[int, Sequence[str]], keyring: Keyring) -> dict[int, list[str]]:
    """The same for jobs that are in the table, with their stored keys. The keyring may be newer than they."""
    found: dict[int, list[str]] = {job_id: [] for job_id in stored}
    if not (stored and keyring):
        return found
    tokens, plain = sql.envelope_ends(db, stored), {}
    for job_id, own in stored.items():
        if job_id not in tokens:
            digests = set(keyring.digests(own))  # it may have some already
            found[job_id] += keyring.digests([key for key in own if key not in digests])
            continue
        with suppress(KeyMissing, PayloadError):
            plain[job_id] = keyring.text_of(tokens[job_id]).split()
    there = set(keys.existing(db, {key for own in plain.values() for key in own}))
    for job_id, own in plain.items():
        found[job_id] += (*keyring.digests(own), *(key for key in own if key in there))
    return found
