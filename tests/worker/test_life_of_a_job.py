import asyncio
import sys
import threading
from dataclasses import dataclass

import pytest

from queuety import Bury, Defer, UsageError, current_job
from queuety.limits.sql import pauses
from support.waiting import eventually


def raises(app, error, **options):
    def job():
        raise error

    return app.job(job, **options)


def test_queues_go_in_strict_order_then_priority_then_age(app, sql):
    ran = []
    a, b = (app.job(lambda tag: ran.append(tag), name=name) for name in "ab")
    a.options(priority="urgent").dispatch(7)
    a.options(queue="first").dispatch(4)
    b.options(queue="first").dispatch(5)
    a.options(queue="first").dispatch(6)
    b.options(queue="first", priority="normal").dispatch(2)
    a.options(queue="first", priority="high").dispatch(1)
    sql.insert(handler="b", queue="first", payload='{"tag": 3}')
    a.options(queue="first", priority="urgent", delay=60).dispatch("delayed")
    a.options(queue="unserved").dispatch("unserved")
    assert app.worker().flush("empty, first,default") == 7
    assert ran == [1, 2, 3, 4, 5, 6, 7]


def test_a_paused_queue_is_passed_over_until_it_is_resumed(app, database):
    job = app.job(lambda: None, name="job")
    job.options(queue="mail").dispatch()
    job.dispatch()
    database.run(lambda db: pauses.pause(db, "Mail"))
    assert app.worker().flush(["mail", "default"]) == 1
    database.run(lambda db: pauses.resume(db, "mail"))
    assert app.worker().flush(["mail", "default"]) == 1


def test_rows_that_are_not_this_apps_stay_untouched_and_hide_nothing(app, sql):
    app.job(lambda: None, name="resume", aliases=["former_name"])
    for priority in range(4):
        app.dispatch_many("unknown", [{}] * 50, priority=priority)
    sql.insert(handler="resume", workflow_id=1)
    sql.insert(handler="résumé")
    sql.insert(handler="resume", depends_on=1)
    before = sql.rows("SELECT * FROM queuety_jobs ORDER BY id")
    sql.insert(handler="former_name", available_at="2021-01-01")
    app.dispatch("resume")
    assert app.worker().flush() == 2
    assert sql.rows("SELECT * FROM queuety_jobs ORDER BY id")[:-2] == before


def test_flush_finds_a_job_among_thousands_of_delayed_lanes(app, sql):
    job = app.job(lambda n: None, name="m", concurrency_group=lambda n: f"{n:05}")
    app.dispatch_many("a_unknown", [{}] * 100)
    job.dispatch(2000)
    app.dispatch_many(job, ({"n": n} for n in range(4000) if n != 2000), delay=3600)
    app.dispatch_many("z_unknown", [{}] * 100)
    assert app.worker().flush() == 1


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [(None, [60, 120]), ("linear", [60, 120, 180]), ("fixed", [60, 60]), ([100, 700], [100, 700, 700])],
)
def test_a_failure_is_retried_after_its_backoff_then_buried_with_a_log_row_each(
    make_app, sql, backoff, delays
):
    app = make_app(retry_jitter=0)
    job_id = raises(app, ValueError("no"), backoff=backoff, max_attempts=len(delays) + 1).dispatch()
    for delay in delays:
        app.worker().flush()
        assert delay - 10 < sql.due_in(job_id) <= delay
        sql.make_due()
    app.worker().flush()
    logs = sql.logs(job_id)
    assert [(log["event"], log["attempt"]) for log in logs] == [
        *(("failed", n + 1) for n in range(len(delays))),
        ("buried", len(delays) + 1),
    ]
    assert (logs[0]["error_class"], logs[0]["error_message"]) == ("ValueError", "no")
    assert "raise error" in logs[0]["error_trace"]
    assert sql.job(job_id)["status"] == "buried"


def test_failed_runs_once_after_the_burial_with_the_real_error(app, sql):
    error, calls = KeyError("gone"), []

    @app.job(max_attempts=2, backoff=[0])
    @dataclass
    class Import:
        supplier: int

        def handle(self):
            raise error

        def failed(self, error):
            calls.append((self.supplier, error, sql.state(current_job().id)))
            raise RuntimeError("the hook's own error changes nothing")

    app.dispatch(Import(7))
    assert app.worker().flush() == 2
    assert calls == [(7, error, ("buried", 2))]
    assert sql.count() == 1


def test_a_functions_hook_gets_the_error_and_the_arguments_that_it_names(app):
    calls = []

    @app.job(failed=lambda error, to: calls.append((error.reason, to)))
    def mail(to: str, subject: str = ""):
        raise Bury("no such address")

    mail.dispatch("ada")
    assert app.worker().flush() == 1
    assert calls == [("no such address", "ada")]


def test_defer_costs_no_attempt_and_leaves_no_log_row(app, sql):
    job_id = raises(app, Defer(300), max_attempts=1).dispatch()
    app.worker().flush()
    assert (sql.state(job_id), sql.logs(job_id)) == (("pending", 0), [])
    assert 290 < sql.due_in(job_id) <= 300


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize(
    "error",
    [ValueError("😀" * 1_000_000), ValueError("\udcff\0"), Unprintable(), SystemExit(3), Defer(float("nan"))],
    ids=lambda error: type(error).__name__,
)
def test_no_error_stops_the_worker(app, sql, error):
    bad = raises(app, error, max_attempts=1, failed=lambda error: sys.exit()).dispatch()
    good = app.job(lambda: None, name="good").dispatch()
    assert app.worker().flush() == 2
    assert (sql.state(bad), sql.state(good)) == (("buried", 1), ("completed", 1))
    assert sql.logs(bad)[0]["error_message"]


def test_a_row_with_no_attempt_left_runs_once_more_as_after_phps_manual_retry(app, sql):
    raises(app, ValueError())
    ids = [
        sql.insert(handler="job", attempts=n, max_attempts=most) for n, most in ((3, 3), (255, 255), (0, 0))
    ]
    assert app.worker().flush() == 3
    assert [sql.state(job_id) for job_id in ids] == [("buried", 4), ("buried", 255), ("buried", 1)]


def test_phps_runtime_settings_beat_the_jobs(app, sql):
    raises(app, ValueError(), backoff="fixed")
    runtime = '{"__queuety_runtime": {"max_attempts": 5, "backoff": [900], "timeout_seconds": "?"}}'
    job_id = sql.insert(handler="job", payload=runtime, max_attempts=1)
    app.worker().flush()
    assert sql.state(job_id) == ("pending", 1)
    assert sql.due_in(job_id) > 800


def test_async_jobs_share_a_loop_with_the_hooks_and_see_their_job(app, sql):
    seen = []

    @app.on_worker_start
    async def connect():
        seen.append(asyncio.get_running_loop())

    @app.job(queue="q")
    async def fetch(url: str):
        await asyncio.sleep(0)
        job = current_job()
        assert asyncio.get_running_loop() is seen[0]
        claimed_by = sql.job(job.id)["claimed_by"]
        assert sql.column("SELECT name FROM queuety_workers") == [claimed_by]
        seen.append((job.id, job.handler, job.queue, job.attempt, job.payload, job.stopping))

    job_id = fetch.dispatch("u")
    app.worker().flush("q")
    assert seen[1:] == [(job_id, "fetch", "q", 1, {"url": "u"}, False)]
    with pytest.raises(UsageError, match="no job is running"):
        current_job()


def test_a_worker_in_a_thread_keeps_its_lease_and_stops_when_asked(make_app, sql):
    app = make_app(worker_lease=2)
    worker = app.worker()

    @app.job
    def long():
        before = sql.value("SELECT lease_until FROM queuety_workers")
        eventually(lambda: sql.value("SELECT lease_until FROM queuety_workers") > before)
        worker.stop()
        assert current_job().stopping

    ids = [long.dispatch(), long.dispatch()]
    thread = threading.Thread(target=worker.run, args=["default"])
    thread.start()
    thread.join()
    assert [sql.state(job_id) for job_id in ids] == [("completed", 1), ("pending", 0)]
    assert sql.rows("SELECT * FROM queuety_workers") == []


def test_in_process_run_ends_at_max_jobs_and_flush_does_not(make_app):
    app = make_app(worker_max_jobs=2)
    app.dispatch_many(app.job(lambda: None, name="job"), [{}] * 7)
    assert (app.worker().run(), app.worker().flush()) == (2, 5)


def test_the_tasks_of_a_failed_attempt_do_not_go_on_inside_the_next(app):
    charges = []

    async def charge():
        await asyncio.sleep(0.05)
        charges.append(current_job().attempt)

    async def check():
        assert current_job().attempt > 1

    @app.job(backoff=[0])
    async def pay():
        await asyncio.gather(charge(), check())

    pay.dispatch()
    app.worker().flush()
    assert charges == [2]


def test_an_apps_own_log_handlers_get_the_job_and_its_traceback(app, caplog):
    job_id = app.job(lambda: {}["x"], name="broken", max_attempts=1).dispatch()
    app.worker().flush()
    assert f"job {job_id} (broken, attempt 1) buried: KeyError: 'x'\nTraceback" in caplog.text
