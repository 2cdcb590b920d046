"""One connection, ours or a caller's, behind the few calls that the SQL modules need."""

import math
import ssl
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Protocol, Self, TypeVar

import msgspec
import pymysql
from pymysql.constants import CR, ER

from queuety.errors import DatabaseError, DatabaseUnavailable, SchemaError, UsageError
from queuety.storage.address import Address, SslMode

T = TypeVar("T")
Row = tuple[Any, ...]
Args = Sequence[object]

# Times come from the server and are UTC whatever the zone of server or session.
NOW = "UTC_TIMESTAMP()"
PRECISELY_NOW = "UTC_TIMESTAMP(6)"

_READ_ONLY = {1290, 1792, 1836}
_SESSION_KILLED = {ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, 1927, 4031}
_TURNED_AWAY = {ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED}
_DENIED = {ER.ACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, 1698}


def micros(seconds: float) -> int:
    return round(seconds * 1_000_000)


def later(seconds: float) -> str:
    """SQL for the moment `seconds` from now, or before now if negative."""
    return f"({PRECISELY_NOW} + INTERVAL {micros(seconds):d} MICROSECOND)"


def whole_second(moment: str) -> str:
    """Rounded down: left to itself MySQL would round to the nearest, and MariaDB down."""
    return f"({moment} - INTERVAL MICROSECOND({moment}) MICROSECOND)"


def seconds_between(start: str, end: str) -> str:
    return f"TIMESTAMPDIFF(MICROSECOND, {start}, {end}) / 1e6"


def id_list(ids: Iterable[int]) -> str:
    return ",".join(f"{number:d}" for number in ids)


def all_given(tests: Mapping[str, object]) -> tuple[str, Args]:
    """A condition and its arguments, from those of the one-argument tests that have a value."""
    given = {test: value for test, value in tests.items() if value}
    return " AND ".join(given) or "TRUE", tuple(given.values())


def packed(columns: str) -> str:
    """Several columns as one, for `unpack`. On the job path the driver's cost for each column dominates."""
    return f"JSON_ARRAY({columns})"


def unpack(column: str) -> list[Any]:
    values: list[Any] = msgspec.json.decode(column)
    return values


def by_ids(table: str, ids: Iterable[int], key: str = "id") -> str:
    """A FROM clause that reads just these rows, as `j`.

    For `IN` the server may scan the table, and then waits for each row of a caller's open transaction.
    """
    wanted = f"JSON_TABLE('[{id_list(ids)}]', '$[*]' COLUMNS (wanted BIGINT UNSIGNED PATH '$')) ids"
    return f"{wanted} STRAIGHT_JOIN {table} j FORCE INDEX (PRIMARY) ON j.{key} = wanted"


def delete_by_key(table: str) -> str:
    """For a condition that equals the primary key, or its start. It rules the same scan out."""
    return f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY)"


@dataclass(frozen=True, slots=True)
class Tables:
    """Quoted table names."""

    migrations: str
    jobs: str
    logs: str
    locks: str
    queue_states: str
    webhooks: str
    batches: str
    workers: str
    witness: str
    catalogs: str
    gates: str
    rate_starts: str
    lock_waiters: str
    unique_keys: str
    flow_runs: str
    flow_states: str
    flow_parts: str
    flow_signals: str
    timetable: str

    @classmethod
    def with_prefix(cls, prefix: str) -> Self:
        quoted = prefix.replace("`", "``")
        return cls(*(f"`{quoted}{field.name}`" for field in fields(cls)))


class Session(Protocol):
    tables: Tables

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]: ...

    def execute(self, sql: str, args: Args = ()) -> int:
        """Returns the number of rows changed."""

    def insert(self, sql: str, args: Args = ()) -> int:
        """Returns the new row's id."""


def utc_now(db: Session) -> datetime:
    now: datetime = in_utc(db.rows(f"SELECT {PRECISELY_NOW}")[0][0])
    return now


def in_utc(value: Any) -> Any:
    """A column's value, with its zone if it is a time."""
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


class Contention(DatabaseUnavailable):
    """A deadlock. The server rolled the transaction back, and it can be run again at once."""


@dataclass(frozen=True, slots=True)
class Timeouts:
    reply: float | None = 30
    lock: int = 10
    # A frozen client keeps its row locks until the server drops it for being idle.
    idle: int = 60
    connect: float = 5

    @classmethod
    def within_lease(cls, lease: float) -> Self:
        half = math.ceil(lease / 2)
        return cls(reply=half + 2, lock=min(half, 5), idle=half, connect=min(half, 5))


class _Connection(pymysql.Connection):
    def __init__(self, address: Address, timeouts: Timeouts) -> None:
        self._tls = address.tls
        self._certified_host = address.host
        demanded = address.mode not in (SslMode.DISABLED, SslMode.PREFERRED)
        super().__init__(
            host=address.via or address.host,
            port=address.port,
            database=address.database,
            user=address.user,
            password=address.password.encode(errors="surrogateescape"),  # a str would go as Latin-1
            ssl=address.tls if demanded else None,
            ssl_disabled=address.mode is SslMode.DISABLED,
            charset="utf8mb4",
            collation="utf8mb4_unicode_ci",
            autocommit=True,
            connect_timeout=timeouts.connect,
            read_timeout=timeouts.reply,
            write_timeout=timeouts.reply,
            program_name="queuety",
        )

    def _create_ssl_ctx(self, sslp: object) -> ssl.SSLContext:
        # Where TLS is only preferred the driver would build a context for each connection: 35 ms.
        return self._tls

    def _request_authentication(self) -> None:
        self.host = self._certified_host  # the socket is open; from here the host serves only TLS
        super()._request_authentication()  # type: ignore[misc]


class OwnSession:
    """A connection of ours. The driver's errors leave it as ours, with cause and cure."""

    def __init__(self, address: Address, tables: Tables, timeouts: Timeouts) -> None:
        self.tables = tables
        self.last_used = time.monotonic()
        self._address = address
        self._autocommit = True
        try:
            self._connection = _Connection(address, timeouts)
        except pymysql.MySQLError as error:
            raise _explained(error, address) from None
        self._cursor = self._connection.cursor()
        # REPEATABLE READ's gap locks deadlock claimers and make claims come up empty.
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute(
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES', innodb_lock_wait_timeout = %s,"
            " lock_wait_timeout = %s, wait_timeout = %s",
            (timeouts.lock, timeouts.lock, timeouts.idle),
        )

    def execute(self, sql: str, args: Args = ()) -> int:
        try:
            return int(self._cursor.execute(sql, tuple(args) or None))
        except pymysql.MySQLError as error:
            raise _explained(error, self._address) from None

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]:
        self.execute(sql, args)
        rows: Sequence[Row] = self._cursor.fetchall()
        return rows

    def insert(self, sql: str, args: Args = ()) -> int:
        self.execute(sql, args)
        return int(self._cursor.lastrowid)

    def set_autocommit(self, on: bool) -> None:
        """The setting stays, so one transaction after another costs no BEGIN."""
        if on != self._autocommit:
            self.execute(f"SET autocommit = {on:d}")
            self._autocommit = on

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()


class CallerSession:
    """A caller's connection. It is only ever given statements, and its errors pass untouched."""

    def __init__(self, connection: Any, tables: Tables) -> None:
        self.tables = tables
        if not hasattr(connection, "cursor") and callable(getattr(connection, "connection", None)):
            connection = connection.connection()  # a SQLAlchemy Session
        if not hasattr(connection, "cursor") and not hasattr(connection, "exec_driver_sql"):
            raise UsageError(
                f"connection= takes an open connection or session, not {type(connection).__name__}"
            )
        self._connection = connection

    def _run(self, sql: str, args: Args, read: Callable[[Any], T]) -> T:
        if hasattr(self._connection, "exec_driver_sql"):
            # Through SQLAlchemy itself, or it would not know that it has a transaction to commit.
            return read(self._connection.exec_driver_sql(sql, tuple(args)))
        cursor = self._connection.cursor()
        try:
            cursor.execute(sql, tuple(args))
            return read(cursor)
        finally:
            cursor.close()

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]:
        rows = self._run(sql, args, lambda cursor: cursor.fetchall())
        return [tuple(row.values() if isinstance(row, Mapping) else row) for row in rows]

    def execute(self, sql: str, args: Args = ()) -> int:
        return self._run(sql, args, lambda cursor: int(cursor.rowcount))

    def insert(self, sql: str, args: Args = ()) -> int:
        return self._run(sql, args, lambda cursor: int(cursor.lastrowid))

    def in_transaction(self) -> bool:
        """Asked of the server, which forgets a savepoint at once outside a transaction."""
        self.execute("SAVEPOINT queuety_probe")
        try:
            self.execute("RELEASE SAVEPOINT queuety_probe")
        except Exception as error:  # each driver has its own classes
            if str(ER.SP_DOES_NOT_EXIST) in str(error):
                return False
            raise
        return True


def _explained(error: pymysql.MySQLError, address: Address) -> DatabaseError:
    code, text = error.args if len(error.args) == 2 else (CR.CR_SERVER_LOST, error)
    text = " ".join(str(text).split()) or "the connection is closed"
    cause = getattr(error, "original_exception", None)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return DatabaseError(
            f"the certificate of {address} is not trusted ({cause.verify_message});"
            " check ssl_ca and the host name"
        )
    if code == CR.CR_SSL_CONNECTION_ERROR:
        return DatabaseError(f"{address} offers no TLS; turn it on there, or lower ssl_mode")
    if code == ER.LOCK_DEADLOCK:
        return Contention(f"deadlock in {address}; try again")
    if code == ER.LOCK_WAIT_TIMEOUT:
        return DatabaseUnavailable(f"a lock in {address} was held too long; look for an open transaction")
    if code in _READ_ONLY:
        return DatabaseUnavailable(f"{address} is read-only; point the database URL at the primary")
    if not code or 2000 <= code < 3000 or code in _SESSION_KILLED or code in _TURNED_AWAY:
        return DatabaseUnavailable(f"cannot reach MySQL at {address} ({cause or text}); {address.cure}")
    if code in _DENIED:
        return DatabaseError(
            f"{address} denied access to user {address.user!r}; check the user, its password and its grants"
        )
    if code == ER.BAD_DB_ERROR:
        return DatabaseError(f"the database {address} does not exist; create it, or correct the URL")
    if code in (ER.NO_SUCH_TABLE, ER.BAD_FIELD_ERROR, 1176):
        return SchemaError(
            f"the tables in {address} are missing or outdated ({text});"
            " run `queuety migrate`, or check the table prefix"
        )
    return DatabaseError(f"{address} answered with error {code}: {text}")
