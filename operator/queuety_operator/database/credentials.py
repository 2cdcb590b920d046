"""A pool's database logins, from the Secrets that it names."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from queuety.db.address import Address, SslMode
from queuety.errors import SettingsError
from queuety.settings import Settings
from queuety.wording import without_secret
from queuety_operator.planning.objects import Secret
from queuety_operator.planning.spec import DatabaseSpec, SecretKey


@dataclass(frozen=True, repr=False)
class Login:
    url: str
    password: str | None = None
    ca: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        return {"QUEUETY_DATABASE_URL": self.url, "QUEUETY_DATABASE_PASSWORD": self.password or ""}

    def address(self) -> Address:
        """What a pod makes of the same values, except that no file is ever named."""
        address = Address.from_settings(Settings.load(self.environment))
        if self.ca:
            mode = address.ssl_mode or SslMode.VERIFY_IDENTITY
            return replace(address, ca_file=None, ca_text=self.ca, ssl_mode=mode)
        if address.ca_file:
            raise SettingsError("the operator does not open the file that ssl_ca names; use caSecretRef")
        return address

    def masked(self, text: str) -> str:
        """Without this password, and without the login of any URL."""
        with suppress(SettingsError):
            if password := self.address().password:
                text = without_secret(text, password, "***")
        return re.sub(r"://\S*@", "://***@", text)


@dataclass(frozen=True)
class Credentials:
    workers: Login
    operator: Login
    digest: str = field(repr=False)  # changes when the pods' login does
    versions: Mapping[str, str]  # of the Secrets, by name


def secret_names(database: DatabaseSpec) -> set[str]:
    return {ref.name for ref in (*_pod_refs(database), database.operator_url_secret_ref) if ref}


def resolve(database: DatabaseSpec, secrets: Mapping[str, Secret | None]) -> Credentials:
    def read(ref: SecretKey | None) -> str | None:
        return _entry(secrets, ref)[1] if ref else None

    ca = read(database.ca_secret_ref)
    workers = Login(
        read(database.url_secret_ref) or database.url or "", read(database.password_secret_ref), ca
    )
    own_url = read(database.operator_url_secret_ref)
    # The digest is public, on the pods. Each Secret's UID salts it, so it cannot test a guessed password.
    salted = repr([_entry(secrets, ref) for ref in _pod_refs(database)])
    return Credentials(
        workers=workers,
        operator=Login(own_url, ca=ca) if own_url else workers,
        digest=hashlib.sha256(salted.encode()).hexdigest()[:16],
        versions={name: secret.version for name, secret in secrets.items() if secret},
    )


def _pod_refs(database: DatabaseSpec) -> list[SecretKey]:
    refs = (database.url_secret_ref, database.password_secret_ref, database.ca_secret_ref)
    return [ref for ref in refs if ref]


def _entry(secrets: Mapping[str, Secret | None], ref: SecretKey) -> tuple[str, str]:
    """The Secret's UID, and the value."""
    secret = secrets.get(ref.name)
    if secret is None:
        raise SettingsError(f"the Secret {ref.name} does not exist; create it in the pool's namespace")
    value = secret.data.get(ref.key, b"").decode(errors="surrogateescape")
    if not value.strip():
        raise SettingsError(f"the Secret {ref.name} has nothing under the key {ref.key}; add it")
    return secret.uid, value
