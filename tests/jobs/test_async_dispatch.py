import asyncio
import contextlib
import threading

import aiomysql
import asyncmy
import pytest
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine

from queuety import PayloadError, UsageError

KINDS = ["asyncmy", "aiomysql", "session", "scoped session", "connection"]


@contextlib.asynccontextmanager
async def connected(kind, sql):
    if driver := {"asyncmy": asyncmy, "aiomysql": aiomysql}.get(kind):
        at = sql.address
        connection = await driver.connect(
            host=at.host, port=at.port, user=at.user, password=at.password or "", db=at.database
        )
        try:
            yield connection
        finally:
            connection.close()
        return
    engine = create_async_engine(sql.url.replace("mysql:", "mysql+asyncmy:"))
    try:
        if kind == "scoped session":
            session = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
            yield session
            await session.remove()
        else:
            async with AsyncSession(engine) if kind == "session" else engine.connect() as connection:
                yield connection
    finally:
        await engine.dispose()


@pytest.fixture
def job(app):
    return app.job(lambda n=0: None, name="job")


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_dispatch_refuses_an_async_connection_and_adispatch_joins_its_transaction(
    app, job, sql, kind
):
    flow = app.workflow("w").then(app.step(lambda state: None, name="step"))

    async def main():
        async with connected(kind, sql) as connection:
            with pytest.raises(UsageError, match="adispatch"):
                job.options(connection=connection).dispatch()
            for end in (connection.rollback, connection.commit):
                first = await job.options(connection=connection, unique=True).adispatch("100% ☕")
                assert await app.adispatch(job, {"n": "100% ☕"}, connection=connection, unique=True) == first
                await job.options(connection=connection, after=first).adispatch()
                assert await app.adispatch_many(job, [{"n": 1}, {"n": 2}], connection=connection) == 2
                await flow.adispatch(connection=connection)
                assert sql.count() == 0
                await end()

    asyncio.run(main())
    assert app.worker().flush() == 5


def test_adispatch_works_with_no_connection_and_with_a_plain_one(app, job, sql):
    async def main(caller):
        with pytest.raises(PayloadError, match="payload 2"):
            await app.adispatch_many(job, [{}, {"m": 1}], connection=caller)
        await job.options(connection=caller).adispatch()
        return await asyncio.gather(*(job.adispatch(n) for n in range(50)))

    with sql.connect() as caller:
        assert sorted(asyncio.run(main(caller))) == sql.column("SELECT id FROM queuety_jobs ORDER BY id")


@pytest.mark.parametrize("kind", ["asyncmy", "aiomysql", "session"])
def test_a_dispatch_that_waits_for_a_lock_blocks_no_loop_and_can_be_cancelled(job, sql, kind):
    async def main():
        async with connected(kind, sql) as connection:
            task = asyncio.create_task(job.options(connection=connection, unique=True).adispatch())
            while not any("INSERT" in str(row) for row in sql.rows("SHOW FULL PROCESSLIST")):
                await asyncio.sleep(0.01)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    with sql.connect() as holder:
        job.options(connection=holder, unique=True).dispatch()
        asyncio.run(main())
    assert sql.count() == 0


def test_a_cancellation_before_the_first_statement_stores_nothing(app, job, sql):
    reading, cancelled = threading.Event(), threading.Event()

    def payloads():
        reading.set()
        cancelled.wait()
        yield {}

    async def main():
        async with connected("asyncmy", sql) as connection:
            task = asyncio.create_task(app.adispatch_many(job, payloads(), connection=connection))
            await asyncio.to_thread(reading.wait)
            task.cancel()
            await asyncio.sleep(0)
            cancelled.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            await connection.commit()

    asyncio.run(main())
    assert sql.count() == 0
