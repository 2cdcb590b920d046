"""Connections that CONN_MAX_AGE keeps, when their server is demoted."""

import pytest

from support.waiting import eventually
from tests.harness.failover import pair, switch

__all__ = ["pair", "switch"]


JOBS = """
def enter():
    connection.cursor().execute("INSERT INTO entries VALUES ()")

async def enter_async():
    await sync_to_async(enter)()

app.job(enter, name="atomic", atomic=True, max_attempts=1)
app.job(enter, name="plain", max_attempts=1)
app.job(enter_async, name="async", max_attempts=1)
"""


def test_the_orm_in_a_worker_moves_to_the_new_primary(project, sql, server, switch):
    sql.rows("CREATE TABLE entries (id SERIAL)")
    project.write("shop/jobs.py", JOBS)
    project.launch("manage.py", "queuety", "work", MAX_AGE="600")
    for number, handler in enumerate(["plain", "async", "atomic", "plain", "async"], 1):
        if number > 2:
            server.mend()
            switch()
        job_id = project.dispatch(handler)
        eventually(lambda: sql.job(job_id)["status"] in ("completed", "buried"))  # noqa: B023
        assert (sql.state(job_id), sql.value("SELECT COUNT(*) FROM entries")) == (("completed", 1), number)


@pytest.mark.parametrize("login", ["shop", "admin"])
def test_a_dispatch_outside_a_transaction_follows_the_primary(project, sql, switch, login):
    code = "from shop.jobs import *; query.dispatch(); note('sent'); wait_for('go'); query.dispatch()"
    web = project.launch("manage.py", "shell", "--no-imports", "-c", code, MAX_AGE="600", DB_USER=login)
    project.await_notes("sent")
    switch()
    project.release()
    assert (web.wait(), sql.count()) == (0, 2), web.log
