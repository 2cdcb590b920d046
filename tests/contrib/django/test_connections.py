"""The ORM's connections in a real pool."""

import pytest

from support.waiting import eventually


def pool(project, concurrency, max_age):
    return project.launch(
        "manage.py", "queuety", "work", f"--concurrency={concurrency}", MAX_AGE=str(max_age)
    )


def still_open(project, sql):
    used = {note["connection"] for note in project.notes("start")}
    return used & set(sql.column("SELECT id FROM information_schema.processlist"))


def run(project, sql, handler):
    job_id = project.dispatch(handler)
    eventually(lambda: sql.job(job_id)["status"] not in ("pending", "processing"))
    assert sql.state(job_id) == ("completed", 1), sql.job(job_id)["error_message"]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_job_works_after_the_server_has_closed_its_connection(project, sql, concurrency):
    pool(project, concurrency, max_age=600)
    for handler in ("query", "async_query"):
        for _ in range(3):
            run(project, sql, handler)
            kept = still_open(project, sql)
            assert kept, "CONN_MAX_AGE keeps it"
            for connection in kept:
                sql.rows("KILL %s", connection)
            eventually(lambda: not still_open(project, sql))
    for handler in ("leak_a_transaction", "query", "query"):
        run(project, sql, handler)
    assert all(note["autocommit"] for note in project.notes("start"))


@pytest.mark.parametrize("max_age", [0, 2])
def test_connections_are_bounded_by_the_concurrency_and_closed_when_idle(project, sql, max_age):
    started = pool(project, 4, max_age)
    for number, handler in enumerate(("query", "async_query")):
        project.dispatch_many(handler, [{"until": handler}] * 12)
        project.await_notes("start", 12 * number + 4)
        assert len(still_open(project, sql)) == 4
        project.release(handler)
        notes = project.await_notes("start", 12 * number + 12)[-12:]
        distinct = len({note["connection"] for note in notes})
        assert distinct < 12 if max_age else distinct == 12
        eventually(lambda: not still_open(project, sql) and not sql.count("status <> 'completed'"))
    assert started.stop() == 0
    assert "WARNING" not in started.log


def test_the_retry_of_an_async_job_waits_for_the_query_that_outlasted_its_time_limit(project, sql):
    pool(project, 2, max_age=0)
    job_id = project.dispatch("overdue", max_attempts=2)
    eventually(lambda: sql.state(job_id) == ("buried", 2))
    assert [note["event"] for note in project.notes()] == ["start", "slept"] * 2
    assert [row["error_class"] for row in sql.logs(job_id)] == ["JobTimeout"] * 2
