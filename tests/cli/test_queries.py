"""list, log, metrics and inspect."""

import pytest

from queuety import NotFound, current_job
from queuety.jobs.sql import logs as log_reading
from queuety.middleware import RateLimited
from support.waiting import eventually


def ago(sql, minutes):
    return sql.value("SELECT UTC_TIMESTAMP() - INTERVAL %s MINUTE", minutes)


def test_list_filters(cli, sql):
    old = sql.insert(handler="a", created_at=ago(sql, 300))
    buried = sql.insert(handler="b", status="buried", created_at=ago(sql, 300), failed_at=ago(sql, 5))
    other = sql.insert(handler="A", queue="mail", created_at=ago(sql, 5))

    def listed(*args):
        return [job["id"] for job in cli("list", *args, "--format=json")]

    assert listed() == [other, buried, old]
    assert listed("--limit=1") == listed("--queue=x, mail") == [other]
    assert listed("--handler=a") == [other, old]
    assert listed("--status=BURIED") == [buried]
    assert (
        listed("--since=1h")
        == listed(f"--since={ago(sql, 60)}")
        == listed("--since=1 hour ago")
        == [other, buried]
    )
    assert cli("list", "--handler=' OR 1 -- %s") == "There is no such job.\n"


def test_log_filters(cli, sql):
    for minutes, job_id, event, context in [
        (90, 1, "failed", None),
        (20, 1, "completed", None),
        (10, 2, "completed", '{"skipped": true}'),
    ]:
        sql.insert(
            "logs", job_id=job_id, handler="a", event=event, context=context, created_at=ago(sql, minutes)
        )

    def outcomes(*args):
        return [row["outcome"] for row in cli("log", *args, "--format=json")]

    assert outcomes() == ["failed", "completed", "skipped"]
    assert outcomes("--job=1") == ["failed", "completed"]
    assert outcomes("--since=1h") == outcomes("--limit=2") == ["completed", "skipped"]
    assert outcomes("--outcome=skipped") == ["skipped"]
    assert outcomes("--since=1m") == outcomes("--queue=mail") == []


def test_metrics(cli, sql, monkeypatch):
    sql.insert("logs", handler="a", event="completed", duration_ms=9999, created_at=ago(sql, 61))
    for ms in range(1, 41):
        sql.insert("logs", handler="a", event="completed", duration_ms=ms, created_at=ago(sql, 1))
    for handler, event in [("a", "failed"), ("A", "buried"), ("a", "started"), ("b", "failed")]:
        sql.insert("logs", handler=handler, event=event, duration_ms=5000, created_at=ago(sql, 1))

    rows = cli("metrics", "--format=json")
    before = [row.pop("before") for row in rows]
    assert [list(row.values()) for row in rows] == [
        ["a", 40, 2, 0.67, 20.5, 38, 0.0476, None],
        ["b", 0, 1, 0, None, None, 1, None],
    ]
    assert [each and (each["completed"], each["mean_ms"]) for each in before] == [(1, 9999), None]
    monkeypatch.setattr(log_reading, "MOST_ROWS_SUMMED", 14)
    (capped,) = cli("metrics", "--handler=a", "--format=json")
    assert (capped["completed"], capped["per_minute"] > 5) == (10, True)


def test_metrics_name_a_handler_that_has_stopped(cli, sql):
    sql.insert("logs", handler="a", event="completed", created_at=ago(sql, 61))
    (row,) = cli("metrics", "--format=json")
    assert (row["completed"], row["before"]["completed"]) == (0, 1)


def test_inspect_shows_the_payload_and_each_attempt_and_no_terminal_code(cli, app):
    @app.job(max_attempts=2, backoff=[0])
    def broken(name: str):
        raise RuntimeError(name)

    job_id = broken.dispatch("café\x1b]0;owned\x07\x9b[red]")
    app.worker().flush()

    text = cli("inspect", job_id)
    assert text.splitlines()[:2] == [
        "Job 1: broken in default, buried",
        "It is buried; `queuety retry 1` runs it again.",
    ]
    assert '{"name": "café' in text
    assert text.count("raise RuntimeError(name)") == 2
    for output in (
        text,
        cli("list"),
        cli("log"),
        str(cli("inspect", job_id, "--format=json")["payload"]).upper(),
    ):
        assert output.replace("\n", "").isprintable()
    with pytest.raises(NotFound, match="there is no job 2"):
        cli("inspect", 2)


def test_inspect_says_why_a_job_waits_with_no_worker_there(cli, app, sql):
    def why(job_id):
        return cli("inspect", job_id, "--format=json")["why"]

    limited = app.job(lambda: None, name="limited", middleware=[RateLimited(1, 3600)])
    failing = app.job(lambda: 1 / 0, name="failing", backoff=[600])
    done, waiting, failed = limited.dispatch(), limited.dispatch(), failing.dispatch()
    app.worker().flush()
    buried = sql.insert(handler="a", status="buried")
    cli("pause", "held")
    sql.rows("SET sql_mode = ''")
    cli("pause", "mail", "--handler=b")

    for job_id, sentence in [
        (done, "It has completed."),
        (waiting, "Its handler is at its rate limit for another 59m."),
        (failed, "Attempt 1 failed, and it runs again in 9m; `queuety retry 3` runs it now."),
        (app.dispatch("a", delay=86400 * 3.5), "It is delayed or deferred, and runs in 3d"),
        (app.dispatch("a", after=failed), "It waits for job 3, which is pending."),
        (app.dispatch("a", after=buried), "which is buried; `queuety retry 4`"),
        (app.dispatch("a", queue="held"), "Its queue is paused; `queuety resume held`"),
        (app.dispatch("b", queue="mail"), "Its handler is paused; `queuety resume mail --handler=b`"),
        (
            app.dispatch("b", queue="it's"),
            "No worker serves its queue; start `queuety --app module:app work --queue='it'\"'\"'s'`.",
        ),
        (sql.insert(handler="a", available_at="0000-00-00"), "No worker serves"),
        (sql.insert(handler="a", priority=9), "outside -1 to 3"),
        (sql.insert(handler="a", workflow_id=1, payload="{broken"), "PHP Queuety"),
        (sql.insert(handler="a", status="processing", attempts=1), "Another program runs it"),
    ]:
        assert sentence in why(job_id)


def test_inspect_says_why_a_job_waits_beside_a_pool(cli, site, sql):
    def why(job_id):
        return cli("inspect", job_id, "--format=json")["why"]

    site.define("""
        from queuety.middleware import UniqueJob
        app.job(wait_for, name="locked", middleware=[UniqueJob("k", when_blocked="defer")])
    """)
    pool = site.pool(2, "--queue=first,default", resource_queue_cost_budgets='{"default": 5}', worker_lease=4)
    holder = site.dispatch("locked", concurrency_group="g", concurrency_limit=1)
    eventually(lambda: sql.rows("SELECT 1 FROM queuety_locks"))
    deferred = site.dispatch("locked")
    eventually(lambda: sql.due_in(deferred) > 0)
    site.dispatch("task", {"until": "go"})
    eventually(lambda: sql.value("SELECT busy FROM queuety_workers") == 2 and site.notes("start"))
    site.dispatch("task", queue="first")

    for job_id, sentence in [
        (holder, "It is running on worker"),
        (deferred, f"It waits for the lock k, which job {holder} holds."),
        (
            site.dispatch("task", concurrency_group="g", concurrency_limit=1),
            "g is at its limit of 1 running job.",
        ),
        (site.dispatch("task", cost_units=4), "would pass the budget of its queue: 2 of 5 is in use."),
        (site.dispatch("stranger"), "No worker of its queue knows the handler stranger"),
        (site.dispatch("task"), "with 3 jobs ahead of it and 2 of 2 workers busy; they empty first first."),
    ]:
        assert sentence in why(job_id)
    pool.kill()
    eventually(lambda: "is gone" in why(holder))
    assert "2 running jobs whose worker is gone" in cli("status")


def test_status_and_inspect_read_no_more_rows_as_the_table_grows(cli, app, sql):
    def rows_read(count):
        def reads():
            return sum(int(row["Value"]) for row in sql.rows("SHOW GLOBAL STATUS LIKE 'Handler_read%%'"))

        app.dispatch_many("a", [{}] * count)
        before = reads()
        assert "10000+" in cli("status")
        cli("inspect", 1), cli("list", "--status=buried"), cli("top")
        return reads() - before

    assert rows_read(11_000) * 1.1 > rows_read(22_000)


def test_list_shows_the_class_of_each_error_with_its_message(app, cli, sql):
    @app.job(max_attempts=1)
    def fails(bare: bool):
        raise TimeoutError if bare else KeyError("sku")

    keyed, bare, overwritten = fails.dispatch(False), fails.dispatch(True), fails.dispatch(False)
    app.worker().flush()
    sql.rows("UPDATE queuety_jobs SET error_message = 'by another program' WHERE id = %s", overwritten)

    errors = [line.rpartition("  ")[2] for line in cli("list").splitlines()[1:]]
    assert errors == ["by another program", "TimeoutError", "KeyError: 'sku'"]
    classes = {job["id"]: job["error_class"] for job in cli("list", "--format=json")}
    assert classes == {keyed: "KeyError", bare: "TimeoutError", overwritten: None}


def test_inspect_and_top_show_progress_and_results_as_text(cli, app, sql):
    @app.job(store_result=True)
    def export():
        current_job().report(40, 100, "rows\x1b[31m")
        return {"file": "é.csv"}

    job_id = export.options(tags=["report:7"], metadata={"request": "a1"}).dispatch()
    app.worker().flush()
    progress = "40 of 100 (40%): rows\\x1b[31m"
    for text in ("report:7", '{"request": "a1"}', progress, '{"file": "é.csv"}'):
        assert text in cli("inspect", job_id)
    assert cli("inspect", job_id, "--format=json")["progress"]["done"] == 40
    assert '{"file": "é.csv"}' in cli("top")
    sql.rows("UPDATE queuety_jobs SET status = 'processing'")
    assert progress in cli("top")


def test_a_result_is_shown_as_its_json_and_a_batch_gives_its_types(app, cli):
    batch = app.batch("b")
    batch.add(app.job(lambda: {(1, 2): {b"a"}}, name="job", store_result=True))
    batch_id = batch.dispatch()
    app.worker().flush()
    (job,) = app.jobs.list()
    assert app.batches.results(batch_id) == [{(1, 2): {b"a"}}]
    assert cli("inspect", job.id, "--format=json")["result"] == {"[1,2]": ["YQ=="]}
