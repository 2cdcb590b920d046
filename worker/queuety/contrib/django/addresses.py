"""The address of a database in DATABASES, for our own connections, by the rules of Django's driver."""

import configparser
import getpass
import os
import ssl
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from queuety.db import login
from queuety.db.address import Address, ClientCertificate, SslMode
from queuety.errors import SettingsError

Options = Mapping[str, Any]

# Where the packages of MySQL and MariaDB put the socket that "localhost" stands for.
_USUAL_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock")
_OLD_NAMES = {"db": "database", "passwd": "password"}
_NO = ("none", "0", "false", "no")


def of_alias(alias: str) -> Address:
    """It opens no connection. Its errors quote no value that could be a secret."""
    try:
        return replace(_current(alias), renew=partial(_current, alias))
    except (SettingsError, ImproperlyConfigured):
        raise
    except Exception as error:  # a backend may fetch its password from elsewhere
        cause = login.without_secrets(error)
    raise login.NoLogin(f"cannot get the password for DATABASES[{alias!r}]: {cause}")


def _current(alias: str) -> Address:
    place, connection = f"DATABASES[{alias!r}]", connections[alias]
    if connection.vendor != "mysql":
        raise SettingsError(
            f"{place} has the engine {connection.settings_dict['ENGINE']}, and Queuety needs MySQL or"
            ' MariaDB; name the alias of such a database in QUEUETY["DATABASE"]'
        )
    is_pymysql = getattr(connection, "Database").__name__ != "MySQLdb"  # noqa: B009
    try:
        address = _address(connection.get_connection_params(), is_pymysql=is_pymysql)
    except SettingsError as error:
        raise SettingsError(f"{place} {error}") from None
    return replace(address, cure=f"check {place} and that the server is running")


def _address(parameters: Options, *, is_pymysql: bool) -> Address:
    given = {_OLD_NAMES.get(name, name): value for name, value in parameters.items() if value is not None}
    options = _option_file(given) | given
    if not options.get("database"):
        raise SettingsError("has no NAME; give it the name of a database")
    password = options.get("password", "")
    address = Address(
        host=str(options.get("host", "localhost")),
        port=_port(options.get("port") or 3306),
        database=str(options["database"]),
        user=str(options.get("user") or getpass.getuser()),
        password=password.decode(errors="surrogateescape") if isinstance(password, bytes) else str(password),
        socket=_path(options.get("unix_socket")) if is_pymysql else _socket_of_mysqlclient(options),
    )
    if isinstance(context := options.get("ssl"), ssl.SSLContext):
        return replace(address, ssl_mode=SslMode.REQUIRED, ssl_context=context)
    return _with_tls(address, options, is_pymysql=is_pymysql)


def _port(given: Any) -> int:
    if not str(given).isdecimal():
        raise SettingsError("has a port that is no number; correct it")
    return int(given)


def _path(given: Any) -> str | None:
    return os.fspath(given) if given else None


def _option_file(options: Options) -> dict[str, Any]:
    """What `read_default_file` adds, under the names of the driver's options."""
    if not (path := options.get("read_default_file")):
        return {}
    parser = configparser.RawConfigParser(allow_no_value=True, strict=False, inline_comment_prefixes="#")
    try:
        lines = Path(path).expanduser().read_text().splitlines()
        parser.read_file(line.strip() for line in lines if not line.startswith("!"))
    except (OSError, ValueError, configparser.Error) as error:  # its text may quote the password's line
        raise SettingsError(
            f"has the option file {path}, which cannot be read ({type(error).__name__}); correct it"
        ) from None
    found = {
        name.replace("-", "_"): value[1:-1] if value[0] == value[-1] and value[0] in "'\"" else value
        for group in filter(parser.has_section, ("client", options.get("read_default_group", "client")))
        for name, value in parser.items(group)
        if value
    }
    tls = {name: found[f"ssl_{name}"] for name in ("ca", "capath", "cert", "key") if f"ssl_{name}" in found}
    plain = {name: found[name] for name in ("host", "port", "database", "user", "password") if name in found}
    return plain | {"unix_socket": found.get("socket"), "ssl_mode": found.get("ssl_mode"), "ssl": tls}


def _socket_of_mysqlclient(options: Options) -> str | None:
    """It takes "localhost" to mean a socket, whatever the port, and any other host to mean none."""
    if options.get("host", "localhost") != "localhost":
        return None
    named = _path(options.get("unix_socket") or os.environ.get("MYSQL_UNIX_PORT"))
    return named or next((path for path in _USUAL_SOCKETS if Path(path).exists()), _USUAL_SOCKETS[0])


def _with_tls(address: Address, options: Options, *, is_pymysql: bool) -> Address:
    tls = _tls_options(options)
    mode = _mode(options, tls, is_pymysql=is_pymysql)
    own = tls.get("cert") and ClientCertificate(str(tls["cert"]), _path(tls.get("key")), tls.get("password"))
    return replace(
        address,
        ssl_mode=mode or (SslMode.DISABLED if address.socket else SslMode.PREFERRED),
        ca_file=_path(tls.get("ca")),
        ca_directory=_path(tls.get("capath")),
        certificate=own or None,
    )


def _tls_options(options: Options) -> Options:
    """As the dict that both drivers take. PyMySQL also has keywords, which verify only if they say so."""
    names = ("ca", "cert", "key", "key_password", "verify_cert", "verify_identity")
    ca, cert, key, password, verifies, identifies = keywords = [options.get(f"ssl_{name}") for name in names]
    if any(keywords):
        checks = {"verify_mode": bool(verifies or identifies), "check_hostname": bool(identifies)}
        return {"ca": ca, "cert": cert, "key": key, "password": password, **checks}
    tls = options.get("ssl") or {}
    return tls if isinstance(tls, Mapping) else {"verify_mode": False}


def _mode(options: Options, tls: Options, *, is_pymysql: bool) -> SslMode | None:
    if options.get("ssl_disabled"):
        return SslMode.DISABLED
    if named := str(options.get("ssl_mode") or "").upper():
        if named not in SslMode.__members__:
            raise SettingsError(f"has an unknown ssl_mode; use one of {', '.join(SslMode)}")
        return SslMode(named)
    if not tls:
        return None
    has_ca = bool(tls.get("ca") or tls.get("capath"))
    if str(tls.get("verify_mode", has_ca)).lower() in _NO:
        return SslMode.REQUIRED
    return SslMode.VERIFY_IDENTITY if tls.get("check_hostname", is_pymysql and has_ca) else SslMode.VERIFY_CA
