"""A planned switch of real servers. `sql.url` has a login that a read-only server would let write."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from queuety import DatabaseUnavailable, Queuety
from queuety.db.primary import SWITCH_SECONDS
from queuety.db.timeouts import Timeouts
from queuety.web import create_app
from queuety_operator.database import connection
from queuety_operator.database.credentials import Login
from support.waiting import eventually, throughout
from tests.harness.failover import pair, switch
from tests.web.conftest import visitor

__all__ = ["pair", "switch"]


@pytest.fixture(params=["shop", "admin"])
def url(request, sql):
    return sql.url.replace("//admin:", f"//{request.param}:")


@pytest.mark.long
def test_an_idle_pool_moves_and_its_steps_get_their_runs_state(site, sql, url, switch):
    site.define("""
        @app.step
        def count(state):
            note("step", n=state["n"])
            return {"n": state["n"] + 1}

        @app.job
        def begin():
            app.workflow("w").then(count).then(count).dispatch({"n": 0})
    """)
    pool = site.pool(1, "--concurrency=4", database_url=url)
    for runs in (1, 2):
        site.dispatch("begin")
        eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 3 * runs)  # noqa: B023
        if runs == 1:
            switch()
    assert [note["n"] for note in site.notes("step")] == [0, 1, 0, 1]
    assert pool.status("/readyz") == 200


def test_the_api_the_dashboard_and_the_operator_leave_the_old_primary(site, url, switch, monkeypatch):
    monkeypatch.setattr(connection, "locate", lambda address, _: address)  # it refuses loopback
    operator, target = (
        connection.PoolDatabase("shop", lambda: None),
        connection.Target(Login(url), "queuety_"),
    )
    reader, dashboard = (Queuety(database_url=url) for _ in range(2))
    pages = visitor(create_app(dashboard, authorize=lambda request: "viewer"))

    def all_see(job_id):
        newest = asyncio.run(operator.run(target, lambda db: db.rows("SELECT MAX(id) FROM queuety_jobs")))
        assert newest[0][0] == reader.jobs.get(job_id).id == job_id
        assert "invoice" in pages.read(f"/jobs/{job_id}")

    all_see(site.dispatch("invoice"))
    switch()
    all_see(site.dispatch("invoice"))
    operator.close()


def test_a_transaction_that_is_open_at_the_switch_is_made_again_on_the_new_primary(url, sql, server, switch):
    database, ports = Queuety(database_url=url)._database, []

    def write(db):
        db.execute("INSERT INTO queuety_queue_states (queue) VALUES ('q')")
        ports.append(db.rows("SELECT @@port")[0][0])
        if len(ports) == 1:
            switch()

    database.transact(write)
    assert ports == [server.standby.port, server.primary.port]
    assert sql.column("SELECT queue FROM queuety_queue_states") == ["q"]
    assert not server.standby.sql(f"SELECT 1 FROM {sql.name}.queuety_queue_states")


def test_a_call_waits_for_a_switch_but_not_for_a_server_that_stays_read_only(app, sql, server, monkeypatch):
    pauses, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (pauses.append(seconds), sleep(seconds)))
    brief = sql.database.with_timeouts(Timeouts(switch=0.5))
    server.primary.sql("SET GLOBAL read_only = 1")
    with ThreadPoolExecutor(1) as thread:
        try:
            for waits in (True, False):
                pauses.clear()
                with pytest.raises(DatabaseUnavailable, match="is read-only; point the database URL at"):
                    brief.run(lambda db: db.rows("SELECT 1"))
                assert bool(pauses) is waits
            dispatch = thread.submit(app.dispatch, "a")
            eventually(lambda: 0.1 in pauses)
        finally:
            server.primary.sql("SET GLOBAL read_only = 0")
        assert sql.column("SELECT id FROM queuety_jobs") in ([], [dispatch.result()])
    assert sql.count() == 1


@pytest.mark.long
@pytest.mark.parametrize(("login", "is_async"), [("shop", False), ("admin", True)])
def test_the_engines_of_jobs_leave_the_old_primary(site, sql, server, switch, login, is_async):
    sql.rows("CREATE TABLE entries (id SERIAL)")
    url = sql.url.replace("mysql://admin:", f"mysql+{'aiomysql' if is_async else 'pymysql'}://{login}:")
    site.define(f"""
        from sqlalchemy import create_engine, text
        from sqlalchemy.ext.asyncio import create_async_engine

        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(1)
        engine = create{"_async" * is_async}_engine("{url}")
        bank = queuety.Queuety(transaction=engine.begin)

        @bank.job(atomic=True, max_attempts=1)
        {"async " * is_async}def enter():
            connection = queuety.current_job().connection
            {"await " * is_async}connection.execute(text("INSERT INTO entries VALUES ()"))

        {"async " * is_async}def note_port():
            {"async " * is_async}with engine.connect() as connection:
                note("read", port={"await " * is_async}connection.scalar(text("SELECT @@port")))

        bank.job({"note_port" if is_async else "lambda: threads.submit(note_port).result()"}, name="read")
    """)
    site.pool(1, app="site_jobs:bank")
    for number, handler in enumerate(["enter", "enter", "read"], 1):
        if number > 1:
            server.mend()
            switch()
        site.dispatch(handler)
        eventually(lambda: sql.count("status IN ('completed', 'buried')") == number)  # noqa: B023
    assert sql.count("status = 'completed' AND attempts = 1") == 3
    assert (sql.value("SELECT COUNT(*) FROM entries"), site.notes("read")[0]["port"]) == (
        2,
        server.primary.port,
    )


def test_an_atomic_job_that_is_open_at_the_switch_commits_only_on_the_new_primary(site, sql, server, switch):
    sql.rows("CREATE TABLE entries (id SERIAL)")
    url = sql.url.replace("mysql:", "mysql+pymysql:")
    site.define(f"""
        from sqlalchemy import create_engine, text

        bank = queuety.Queuety(transaction=create_engine("{url}").begin)

        @bank.job(atomic=True, backoff=[0])
        def enter():
            queuety.current_job().connection.execute(text("INSERT INTO entries VALUES ()"))
            note("start")
            wait_for()
    """)
    site.pool(1, app="site_jobs:bank")
    job_id = site.dispatch("enter")
    site.await_notes("start")
    switch()
    site.release()
    eventually(lambda: sql.state(job_id) == ("completed", 2))
    entries = f"SELECT COUNT(*) FROM {sql.name}.entries"
    assert (server.primary.value(entries), server.standby.value(entries)) == (1, 0)


def test_nothing_is_written_on_a_callers_connection_to_the_old_primary(app, sql, server, switch, caller):
    job_id, connection = app.dispatch("a"), caller()
    switch()
    for call in (partial(app.dispatch, "b"), partial(app.jobs.cancel, job_id)):
        with pytest.raises(DatabaseUnavailable, match="your connection leads to a read-only server"):
            call(connection=connection)
    connection.commit()
    assert server.standby.value(f"SELECT GROUP_CONCAT(status) FROM {sql.name}.queuety_jobs") == "pending"


@pytest.mark.parametrize("binlog_format", ["MIXED", "STATEMENT"])
def test_that_check_does_not_stop_a_read_only_replica(app, sql, server, binlog_format):
    with sql.connect(init_command=f"SET binlog_format = {binlog_format}") as connection:
        app.dispatch("a", connection=connection)
        connection.commit()
    server.mend()  # it waits for the replica
    assert server.standby.value(f"SELECT COUNT(*) FROM {sql.name}.queuety_jobs WHERE NOT run_alone") == 1


@pytest.mark.long
def test_a_jobs_own_calls_outlast_a_long_switch_and_a_flush_waits_for_a_short_one(site, sql, server):
    url = sql.url.replace("mysql://admin:", "mysql+pymysql://shop:")
    site.define(f"""
        from sqlalchemy import create_engine

        bank = queuety.Queuety(transaction=create_engine("{url}").begin)

        @bank.job(max_attempts=1)
        def waits(then: str):
            note("start")
            wait_for()
            if then == "dispatch":
                bank.dispatch("unserved")
            else:
                queuety.current_job().once("step", list, atomic=True)
    """)
    site.pool(2, app="site_jobs:bank")
    ids = [site.dispatch("waits", {"then": then}) for then in ("dispatch", "step")]
    site.await_notes("start", 2)
    server.primary.sql("SET GLOBAL read_only = 1")
    try:
        site.release()
        time.sleep(SWITCH_SECONDS - 1)  # what is tested is the passing of that time
        flush = site.start("flush", "--queue=other")
        throughout(2, lambda: flush.process.poll() is None)
    finally:
        server.primary.sql("SET GLOBAL read_only = 0")
    assert flush.wait() == 0
    eventually(lambda: not sql.count("status = 'processing'"))
    assert [sql.state(job_id) for job_id in ids] == [("completed", 1)] * 2
