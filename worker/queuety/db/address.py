"""Where the database is and how to log in: the URL, the password and TLS."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Self, cast
from urllib.parse import parse_qsl, unquote

import msgspec

from queuety.errors import SettingsError
from queuety.lazy import FIRST_USE, cached_property, ssl
from queuety.settings import Settings

DEV_URL_FILE = Path(".queuety/url")

_FORM = "mysql://user:password@host:port/database"
# The login reaches to the last "@", so a password may hold "@", "/" or "#" unescaped.
_URL = re.compile(
    r"(?:mysql|mariadb)(?:\+\w+)?://"
    r"(?P<user>[^:]*)(?::(?P<password>.*))?@"
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(?P<port>[0-9]{1,5}))?"
    r"/(?P<database>[^/?]+)/?(?:\?(?P<query>.*))?",
    re.IGNORECASE,
)


class SslMode(StrEnum):
    DISABLED = "DISABLED"
    PREFERRED = "PREFERRED"
    REQUIRED = "REQUIRED"
    VERIFY_CA = "VERIFY_CA"
    VERIFY_IDENTITY = "VERIFY_IDENTITY"


@dataclass(frozen=True)
class ClientCertificate:
    file: str
    key_file: str | None = None  # None if the key is in the same file
    key_password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    database: str
    user: str
    password: str = field(default="", repr=False)
    ssl_mode: SslMode | None = None  # None: as MySQL's client, VERIFY_CA given a CA, else PREFERRED
    ca_file: str | None = None
    ca_text: str | None = field(default=None, repr=False)
    via: str | None = None  # where to connect, if `host` is only the name that the certificate must bear
    cure: str = "check the database URL and that the server is running"
    # No URL spells these. They come from a framework's settings.
    socket: str | None = None  # a unix socket, in the place of host and port
    ca_directory: str | None = None
    certificate: ClientCertificate | None = None
    ssl_context: "ssl.SSLContext | None" = None  # the app's own, in the place of all other settings of TLS
    # Where the login changes: gives the address that holds now, for each new connection.
    renew: "Callable[[], Address] | None" = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """Errors never quote the URL: a malformed one may have its password anywhere."""
        parts = _URL.fullmatch(url.strip())
        if not parts or not parts["user"] or not 0 < int(parts["port"] or 3306) < 65536:
            raise SettingsError(f"the database URL is malformed; write it as {_FORM}")
        query = {key.replace("-", "_").lower(): value for key, value in parse_qsl(parts["query"] or "")}
        if query.keys() - {"ssl_mode", "ssl_ca", "charset"}:
            raise SettingsError("the database URL has an unknown option; it takes ssl_mode and ssl_ca")
        mode = query.get("ssl_mode", "").upper().replace("-", "_")
        if mode and mode not in SslMode.__members__:
            raise SettingsError(f"the database URL has an unknown ssl_mode; use one of {', '.join(SslMode)}")
        return cls(
            host=parts["ipv6"] or parts["host"],
            port=int(parts["port"] or 3306),
            database=unquote(parts["database"]),
            user=unquote(parts["user"]),
            password=unquote(parts["password"] or ""),
            ssl_mode=SslMode(mode) if mode else None,
            ca_file=query.get("ssl_ca"),
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        if settings.database_url_file or settings.database_password_file:
            now = partial(cls._from_files, settings)
            return replace(now(), renew=now)
        if not settings.database_url:
            if not DEV_URL_FILE.exists():
                raise SettingsError(
                    f"no database is set; set QUEUETY_DATABASE_URL to {_FORM}, or start `queuety dev` here"
                )
            return replace(cls.parse(DEV_URL_FILE.read_text()), cure="start `queuety dev` in this directory")
        address = cls.parse(settings.database_url)
        if settings.database_ca:
            mode = address.ssl_mode or SslMode.VERIFY_IDENTITY
            address = replace(address, ca_file=settings.database_ca, ssl_mode=mode)
        if callable(password := settings.database_password):
            return replace(address, renew=partial(address._with_password_from, password))
        return address if password is None else replace(address, password=password)

    @classmethod
    def _from_files(cls, settings: Settings) -> Self:
        files = {
            "database_url": settings.database_url_file,
            "database_password": settings.database_password_file,
        }
        values = {name: _read(file) for name, file in files.items() if file}
        address = cls.from_settings(
            msgspec.structs.replace(settings, database_url_file=None, database_password_file=None, **values)
        )
        return cast(Self, address.renew()) if address.renew else address

    def _with_password_from(self, function: Callable[[], object]) -> Self:
        if isinstance(password := function(), bytes):
            password = password.decode(errors="surrogateescape")
        if not isinstance(password, str):
            raise SettingsError(f"database_password returned a {type(password).__name__}; return text")
        return replace(self, password=password.rstrip("\r\n"))

    @property
    def mode(self) -> SslMode:
        return self.ssl_mode or (SslMode.VERIFY_CA if self._has_ca else SslMode.PREFERRED)

    @cached_property
    def tls(self) -> "ssl.SSLContext":
        """Kept, so that a forked worker does not pay for loading certificates again."""
        with FIRST_USE:
            return self.ssl_context or self._new_tls()

    def _new_tls(self) -> "ssl.SSLContext":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.mode is SslMode.VERIFY_IDENTITY
        if self.mode not in (SslMode.VERIFY_CA, SslMode.VERIFY_IDENTITY):
            context.verify_mode = ssl.CERT_NONE
        elif self._has_ca:
            try:
                context.load_verify_locations(self.ca_file, self.ca_directory, self.ca_text)
            except (OSError, ValueError, TypeError) as error:
                source = f"the CA file {self.ca_file}" if self.ca_file else "the CA certificate"
                raise SettingsError(f"cannot load {source} ({error}); give one in PEM form") from None
        else:
            context.load_default_certs()
        if own := self.certificate:
            try:
                # Given no password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(own.file, own.key_file, own.key_password or "")
            except OSError as error:
                raise SettingsError(
                    f"cannot load the client certificate {own.file} ({error});"
                    " give it and its key in PEM form"
                ) from None
        return context

    @property
    def _has_ca(self) -> bool:
        return bool(self.ca_file or self.ca_directory or self.ca_text)

    def __str__(self) -> str:
        if self.socket:
            return f"{self.database} on {self.socket}"
        return f"{self.host}:{self.port}/{self.database}"


def _read(file: str) -> str:
    try:
        text = Path(file).read_text("utf-8-sig", "surrogateescape").rstrip("\r\n")
    except OSError as error:
        # Not its name: someone may have given the secret itself in the place of a path.
        raise SettingsError(f"cannot read the file of the database's login: {error.strerror}") from None
    if not text:
        raise SettingsError(f"the file {file} is empty; put the database's login in it")
    return text
