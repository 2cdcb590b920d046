import sqlite3
import subprocess
import sys
import textwrap
from types import SimpleNamespace
from unittest.mock import MagicMock

import pymysql
import pytest
import sqlalchemy
from pymysql.cursors import DictCursor
from sqlalchemy.orm import Session

from queuety import Queuety, UsageError


@pytest.fixture
def job(app):
    return app.job(lambda n=0: None, name="job")


@pytest.fixture
def caller(sql):
    with sql.connect(cursorclass=DictCursor, charset="latin1") as connection:
        yield connection


def test_a_job_exists_only_if_the_caller_commits(app, job, sql, caller):
    for end in (caller.rollback, caller.commit):
        job.options(connection=caller).dispatch("☕")
        job.options(connection=caller, unique=True).dispatch()
        app.dispatch_many(job, [{"n": 1}, {"n": 2}], connection=caller)
        assert sql.count() == 0
        end()
    assert app.worker().flush() == 4


def test_an_open_transaction_blocks_no_worker_and_its_dependant_is_not_lost(app, job, sql, caller):
    parent = job.options(unique=True).dispatch()
    assert job.options(unique=True, connection=caller).dispatch(1) > parent
    child = job.options(after=parent, connection=caller).dispatch()
    assert app.worker().flush() == 1
    caller.commit()
    assert app.worker().flush() == 2
    assert sql.state(child) == ("completed", 1)


def test_an_old_snapshot_does_not_pass_a_finished_job_off_as_the_duplicate(app, job, caller):
    first = job.options(unique=True).dispatch()
    caller.query("SELECT * FROM queuety_jobs")
    app.worker().flush()
    second = job.options(unique=True, connection=caller).dispatch()
    assert second != first
    assert job.options(unique=True, connection=caller).dispatch() == second


def test_its_errors_reach_the_caller_and_its_transaction_is_left_alone(sql, caller):
    caller.query("INSERT INTO queuety_queue_states (queue) VALUES ('mine')")
    with pytest.raises(pymysql.ProgrammingError):
        Queuety(table_prefix="missing_", connection=lambda: caller).dispatch("a")
    caller.commit()
    assert sql.column("SELECT queue FROM queuety_queue_states") == ["mine"]


def test_bulk_is_all_or_nothing_for_a_caller_in_autocommit_too(app, sql):
    sql.rows("ALTER TABLE queuety_jobs ADD CHECK (payload <> '{\"n\":2000}')")
    with sql.connect(autocommit=True) as connection, pytest.raises(Exception, match=r"(?i)constraint"):
        app.dispatch_many("a", ({"n": n} for n in range(2001)), connection=connection)
    assert sql.count() == 0


@pytest.mark.parametrize("kind", [Session, sqlalchemy.Engine.connect])
def test_sqlalchemy(job, sql, kind):
    engine = sqlalchemy.create_engine(sql.url.replace("mysql:", "mysql+pymysql:"))
    with kind(engine) as connection:
        job.options(connection=connection, unique=True).dispatch("100%")
        connection.rollback()
        kept = job.options(connection=connection).dispatch("100%")
        connection.commit()
    engine.dispose()
    assert sql.column("SELECT id FROM queuety_jobs") == [kept]


def test_django(sql):
    address = sql.address
    script = f"""
        import pymysql
        pymysql.install_as_MySQLdb()
        from asgiref.sync import async_to_sync
        from django.conf import settings
        from django.db import connection, transaction
        from queuety import Queuety
        settings.configure(DATABASES={{"default": dict(
            ENGINE="django.db.backends.mysql", HOST="{address.host}", PORT={address.port},
            USER="{address.user}", PASSWORD="{address.password}", NAME="{address.database}")}})
        app = Queuety(database_url="{sql.url}", connection=lambda: connection)
        for name in ("rolled_back", "committed"):
            with transaction.atomic():
                app.dispatch(name, unique=True)
                transaction.set_rollback(name == "rolled_back")
        app.dispatch("outside", unique=True)
        with transaction.atomic():
            async_to_sync(app.adispatch)("rolled_back")
            transaction.set_rollback(True)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
    assert sql.column("SELECT handler FROM queuety_jobs ORDER BY id") == ["committed", "outside"]


def test_what_we_cannot_write_through_is_refused(app, sql):
    async def execute(*_): ...

    sqlite, opened = sqlalchemy.create_engine("sqlite://"), []
    pool = SimpleNamespace(connection=lambda: opened.append(sql.connect()) or opened[-1])
    for connection, message in [
        (sqlalchemy.create_engine("mysql+pymysql://"), "an open connection or session, not Engine"),
        (pool, "an open connection or session, not SimpleNamespace"),
        (sqlite3.connect(":memory:"), "a connection to sqlite3"),
        (Session(sqlite), "a connection to sqlite"),
        (MagicMock(), "stored no row"),
        (SimpleNamespace(cursor=lambda: SimpleNamespace(execute=execute, close=list)), "adispatch"),
    ]:
        with pytest.raises(UsageError, match=message):
            app.dispatch("a", connection=connection)
    for connection in opened:
        connection.close()
