"""The connection of an app that dispatches or changes something inside its own transaction."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from queuety.db import primary
from queuety.db.database import Database
from queuety.db.server_errors import ReadOnly
from queuety.db.session import Args, DeferredRows, Row, Session, Tables, uncommitted
from queuety.errors import SchemaError, UsageError

# The server's own numbers.
_NO_DATABASE, _NO_SUCH_COLUMN, _NO_SUCH_TABLE, _NO_SUCH_SAVEPOINT = 1046, 1054, 1146, 1305
_IN_TRANSACTION = 1

T = TypeVar("T")

_OTHER_SERVERS = ("sqlite", "postgres", "psycopg", "asyncpg", "aiosqlite", "oracle", "mssql", "microsoft")


class _Reply(NamedTuple):
    rows: Sequence[Any]
    changed: int
    new_id: object


class AsyncConnection(NamedTuple):
    """A caller's async connection, as a thread uses it: `in_task` has the calling task await a statement."""

    connection: Any
    in_task: Callable[[Callable[[], Awaitable[Any]]], Any]


def is_async(connection: object) -> bool:
    if inspect.iscoroutinefunction(getattr(connection, "commit", None)):
        return True
    return hasattr(connection, "__aenter__") and not hasattr(connection, "__enter__")


class CallerSession:
    """A caller's connection. It is only ever given statements, and its errors pass untouched."""

    def __init__(self, connection: Any, tables: Tables, database: Callable[[], Database]) -> None:
        self.database = database  # ours, beside it; a callable, because most dispatches need no URL
        self.tables = tables
        self.round_trip = 0.0
        self._prefix = ""
        self._connection = connection if isinstance(connection, AsyncConnection) else _of_session(connection)

    def _run(self, sql: str, args: Args, *, fetch: bool = False) -> _Reply:
        statement = (self._prefix + sql, tuple(args), fetch)
        try:
            if isinstance(remote := self._connection, AsyncConnection):
                reply: _Reply = remote.in_task(lambda: _send_async(remote.connection, *statement))
                return reply
            return _send(self._connection, *statement)
        except Exception as error:  # each driver has its own classes, and SQLAlchemy wraps them
            if primary.code_of(error) == _NO_SUCH_COLUMN:
                raise SchemaError("the tables are too old for this call; run `queuety migrate`") from error
            if primary.has_failed_check(error):
                raise ReadOnly(
                    "your connection leads to a read-only server; connect to the primary"
                ) from error
            raise

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]:
        rows = self._run(sql, args, fetch=True).rows
        return [tuple(row.values() if isinstance(row, Mapping) else row) for row in rows]

    def execute(self, sql: str, args: Args = ()) -> int:
        return int(self._run(sql, args).changed)

    def insert(self, sql: str, args: Args = ()) -> int:
        new_id = self._run(sql, args).new_id
        if not isinstance(new_id, int) or new_id < 1:
            raise UsageError(
                "what connection= was given stored no row; pass a real MySQL connection,"
                " or in a test use queuety.testing.capture"
            )
        return new_id

    def defer(self, sql: str, args: Args = ()) -> None:
        self.execute(sql, args)

    def defer_rows(self, sql: str, args: Args = ()) -> DeferredRows:
        (read := DeferredRows(bool)).answer(self.rows(sql, args), 0)
        return read

    def in_transaction(self) -> bool:
        """Asked of the server, which forgets a savepoint at once outside a transaction.

        Whoever asks is about to join it, so one on a demoted server is refused.
        """
        self.execute("SAVEPOINT queuety_probe")
        try:
            self.execute("RELEASE SAVEPOINT queuety_probe")
        except Exception as error:  # each driver has its own classes
            if str(_NO_SUCH_SAVEPOINT) in str(error):
                return False
            raise
        self.require_primary()
        return True

    def require_primary(self) -> None:
        self.rows(f"SELECT {primary.CHECK}")

    def without_snapshot_isolation(self) -> Self:
        """Lift that setting of MariaDB's for our statements alone.

        Under it, to lock a row that is newer than its snapshot rolls the caller's whole transaction back.
        """
        lifted = copy.copy(self)
        lifted._prefix = "SET STATEMENT innodb_snapshot_isolation = OFF FOR "
        return lifted


def past_the_snapshot(db: Session) -> Session:
    """The session, in a form that may lock rows which are newer than its snapshot."""
    if isinstance(db, CallerSession) and db.database().may_isolate_snapshots:
        return db.without_snapshot_isolation()
    return db


def latest(db: Session, read: Callable[[Session], T | None]) -> T | None:
    """A caller's snapshot may be old, and a locking read there would block the job's worker.

    So our own connection answers, except for a row that only the caller's transaction can see.
    """
    found = db.database().run(read) if isinstance(db, CallerSession) else None
    return read(db) if found is None else found


def with_uncommitted(db: CallerSession, read: Callable[[Session], T]) -> T:
    """Read the latest rows together with the caller's own writes, and lock nothing.

    It sees the writes of other open transactions too. So it is exact for rows that the caller has locked.
    """

    def read_uncommitted(own: Session) -> T:
        with uncommitted(own):
            return read(own)

    return db.database().run(read_uncommitted)


def existing(db: Session, read: Callable[[Session], Iterable[T]]) -> set[T]:
    """What `read` finds among the committed rows, however old the snapshot, and among the caller's own.

    Lock no others there. For a missing row the server locks the gap, and so holds up everyone's inserts.
    """
    if not isinstance(db, CallerSession):
        return set(read(db))
    found = set(db.database().run(read))
    if own_or_stale := set(read(db)) - found:
        found |= own_or_stale.intersection(with_uncommitted(db, read))
    return found


def has_begun(connection: Any, *, if_unknown: bool = True) -> bool:
    """Whether it has a transaction open, by its own account. Not every driver can tell."""
    if isinstance(connection, AsyncConnection):
        return has_begun(connection.connection, if_unknown=if_unknown)
    if hasattr(connection, "in_atomic_block"):
        return bool(connection.in_atomic_block or (connection.connection and not connection.autocommit))
    if hasattr(connection, "registry") and callable(connection):  # a scoped session of SQLAlchemy's
        return bool(connection.registry.has() and connection().in_transaction())
    if (told := getattr(connection, "in_transaction", None)) is not None:
        return bool(told() if callable(told) else told)
    return bool(getattr(connection, "server_status", _IN_TRANSACTION * if_unknown) & _IN_TRANSACTION)


def drop_if_unused(connection: Any) -> bool:
    """Close a connection of Django's that has no transaction open. Its next query then connects again."""
    if is_unused := hasattr(connection, "in_atomic_block") and not has_begun(connection):
        connection.close()
    return is_unused


def lacks_our_tables(error: Exception) -> bool:
    return primary.code_of(error) in (_NO_SUCH_TABLE, _NO_DATABASE)


def _send(connection: Any, sql: str, args: tuple[object, ...], fetch: bool) -> _Reply:
    if hasattr(connection, "exec_driver_sql"):
        # Through SQLAlchemy itself, or it would not know that it has a transaction to commit.
        result = _done(connection.exec_driver_sql(sql, args))
        return _reply(result, result.fetchall() if fetch else ())
    cursor = _done(connection.cursor())
    try:
        _done(cursor.execute(sql, args))
        return _reply(cursor, cursor.fetchall() if fetch else ())
    finally:
        _done(cursor.close())


async def _send_async(given: Any, sql: str, args: tuple[object, ...], fetch: bool) -> _Reply:
    connection = _usable(await given.connection() if _is_session(given) else given, given)
    if hasattr(connection, "exec_driver_sql"):
        result = await connection.exec_driver_sql(sql, args)
        return _reply(result, result.fetchall() if fetch else ())
    opened = connection.cursor()
    async with await opened if inspect.isawaitable(opened) else opened as cursor:
        await cursor.execute(sql, args)
        return _reply(cursor, await cursor.fetchall() if fetch else ())


def _reply(cursor: Any, rows: Sequence[Any]) -> _Reply:
    return _Reply(rows, cursor.rowcount, cursor.lastrowid)


def _is_session(given: Any) -> bool:
    return not _takes_statements(given) and callable(getattr(given, "connection", None))


def _takes_statements(given: object) -> bool:
    return hasattr(given, "cursor") or hasattr(given, "exec_driver_sql")


def _of_session(given: Any) -> Any:
    if is_async(given):
        raise _needs_await()
    if not _is_session(given):
        return _usable(given, given)
    # A session has one connection. A pool has another each time, and nobody would commit on it.
    connection = _done(given.connection())
    return _usable(connection if connection is given.connection() else None, given)


def _usable(connection: Any, given: object) -> Any:
    dialect = getattr(connection, "dialect", None)
    server = str(getattr(dialect, "name", None) or getattr(connection, "vendor", type(connection).__module__))
    if server.startswith(_OTHER_SERVERS):
        raise UsageError(
            f"connection= was given a connection to {server}; pass one to the MySQL database that has"
            " Queuety's tables, or leave it out"
        )
    if not _takes_statements(connection):
        raise UsageError(f"connection= takes an open connection or session, not {type(given).__name__}")
    return connection


def _done(result: T) -> T:
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise _needs_await()
    return result


def _needs_await() -> UsageError:
    return UsageError(
        "the connection or session is async; use the call's async form, such as `await adispatch()`"
    )
