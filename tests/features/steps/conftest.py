"""An app with a table of its own, and the kinds of transaction that it may have on it."""

import asyncio
import inspect
from contextlib import asynccontextmanager, contextmanager

import aiomysql
import pytest
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from tests.harness.schema import Schema

PLAIN = ["session", "connection", "db-api"]
ASYNC = ["async session", "aiomysql"]


class Books:
    def __init__(self, sql):
        self._sql = sql
        sql.rows("DELETE FROM books.entries")
        self.engine = create_engine(sql.url.replace("mysql:", "mysql+pymysql:"), poolclass=NullPool)
        self.sessions = sessionmaker(self.engine)

    def entries(self):
        return self._sql.column("SELECT name FROM books.entries ORDER BY id")

    def transaction(self, kind="session"):
        """What an app gives as `transaction`."""
        if kind == "async session":
            url = self._sql.url.replace("mysql:", "mysql+aiomysql:")
            return async_sessionmaker(create_async_engine(url, poolclass=NullPool)).begin
        known = {"session": self.sessions.begin, "connection": self.engine.begin}
        return (known | {"db-api": self._pymysql, "aiomysql": self._aiomysql})[kind]

    @staticmethod
    def enter(connection, name):
        """Await what it returns for an async connection."""
        statement = f"INSERT INTO books.entries (name) VALUES ('{name}')"
        done = (
            connection.query(statement)
            if hasattr(connection, "query") and hasattr(connection, "cursor")
            else connection.execute(text(statement))
        )
        return _discarding(done) if inspect.isawaitable(done) else None

    @contextmanager
    def _pymysql(self):
        with self._sql.connect() as connection:
            yield connection
            connection.commit()

    @asynccontextmanager
    async def _aiomysql(self):
        address = self._sql.address
        login = {name: getattr(address, name) for name in ("host", "port", "user", "password")}
        connection = await aiomysql.connect(db=address.database, **login)
        try:
            yield connection
            await connection.commit()
        except BaseException:
            await asyncio.shield(connection.rollback())
            raise
        finally:
            connection.close()


async def _discarding(awaitable):
    await awaitable


@pytest.fixture(scope="session")
def books_table(server):
    """In a database of its own, so that each test leaves Queuety's fit for the next."""
    schema = Schema(server, "books")
    schema.rows("CREATE TABLE IF NOT EXISTS entries (id SERIAL, name VARCHAR(50))")
    schema.disconnect()


@pytest.fixture
def books(books_table, sql):
    return Books(sql)


BANK = """
    from sqlalchemy import create_engine, text

    engine = create_engine(os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:"))

    def stop_at(place):
        '''The first attempt waits or dies there, if a file says so.'''
        if Path(f"kill {place}").exists():
            Path(f"kill {place}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if Path(f"wait {place}").exists():
            Path(f"wait {place}").unlink()
            note("waiting")
            wait_for()

    @contextmanager
    def transaction():
        with engine.begin() as connection:
            yield connection
            if connection.info.pop("has_entry", False):
                stop_at("before the commit")
                connection.commit()
                stop_at("after the commit")

    bank = queuety.Queuety(transaction=transaction)

    def enter(name):
        connection = queuety.current_job().connection
        connection.execute(text("INSERT INTO books.entries (name) VALUES (:name)"), {"name": name})
        connection.info["has_entry"] = True
        note("entered", connection=connection.execute(text("SELECT CONNECTION_ID()")).scalar())
        stop_at("in the body")
        return name

    @bank.job(atomic=True, store_result=True, backoff=[0], concurrency_limit=1, failed=on_failed)
    def credit(name: str = "a"):
        enter(name)
        receipt.options(queue="mail").dispatch()
        return name

    @bank.job(store_result=True, backoff=[0], concurrency_limit=1, concurrency_group="credit")
    def stepping(name: str = "a"):
        return queuety.current_job().once("credit", lambda: enter(name), atomic=True)

    @bank.job
    def receipt(): ...

    app = bank
"""


@pytest.fixture
def bank(site, books):
    """A site whose app is that of BANK."""
    site.define(BANK)
    return site
