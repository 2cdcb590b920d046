"""Which transaction a call of the app joins. Every call that writes asks here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from queuety.db import bridge
from queuety.db.callers_connection import CallerSession, drop_if_unused, has_begun, is_async
from queuety.db.database import Database
from queuety.db.primary import is_read_only
from queuety.db.session import Session, Tables
from queuety.errors import UsageError
from queuety.lazy import asyncio, secrets

T = TypeVar("T")

_is_detached = ContextVar("queuety_is_detached", default=False)


@contextmanager
def detached() -> Iterator[None]:
    """Inside, a call joins only a connection that it is given. A command never commits the app's."""
    token = _is_detached.set(True)
    try:
        yield
    finally:
        _is_detached.reset(token)


class Atomic(Struct, eq=False):
    connection: Any  # None once it has ended: a task that was started inside may outlast it
    outer: "Atomic | None" = None
    # The steps inside take turns, since rolling one back would undo what another has written meanwhile.
    turn: threading.Lock = msgspec.field(default_factory=threading.Lock)
    async_turn: "asyncio.Lock" = msgspec.field(default_factory=lambda: asyncio.Lock())
    has_step_open: bool = False


class Transactions:
    def __init__(
        self,
        database: Callable[[], Database],
        tables: Tables,
        connection: Callable[[], Any] | None,
        begin: Callable[[], Any] | None,
    ) -> None:
        if connection is not None and not callable(connection):
            raise UsageError("connection= must be a function that returns the connection; use a lambda")
        if begin is not None and not callable(begin):
            raise UsageError("transaction= must be a function, such as Session.begin; leave out the ()")
        self.database = database  # a callable, because a dispatch on a caller's connection needs no URL
        self.begin = begin
        self.apps_connection = connection or (lambda: None)
        self.suits_async = True
        self.is_in_use = False  # the app has changed something, or has run a worker
        self.joins = True  # false while a test has put the tables where no caller's connection leads
        self._tables = tables
        self._atomic: ContextVar[Atomic | None] = ContextVar("queuety_atomic", default=None)
        self._stand_in: ContextVar[Any] = ContextVar("queuety_stand_in", default=None)

    @property
    def atomic_connection(self) -> Any:
        """That of the atomic job or step that is running here, or None."""
        if (atomic := self.atomic) and atomic.has_step_open:
            raise UsageError(
                "an atomic step is running in another task or thread of this transaction, and its failure"
                " would undo this too; wait for that step first"
            )
        return atomic.connection if atomic else None

    @property
    def atomic(self) -> Atomic | None:
        atomic = self._atomic.get()
        while atomic and atomic.connection is None:
            atomic = atomic.outer
        return atomic

    @contextmanager
    def atomic_on(self, connection: Any) -> Iterator[None]:
        outer = self.atomic or Atomic(None)
        token, loop_token = (
            self._atomic.set(atomic := Atomic(connection, outer)),
            bridge.on_the_loop.set(connection),
        )
        try:
            outer.has_step_open = True
            yield
        finally:
            atomic.connection, outer.has_step_open = None, False
            self._atomic.reset(token)
            bridge.on_the_loop.reset(loop_token)

    @contextmanager
    def stand_in(self) -> Iterator[None]:
        """Where nothing `joins`, calls inside join a transaction of ours that ends as the app's does."""
        if self.joins:
            yield
        elif (outer := self._stand_in.get()) is not None:
            with _Savepoint(self, outer):
                yield
        else:
            with self.database().connect().transaction() as connection:
                token = self._stand_in.set(connection)
                try:
                    yield
                finally:
                    self._stand_in.reset(token)

    def savepoint(self, connection: Any) -> "_Savepoint | _AsyncSavepoint":
        """Only inside a transaction that we have begun."""
        savepoint = _Savepoint(self, connection)
        return _AsyncSavepoint(savepoint) if is_async(connection) else savepoint

    def connection(self, given: Any) -> Any:
        """The connection that a call joins, or None."""
        self.is_in_use = True
        if not self.joins:
            return None if self.atomic_connection is None else self._stand_in.get()
        if given is not None or _is_detached.get():
            return given
        return self.apps_connection() if (atomic := self.atomic_connection) is None else atomic

    def open_connection(self) -> Any:
        """The app's, if it may have a transaction open. Django's can be asked only in its own thread.

        Outside a request the app's function may raise. Then there is no transaction either.
        """
        with suppress(Exception):
            connection = self.connection(None)
            if connection is not None and (hasattr(connection, "in_atomic_block") or has_begun(connection)):
                return connection
        return None

    def session(self, connection: Any) -> CallerSession:
        return CallerSession(connection, self._tables, self.database)

    def joined(self, given: Any) -> CallerSession | None:
        """The caller's transaction. One in autocommit mode has none, and we may not start one there."""
        if (connection := self.connection(given)) is None:
            return None
        session = self.session(connection)
        return session if session.in_transaction() else None

    def write(self, connection: Any, work: Callable[[Session], T], *, atomic: bool) -> T:
        """Do `work` in the caller's transaction. With none, work that must be `atomic` takes one of ours.

        So does work for which Django has kept a connection to a demoted server, outside any transaction.
        """
        if connection is not None:
            session = self.session(connection)
            try:
                if not atomic or session.in_transaction():
                    return work(session)
            except Exception as error:
                if not (is_read_only(error) and drop_if_unused(connection)):
                    raise
        return self.database().transact(work)

    def read(self, given: Any, work: Callable[[Session], T]) -> T:
        """In the caller's transaction if it has one open, so that it finds its own changes."""
        connection = self.open_connection() if given is None else self.connection(given)
        if connection is None or not has_begun(connection) or (given is None and is_async(connection)):
            return self.database().run(work)
        return work(self.session(connection))

    async def call(self, method: Callable[..., T], given: Any, /, *args: Any, **options: Any) -> T:
        """The async form of a method that takes `connection=`. The app names that in the calling task."""

        def call(connection: Any) -> T:
            with detached():
                return method(*args, **options, connection=connection)

        return await bridge.run(call, self.connection(given))


class _Savepoint:
    def __init__(self, transactions: Transactions, connection: Any) -> None:
        self.connection = connection
        self._session = transactions.session
        self._name = f"queuety_{secrets.token_hex(4)}"

    def __enter__(self) -> None:
        self.begin(self.connection)

    def __exit__(self, kind: object, *_: object) -> None:
        self.end(self.connection, has_failed=kind is not None)

    def begin(self, connection: Any) -> None:
        self._session(connection).execute(f"SAVEPOINT {self._name}")

    def end(self, connection: Any, *, has_failed: bool) -> None:
        self._session(connection).execute(
            f"{'ROLLBACK TO' if has_failed else 'RELEASE'} SAVEPOINT {self._name}"
        )


class _AsyncSavepoint:
    def __init__(self, savepoint: _Savepoint) -> None:
        self._savepoint = savepoint

    async def __aenter__(self) -> None:
        await bridge.run(self._savepoint.begin, self._savepoint.connection)

    async def __aexit__(self, kind: object, *_: object) -> None:
        await bridge.run(
            partial(self._savepoint.end, has_failed=kind is not None), self._savepoint.connection
        )
