"""Only what can pass by itself is retried in silence."""

import logging
import threading
from contextlib import contextmanager

import pytest

from queuety.features.summaries import Summarizer
from queuety.scaling.sql import problems
from support.waiting import eventually
from tests.cli.test_status import run_on


@contextmanager
def serving(app, **options):
    """Yields the shared state of a worker that runs in a thread, once it is ready."""
    worker = app.worker(**options)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: worker._context and worker._context.flags.ready)
        yield worker._context.shared
    finally:
        worker.stop()
        thread.join(30)


def refuse(sql, code, table="logs", when="TRUE"):
    """Has the server answer inserts with an error."""
    sql.rows(
        f"CREATE TRIGGER refusal BEFORE INSERT ON queuety_{table} FOR EACH ROW IF {when} THEN"
        f" SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}, MESSAGE_TEXT = 'no'; END IF"
    )


def test_a_missing_right_shows_in_readiness_metrics_and_log_until_it_is_granted(site, sql):
    user = f"'{sql.name}'@'127.0.0.1'"
    sql.rows(f"CREATE USER {user}")
    for table in sql.column("SHOW TABLES"):
        sql.rows(f"GRANT {'SELECT, DELETE' if table == 'queuety_logs' else 'ALL'} ON {table} TO {user}")
    pool = site.pool(1, database_url=f"mysql://{sql.name}@{sql.address}")
    job_id = site.dispatch("task")
    eventually(lambda: pool.status("/readyz") == 503)
    (cause,) = eventually(lambda: sql.database.run(problems.published))
    assert "INSERT command denied" in cause
    assert "queuety_logs" in cause
    assert pool.body("/readyz") == cause + "\n"
    assert pool.log.count(cause) == 1
    assert f" is not ready: {cause}\n" in run_on(sql.url, "status")
    assert (pool.status("/healthz"), pool.metric("queuety_problems")) == (200, 1)

    sql.rows(f"GRANT INSERT ON queuety_logs TO {user}")
    eventually(lambda: pool.status("/readyz") == 200 and not sql.database.run(problems.published))
    assert sql.state(job_id) == ("completed", 1)
    assert len(site.notes("start")) == 1


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_result_that_the_server_never_takes_buries_its_job_alone(app, sql, concurrency):
    sql.rows("ALTER TABLE queuety_logs MODIFY error_message TEXT CHARACTER SET latin1")
    failures = []

    @app.job(failed=failures.append)
    def greet(text: str):
        if text:
            raise ValueError(text)

    before, odd, after = (greet.dispatch(text=text) for text in ("", "☕", ""))
    app.worker(concurrency=concurrency).flush()
    assert [sql.state(each) for each in (before, odd, after)] == [
        ("completed", 1),
        ("buried", 1),
        ("completed", 1),
    ]
    (row,) = sql.logs(odd)
    assert row["error_class"] == "ResultRejected"
    assert "convert the table to utf8mb4" in row["error_message"]
    assert r"ValueError: \u2615" in row["error_message"]
    assert len(failures) == 1


def test_a_table_that_rejects_every_row_is_a_problem_and_buries_nothing(app, sql):
    job = app.job(lambda: None, name="a")
    refuse(sql, 1366)
    with serving(app) as shared:
        job_id = job.dispatch()
        assert "cannot store some characters" in eventually(shared.unreadiness)[0]
        sql.rows("DROP TRIGGER refusal")
        eventually(lambda: sql.state(job_id) == ("completed", 1))


def test_a_server_that_withholds_work_becomes_a_problem_after_a_lease(make_app, sql, caplog):
    app = make_app(worker_lease=2)
    job = app.job(lambda: None, name="a")
    refuse(sql, 1047)
    with serving(app) as shared:
        job_id = job.dispatch()
        assert "is not ready" in eventually(shared.unreadiness)[0]
        sql.rows("DROP TRIGGER refusal")
        eventually(lambda: sql.state(job_id) == ("completed", 1))
    levels = [record.levelno for record in caplog.records if "is not ready" in record.message]
    assert (levels[0], levels[-1]) == (logging.WARNING, logging.ERROR)


def test_a_chore_that_raises_is_logged_and_counted_and_the_others_go_on(app, sql, monkeypatch, caplog):
    monkeypatch.setattr(Summarizer, "step", lambda _: 1 / 0)
    job = app.job(lambda: None, name="a")
    with serving(app) as shared:
        eventually(lambda: shared.flags.chore_errors > 2)
        assert shared.unreadiness() == [
            "the maintenance task Summarizer raised ZeroDivisionError: division by zero"
        ]
        parent = sql.insert(handler="elsewhere", queue="elsewhere")
        child = job.options(after=parent).dispatch()
        sql.rows("UPDATE queuety_jobs SET status = 'completed' WHERE id = %s", parent)
        eventually(lambda: sql.state(child) == ("completed", 1))
    assert caplog.text.count("Traceback") == 1


def test_a_schedule_that_cannot_make_its_job_does_not_stop_the_next(app, sql, caplog):
    for name in ("broken", "sound"):
        app.schedule(app.job(lambda: None, name=name), every=3600)
    app.worker().flush()
    sql.rows("UPDATE queuety_timetable SET next_at = '2020-01-01'")
    refuse(sql, 1644, "jobs", "NEW.handler = 'broken'")
    with serving(app) as shared:
        eventually(lambda: sql.count("handler = 'sound' AND status = 'completed'"))
        assert "error 1644" in eventually(shared.unreadiness)[0]


def test_a_result_that_waited_in_the_outbox_and_is_rejected_buries_its_job_too(app, sql, caller, flush):
    sql.rows("ALTER TABLE queuety_logs MODIFY error_message TEXT CHARACTER SET latin1")
    connection, runs = caller(), []

    @app.job(max_attempts=1)
    def greet():
        runs.append(connection.query("SELECT 1 FROM queuety_jobs FOR UPDATE"))
        raise ValueError("☕")

    job_id = greet.dispatch()
    flush()
    connection.rollback()
    flush()
    assert (sql.state(job_id), sql.logs(job_id)[0]["error_class"], len(runs)) == (
        ("buried", 1),
        "ResultRejected",
        1,
    )
