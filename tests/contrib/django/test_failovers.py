"""Connections that CONN_MAX_AGE keeps, when their server is demoted."""

from support.waiting import eventually
from tests.harness.failover import pair, switch

__all__ = ["pair", "switch"]


def test_the_orm_moves_to_the_new_primary(project, sql, server, switch):
    sql.rows("CREATE TABLE entries (id SERIAL)")
    project.write(
        "shop/jobs.py",
        """
def enter():
    connection.cursor().execute("INSERT INTO entries VALUES ()")

app.job(enter, name="atomic", atomic=True, max_attempts=1)
app.job(enter, name="plain", backoff=[0])
""",
    )
    project.launch("manage.py", "queuety", "work", MAX_AGE="600", DB_USER="shop")
    for number, (handler, attempts) in enumerate([("plain", 1), ("atomic", 1), ("plain", 2)], 1):
        if number > 1:
            server.mend()
            switch()
        job_id = project.dispatch(handler)
        eventually(lambda: sql.job(job_id)["status"] in ("completed", "buried"))  # noqa: B023
        assert sql.state(job_id) == ("completed", attempts)
        assert sql.value("SELECT COUNT(*) FROM entries") == number
