"""The transaction of an atomic step. An atomic job is such a step around its whole body.

The transaction begins with the step's row, which shows that it is open, and ends with `sql.seal`. So the
app's writes and the record that they are done commit together, and only under a valid claim.
"""

import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any

from queuety.db import bridge
from queuety.db.callers_connection import drop_if_unused, lacks_our_tables, with_uncommitted
from queuety.db.primary import Switch, is_read_only
from queuety.db.session import utc_now
from queuety.db.transactions import Transactions
from queuety.errors import SettingsError, UsageError
from queuety.features.steps import sql
from queuety.lazy import asyncio, secrets

_NO_JOB = 0


def require(transactions: Transactions, what: str, *, awaits: bool) -> None:
    if transactions.begin is None:
        raise UsageError(
            f"{what} is atomic, and the app has no transaction; write Queuety(transaction=Session.begin)"
        )
    if awaits and not transactions.suits_async:
        raise UsageError(
            f"{what} is atomic and async, and Django has no async transactions; make it a plain def"
        )


@contextmanager
def transaction(transactions: Transactions) -> Iterator[Any]:
    """A new one of the app's, or a savepoint in that of the atomic job or step which is running."""
    with outer.turn if (outer := transactions.atomic) else nullcontext(), transactions.stand_in():
        if not isinstance(manager := _manager(transactions), AbstractContextManager):
            raise _unfit(manager, "a plain job needs a plain context manager")
        with manager as given, transactions.atomic_on(connection := _connection(transactions, given)):
            yield connection


@asynccontextmanager
async def atransaction(transactions: Transactions) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if outer := transactions.atomic:
            await stack.enter_async_context(outer.async_turn)
        stack.enter_context(transactions.stand_in())
        if isinstance(manager := _manager(transactions), AbstractAsyncContextManager):
            given = await stack.enter_async_context(manager)
        elif isinstance(manager, AbstractContextManager):
            given = stack.enter_context(manager)
        else:
            raise _unfit(manager, "it must be a context manager")
        with transactions.atomic_on(connection := _connection(transactions, given)):
            yield connection


@contextmanager
def on_primary(transactions: Transactions, begin: Callable[[Any], None]) -> Iterator[Any]:
    """A `transaction` in which `begin` has written. The app's connection may still lead to an old primary."""
    switch = Switch()
    while True:
        connection, has_begun = None, False
        try:
            with transaction(transactions) as connection:
                begin(connection)
                has_begun = True
                yield connection
            return
        except Exception as error:
            if has_begun or not (pause := _pause_after(error, transactions, switch)):
                raise
        drop_if_unused(connection)  # an engine of SQLAlchemy's drops its own
        time.sleep(pause)


@asynccontextmanager
async def aon_primary(transactions: Transactions, begin: Callable[[Any], None]) -> AsyncIterator[Any]:
    switch = Switch()
    while True:
        has_begun = False
        try:
            async with atransaction(transactions) as connection:
                await bridge.run(begin, connection)
                has_begun = True
                yield connection
            return
        except Exception as error:
            if has_begun or not (pause := await asyncio.to_thread(_pause_after, error, transactions, switch)):
                raise
        await asyncio.sleep(pause)


def _pause_after(error: Exception, transactions: Transactions, switch: Switch) -> float:
    """0 to give up. The app's connections get their few seconds from when ours have found a primary."""
    if not is_read_only(error):
        return 0
    transactions.database().run(utc_now)
    return switch.pause()


def flush(connection: Any) -> Awaitable[object] | None:
    """Send what a session has kept back. Later that could wait for a lock, with the job's row held."""
    flushed = connection.flush() if hasattr(connection, "flush") else None
    return flushed if inspect.isawaitable(flushed) else None


def _manager(transactions: Transactions) -> object:
    assert transactions.begin
    outer = transactions.atomic_connection
    if outer is None or hasattr(outer, "in_atomic_block"):  # Django's blocks nest by themselves
        return transactions.begin()
    if hasattr(outer, "begin_nested"):
        return outer.begin_nested()
    return transactions.savepoint(outer)


def _connection(transactions: Transactions, given: Any) -> Any:
    if (outer := transactions.atomic_connection) is not None:
        return outer
    if given is None and (given := transactions.apps_connection()) is None:
        raise UsageError("the context manager of transaction= gives None; have it yield the connection")
    # `begin` of a session that exists already gives its transaction.
    return given.session if hasattr(given, "nested") and hasattr(given, "session") else given


def _unfit(manager: object, cure: str) -> UsageError:
    if inspect.iscoroutine(manager):
        manager.close()
    return UsageError(f"transaction= has returned a {type(manager).__name__}; {cure}")


class Trial:
    """Shows that the app's transactions can keep the promise, with a row that belongs to no job."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._name = secrets.token_hex(8)

    def run(self) -> None:
        with self._judged(), transaction(self._transactions) as connection:
            self._write(connection)

    async def arun(self) -> None:
        with self._judged():
            async with atransaction(self._transactions) as connection:
                await bridge.run(self._write, connection)

    def _write(self, connection: Any) -> None:
        caller = self._transactions.session(connection)
        try:
            sql.write_joined(caller, _NO_JOB, self._name, sql.Record("null"))
        except Exception as error:
            if not lacks_our_tables(error):
                raise
        if not with_uncommitted(caller, lambda db: sql.values(db, _NO_JOB, self._name)):
            raise UsageError(f"it leads to another database than {caller.database().address}")
        if self._is_committed():
            raise UsageError(
                "its connection commits each statement; begin a transaction, or turn autocommit off"
            )

    @contextmanager
    def _judged(self) -> Iterator[None]:
        database = self._transactions.database()
        try:
            yield
            if not self._is_committed():
                raise UsageError("it does not commit at its end; use one that does, such as Session.begin")
        except UsageError as error:
            raise SettingsError(f"atomic jobs cannot run in the app's transaction: {error}") from None
        finally:
            if self._is_committed():
                database.run(lambda db: sql.forget(db, _NO_JOB, self._name))

    def _is_committed(self) -> bool:
        return bool(self._transactions.database().run(lambda db: sql.values(db, _NO_JOB, self._name)))
