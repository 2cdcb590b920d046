"""What Galera and Percona XtraDB Cluster answer, and the lock that all releases migrate under."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pymysql
import pytest

from queuety import DatabaseUnavailable
from queuety.db import migrations
from queuety.db.connection import OwnSession
from support.waiting import eventually
from tests.worker.test_lasting_errors import refuse


def test_a_migration_waits_for_the_lock_that_the_release_took_with_sha1(empty_schema):
    sql = empty_schema
    name = hashlib.sha1(f"queuety migrate {sql.name}`queuety_jobs`".encode()).hexdigest()
    released = "SELECT SHA1(CONCAT('queuety migrate ', DATABASE(), '`queuety_jobs`'))"
    with suppress(pymysql.OperationalError):  # MySQL 9.6 has no SHA1()
        assert sql.value(released) == name
    assert sql.value("SELECT GET_LOCK(%s, 0)", name)
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock' AND db = DATABASE()"
    with ThreadPoolExecutor(1) as threads:
        migration = threads.submit(migrations.migrate, sql.database, take_over=False)
        try:
            eventually(lambda: sql.rows(waiting))
            assert sql.rows("SHOW TABLES") == []
        finally:
            sql.rows("SELECT RELEASE_LOCK(%s)", name)
        assert migration.result()


def test_migrations_end_well_where_the_cluster_refuses_that_lock(empty_schema, monkeypatch):
    rows = OwnSession.rows
    refusal = (
        "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105, MESSAGE_TEXT ="
        " 'Percona-XtraDB-Cluster prohibits use of GET_LOCK with pxc_strict_mode = ENFORCING'"
    )
    monkeypatch.setattr(
        OwnSession,
        "rows",
        lambda db, sql, args=(): rows(db, refusal) if "GET_LOCK" in sql else rows(db, sql, args),
    )
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: migrations.migrate(empty_schema.database, take_over=False), range(4)))
    migrations.require(empty_schema.database)


def test_a_node_that_is_not_ready_is_an_outage(app, sql, caplog):
    job = app.job(lambda: None, name="a")
    refuse(sql, 1047, "jobs")
    with pytest.raises(DatabaseUnavailable, match="is not ready"):
        job.dispatch()
    sql.rows("DROP TRIGGER refusal")
    job_id = job.dispatch()
    refuse(sql, 1047, "workers")
    worker = app.worker()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(worker.run)
        try:
            eventually(lambda: "is not ready" in caplog.text)
            sql.rows("DROP TRIGGER refusal")
            eventually(lambda: sql.state(job_id) == ("completed", 1))
        finally:
            worker.stop()
    assert running.result() == 1
