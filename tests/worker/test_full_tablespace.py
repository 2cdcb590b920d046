"""A server whose one tablespace holds tables and undo logs alike, and cannot grow."""

import json

import pymysql
import pytest

from queuety.scaling.rule import Load
from support.waiting import eventually
from tests.cli.test_status import report, run_on
from tests.worker.test_lasting_errors import serving


@pytest.fixture
def server(new_server):
    with new_server("--innodb-data-file-path=ibdata1:12M:autoextend:max:20M") as server:
        yield server


@pytest.fixture
def fill(sql):
    """Fills it with old row versions, and returns the reader that keeps them from being purged."""

    def fill():
        reader.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        with pytest.raises(pymysql.MySQLError, match=r"full|No more room"):
            while True:
                sql.rows("UPDATE ballast SET filling = RPAD(UUID(), 7000, 'x')")
        return reader

    if not sql.value("SELECT VERSION()").startswith("10."):
        pytest.skip("this server keeps its undo logs in files of their own")
    sql.rows("CREATE TABLE ballast (id INT PRIMARY KEY, filling VARBINARY(7000))")
    sql.rows("INSERT INTO ballast VALUES (1, REPEAT('x', 7000))")
    with sql.connect() as reader:
        yield fill


def test_status_names_it_where_the_workers_have_lost_their_leases(sql, fill):
    sql.insert(handler="a")
    report(sql, Load(1, 0), "mute")
    sql.rows("UPDATE queuety_workers SET lease_until = '2020-01-01'")
    assert "no worker serves it" in run_on(sql.url, "status")
    reader = fill()
    said = eventually(lambda: "No worker can run" in (text := run_on(sql.url, "status")) and text, 10)
    assert "free some space" in said
    assert "no worker serves it" not in said
    reader.rollback()
    eventually(lambda: json.loads(run_on(sql.url, "status", "--format=json"))["problems"] == [])
    assert sql.column("SELECT name FROM queuety_workers") == ["mute"]


@pytest.mark.long
def test_readiness_names_it_and_no_job_pays(app, sql, fill):
    readers = []
    app.job(lambda: readers.append(fill()), name="first").dispatch()
    app.dispatch_many(app.job(lambda: None, name="a"), [{}] * 300)
    with serving(app) as shared:
        assert "free some space" in eventually(shared.unreadiness)[0]
        eventually(lambda: readers)[0].rollback()
        eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 301)
