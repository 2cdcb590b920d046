"""Encrypting with the first key whatever another has encrypted, while workers run."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Row, Session
from queuety.errors import PayloadError
from queuety.features.encryption import sql
from queuety.features.encryption.keyring import TOKEN, KeyMissing, Keyring
from queuety.features.encryption.sql import Place
from queuety.features.unique.sql import keys

_MOST_PASSES = 5
_PAUSE_SECONDS = 0.2
_MOST_ROWS, _MOST_BYTES = 50, 1024 * 1024  # in one transaction, since workers wait for those rows


@dataclass(slots=True)
class Rotation:
    changed: int = 0  # rows
    left: int = 0  # rows that were busy, or that another key has written meanwhile
    unreadable: Counter[str] = field(default_factory=Counter)  # values, by the id of their key

    def add(self, other: "Rotation") -> None:
        self.changed += other.changed
        self.left += other.left
        self.unreadable += other.unreadable


def reencrypt(database: Database, keyring: Keyring) -> Rotation:
    """Workers copy values from table to table meanwhile, so it ends only with a pass that finds none."""
    if not keyring:
        raise KeyMissing
    changed = 0
    for _ in range(_MOST_PASSES):
        last = Rotation()
        for place in sql.PLACES:
            last.add(_go_through(database, keyring, place))
        changed += last.changed
        if not (last.changed or last.left):
            break
        time.sleep(_PAUSE_SECONDS if last.left else 0)
    return Rotation(changed, last.changed + last.left, last.unreadable)


def _go_through(database: Database, keyring: Keyring, place: Place) -> Rotation:
    done, after = Rotation(), None
    while True:
        rows, after = database.run(partial(sql.page, place=place, key_id=keyring.ids[0], after=after))
        while rows:
            more, taken = database.transact(partial(_rotate, keyring=keyring, place=place, rows=rows))
            done.add(more)
            rows = rows[taken:]
        if after is None:
            return done


def _rotate(db: Session, keyring: Keyring, place: Place, rows: Sequence[Row]) -> tuple[Rotation, int]:
    """Also returns how many of the rows it has come to."""
    done, size, first = Rotation(), 0, keyring.ids[0]

    def rotated(token: re.Match[str]) -> str:
        try:
            return token[0] if token[1] == first else keyring.token(keyring.text_of(token[0]))
        except (KeyMissing, PayloadError):
            done.unreadable[token[1]] += 1
            return token[0]

    for taken, key in enumerate(rows[:_MOST_ROWS]):
        if size > _MOST_BYTES:
            return done, taken
        if (texts := sql.lock(db, place, key)) is None:
            done.left += 1
            continue
        size += sum(len(text or "") for text in texts)
        if (new := tuple(text and TOKEN.sub(rotated, text) for text in texts)) == tuple(texts):
            continue
        if place is sql.JOBS and not _renew_unique_keys(db, keyring, key[0], new[0]):
            done.left += 1
            continue
        sql.replace(db, place, key, new)
        done.changed += 1
    return done, _MOST_ROWS


def _renew_unique_keys(db: Session, keyring: Keyring, job_id: int, payload: str) -> bool:
    """So that its duplicates still find the job once the old key is gone. False if a dispatch holds one."""
    try:
        digests = keyring.digests(keyring.unique_keys_of(payload))
    except (KeyMissing, PayloadError):
        return True
    if not digests:
        return True
    if latest := sql.latest_of_its_unique_key(db, job_id):
        if not keys.are_free(db, digests):
            return False
        if max(keys.lock(db, digests), default=0) > job_id or latest != job_id:
            keys.assign_earlier(db, digests, job_id)
        else:
            keys.assign(db, digests, job_id)
    keys.set_on_job(db, digests, job_id)  # a retry takes them back
    return True
