"""An app's keys, and the forms in which what they encrypt is stored.

A *token* is a Fernet token behind the id of its key. An *envelope* is a JSON list that holds the token of a
value and its types. It has a space after its comma, which no plain value is stored with. It is no object,
so a program that knows nothing of encryption cannot take it for a job's arguments.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from queuety.errors import PayloadError, SettingsError
from queuety.jobs.payloads import packing
from queuety.lazy import cached_property, fernet, hashlib, hmac
from queuety.models import NewJob

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

HIDDEN = "encrypted"  # what is shown in the place of a value whose key is missing
TOKEN = re.compile(r"fernet:([0-9a-f]{8}):gAAAA[A-Za-z0-9_=-]+")
MARK = "fernet:"
_ID = slice(len(MARK), len(MARK) + 8)
_OPENING = '["encrypted", "'
_UNIQUE = '", "unique", "'


class KeyMissing(SettingsError):
    def __init__(self, key_id: str | None = None) -> None:
        super().__init__(
            f"a value is encrypted with the key {key_id}, which QUEUETY_ENCRYPTION_KEYS lacks; add that key"
            if key_id
            else "an encrypted job needs a key; set QUEUETY_ENCRYPTION_KEYS to the app's key, or if it has"
            " none yet, to the output of `openssl rand -base64 32`"
        )


class KeyAwaited(BaseException):
    """Ends an attempt whose worker lacks a key, at no cost. `except Exception` lets it by."""


class Keyring:
    """The first key writes, and all of them read."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __repr__(self) -> str:
        return "Keyring(...)"

    @cached_property
    def _by_id(self) -> dict[str, "Fernet"]:
        return {self._derived(key, "id").hex()[:8]: fernet.Fernet(key) for key in self._keys}

    @property
    def ids(self) -> list[str]:
        """They tell nothing of the keys."""
        return list(self._by_id)

    def load(self) -> None:
        """Import the cipher now, if there are keys."""
        self._by_id  # noqa: B018

    @contextmanager
    def with_any_key(self) -> Iterator[None]:
        """For a test. If there is no key, there is a random one inside."""
        keys, self._keys = self._keys, self._keys or [fernet.Fernet.generate_key().decode()]
        vars(self).pop("_by_id", None)
        try:
            yield
        finally:
            self._keys = keys
            vars(self).pop("_by_id", None)

    def token(self, text: str) -> str:
        for key_id, key in self._by_id.items():
            return f"{MARK}{key_id}:{key.encrypt(text.encode()).decode()}"
        raise KeyMissing

    def text_of(self, token: str) -> str:
        if (key := self._by_id.get(token[_ID])) is None:
            raise KeyMissing(token[_ID])
        try:
            return key.decrypt(token[_ID.stop + 1 :]).decode()
        except (fernet.InvalidToken, ValueError):
            raise PayloadError("an encrypted value has been changed or cut off in the table") from None

    def require_key_of(self, stored: str) -> None:
        """Before adding to what is stored, which those who run its job could otherwise not read."""
        if (used := TOKEN.findall(stored)) and self._by_id.keys().isdisjoint(used):
            raise KeyMissing(used[0])

    def encrypt(self, packed: str) -> str:
        return f'{_OPENING}{self.token(packed)}"]'

    def decrypt(self, stored: str) -> str:
        """What is no envelope is returned as it is."""
        return self.text_of(_token_in(stored)) if is_envelope(stored) else stored

    def shown(self, stored: str) -> str:
        """As `decrypt`, for a person. What cannot be read comes as the JSON of HIDDEN."""
        try:
            return self.decrypt(stored)
        except (KeyMissing, PayloadError):
            return json.dumps(HIDDEN)

    def payload_of(self, stored: str, types: str | None) -> tuple[str, str | None]:
        """A job's JSON and its types, from their two columns."""
        return packing.unpack(self.decrypt(stored)) if is_envelope(stored) else (stored, types)

    def encrypt_job(self, job: NewJob) -> NewJob:
        """Its unique keys go in too, so that a rotation can make their digests anew."""
        if not job.is_encrypted:
            return job
        token = self.token(packing.pack(job.payload, job.types))
        unique = f"{_UNIQUE}{self.token(' '.join(job.unique_keys))}" if job.unique_keys else ""
        return replace(
            job,
            payload=f'{_OPENING}{token}{unique}"]',
            types=None,
            unique_keys=self.digests(job.unique_keys),
        )

    def with_digests(self, job: NewJob) -> NewJob:
        """A plain job then has the unique keys of its encrypted duplicates too."""
        if job.is_encrypted or not (job.unique_keys and self._keys):
            return job
        return replace(job, unique_keys=job.unique_keys + self.digests(job.unique_keys))

    def digests(self, unique_keys: Iterable[str]) -> tuple[str, ...]:
        """Those that nobody can test a guess against. There is one for each key, so they last a rotation."""
        return tuple(
            hmac.digest(self._derived(key, "unique"), each.encode(), "sha256").hex()
            for key in self._keys
            for each in unique_keys
        )

    def unique_keys_of(self, stored: str) -> list[str]:
        """As they were before `encrypt_job`."""
        token = stored.partition(_UNIQUE)[2].partition('"')[0] if is_envelope(stored) else ""
        return self.text_of(token).split() if token else []

    def _derived(self, key: str, purpose: str) -> bytes:
        return hashlib.blake2b(key=base64.urlsafe_b64decode(key), person=purpose.encode()).digest()


class Cipher(Struct, frozen=True):
    """The keys as one attempt uses them. A plain job reads with them too, as from an encrypted child."""

    keyring: Keyring
    is_encrypted: bool

    def stored(self, packed: str) -> str:
        return self.keyring.encrypt(packed) if self.is_encrypted else packed

    def text_of(self, token: str) -> str:
        try:
            return self.keyring.text_of(token)
        except KeyMissing as error:
            raise KeyAwaited(str(error)) from None

    def read(self, stored: str) -> str:
        return self.text_of(_token_in(stored)) if is_envelope(stored) else stored

    def payload_of(self, stored: str, types: str | None) -> tuple[str, str | None]:
        if is_envelope(stored):
            return packing.unpack(self.read(stored))
        if self.is_encrypted and not self.keyring:
            raise KeyAwaited(str(KeyMissing()))
        return stored, types


NO_KEYS = Keyring(())
CLEAR = Cipher(NO_KEYS, is_encrypted=False)


def is_envelope(stored: str) -> bool:
    return stored.startswith(_OPENING)


def _token_in(envelope: str) -> str:
    return envelope[len(_OPENING) :].partition('"')[0]
