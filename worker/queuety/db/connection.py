"""A connection of ours, which behaves the same whatever the server's defaults."""

import encodings.idna  # noqa: F401 - or the first connection imports it, outside `lazy.FIRST_USE`
import math
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pymysql
from pymysql.constants import CLIENT

from queuety.db import primary
from queuety.db.address import Address, SslMode
from queuety.db.server_errors import UnknownSetting, explained, too_large
from queuety.db.server_status import SERVER_NAME, is_galera
from queuety.db.session import Args, DeferredRows, Row, Tables
from queuety.db.timeouts import Timeouts
from queuety.errors import DatabaseError

# In place of any defaults that a host may have chosen.
_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, completion_type = 'NO_CHAIN',"
    f" sql_safe_updates = 0, sql_auto_is_null = 0, sql_big_selects = 1, sql_select_limit = {2**64 - 1},"
    f" group_concat_max_len = {2**24}"
)
# Statements that share a round trip are one packet, which max_allowed_packet bounds.
_MOST_SHARED_CHARACTERS = 128 * 1024
_PACKET_OVERHEAD = 2
# A Galera node stays writable when another takes over, so only a new connection finds today's writer.
_GALERA_SECONDS = 60


class _Connection(pymysql.Connection):
    def __init__(self, address: Address, timeouts: Timeouts) -> None:
        self._tls = address.tls
        self._certified_host = address.host
        demanded = address.mode not in (SslMode.DISABLED, SslMode.PREFERRED)
        super().__init__(
            host=address.via or address.host,
            port=address.port,
            unix_socket=address.socket,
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
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def _create_ssl_ctx(self, sslp: object) -> ssl.SSLContext:
        # Where TLS is only preferred the driver would build a context for each connection: 35 ms.
        return self._tls

    def _request_authentication(self) -> None:
        self.host = self._certified_host  # the socket is open; from here the host serves only TLS
        super()._request_authentication()  # type: ignore[misc]


class OwnSession:
    """The driver's errors leave it as ours, with cause and cure.

    If it is `pipelined`, a transaction's deferred statements are sent with its next statement. The server
    stops at the first of them that fails, so a COMMIT never follows an error.
    """

    def __init__(self, address: Address, tables: Tables, timeouts: Timeouts, *, pipelined: bool) -> None:
        self.tables = tables
        self.round_trip = math.inf
        self.last_used = time.monotonic()
        self.good_until = math.inf
        self.server = ""
        self._address = address
        self._autocommit = True
        self._pipelined = pipelined
        self._deferred = ""
        self._readers: list[DeferredRows | None] = []  # for each of those statements
        try:
            self._connection = _Connection(address, timeouts)
        except pymysql.MySQLError as error:
            raise explained(error, address) from None
        self._cursor = self._connection.cursor()
        self._most_bytes = self._most_characters = _MOST_SHARED_CHARACTERS
        try:
            self._set_up(timeouts)
        except DatabaseError:
            self.close()
            raise

    def execute(self, sql: str, args: Args = ()) -> int:
        self._queue(sql, args)
        return self._send()

    def defer(self, sql: str, args: Args = ()) -> None:
        self._queue(sql, args)
        if self._autocommit or not self._pipelined:
            self._send()

    def defer_rows(self, sql: str, args: Args = ()) -> DeferredRows:
        self._queue(sql, args, read := DeferredRows(self._send))
        return read

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]:
        self.execute(sql, args)
        rows: Sequence[Row] = self._cursor.fetchall()
        return rows

    def insert(self, sql: str, args: Args = ()) -> int:
        self.execute(sql, args)
        return int(self._cursor.lastrowid)

    def require_primary(self) -> None:
        """The next statement fails unless this server is the primary. That costs no round trip."""
        if not self._deferred.endswith(primary.CHECK_STATEMENT):
            self._queue(primary.CHECK_STATEMENT, ())

    def set_autocommit(self, on: bool) -> None:
        """The setting stays, so one transaction after another costs no BEGIN."""
        if on != self._autocommit:
            self.execute(f"SET autocommit = {on:d}")
            self._autocommit = on

    @contextmanager
    def transaction(self) -> Iterator[object]:
        """Lend the driver's connection out for one transaction, as an app would its own, and close it."""
        try:
            self.set_autocommit(False)
            yield self._connection
            self.execute("COMMIT")
        finally:
            self.close()

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()

    def _set_up(self, timeouts: Timeouts) -> None:
        # REPEATABLE READ's gap locks deadlock claimers and make claims come up empty.
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute(
            f"SET SESSION {_SETTINGS}, innodb_lock_wait_timeout = %s, lock_wait_timeout = %s,"
            " wait_timeout = %s",
            (timeouts.lock, timeouts.lock, timeouts.idle),
        )
        packet, version, self.server = self.rows(
            f"SELECT @@max_allowed_packet, VERSION(), CONCAT({SERVER_NAME}, ' ', @@server_id)"
        )[0]
        if "TiDB" in version:
            raise DatabaseError(
                f"{self._address} is TiDB, which takes no lock under SKIP LOCKED, so jobs would run twice;"
                " use MySQL 8.0+ or MariaDB 10.11+"
            )
        self._most_bytes = packet - _PACKET_OVERHEAD
        self._most_characters = min(self._most_bytes // 4, _MOST_SHARED_CHARACTERS)
        if is_galera(self):
            # A node that has just become the writer may not yet have applied what the last one committed.
            self.execute("SET SESSION wsrep_sync_wait = 7")
            self.good_until = time.monotonic() + _GALERA_SECONDS
        if "MariaDB" in version:
            # It would make a subquery of a list of 1,000 ids, and may then scan the whole index.
            self.execute("SET SESSION in_predicate_conversion_threshold = 0")
            # With it, an UPDATE that scans waits for each row of a caller's open transaction.
            with suppress(UnknownSetting):
                self.execute("SET SESSION innodb_snapshot_isolation = 0")

    def _queue(self, sql: str, args: Args, reader: DeferredRows | None = None) -> None:
        statement = self._cursor.mogrify(sql, tuple(args)) if args else sql
        if len(self._deferred) + len(statement) >= self._most_characters:
            # The server would hang up in the middle of it, which looks like an outage.
            if (size := len(statement.encode(errors="replace"))) > self._most_bytes:
                raise too_large(self._address, size, self._most_bytes)
            if self._deferred:
                self._send()
        self._deferred = f"{self._deferred};{statement}" if self._deferred else statement
        self._readers.append(reader)

    def _send(self) -> int:
        """Afterwards the cursor holds the result of the last statement."""
        statements, self._deferred = self._deferred, ""
        readers, self._readers = self._readers, []
        began = since = time.monotonic()
        try:
            for number, reader in enumerate(readers):
                self._cursor.nextset() if number else self._cursor.execute(statements)
                before, since = since, time.monotonic()
                if reader:
                    reader.answer(self._cursor.fetchall(), since - before)
        except pymysql.MySQLError as error:
            raise explained(error, self._address) from None
        self.round_trip = min(self.round_trip, since - began)
        return int(self._cursor.rowcount)
