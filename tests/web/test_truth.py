"""What the pages say is so."""

import re
from datetime import UTC, datetime

import pytest

from queuety import current_job
from queuety.features import summaries
from queuety.scaling.rule import Load
from queuety.scaling.sql import counts, pool_reports
from queuety.scaling.sql.pool_reports import PoolReport
from support.waiting import eventually
from tests.cli.test_status import report
from tests.harness.schedules import start_ticking
from tests.web.test_actions import confirm


def log(sql, handler, minutes_ago, ms, event="completed", times=10):
    row = f"('default', '{handler}', '{event}', {ms}, UTC_TIMESTAMP() - INTERVAL {minutes_ago} MINUTE)"
    columns = "queue, handler, event, duration_ms, created_at"
    sql.rows(f"INSERT INTO queuety_logs ({columns}) VALUES {','.join([row] * times)}")


@pytest.mark.parametrize("is_summed", [False, True])
def test_a_handler_that_got_slow_is_named_and_comes_first(admin, sql, database, is_summed):
    for handler, now in ("busy", 50), ("thumbnail", 8000):
        log(sql, handler, 70, 50)
        log(sql, handler, 0, now, times=10 if now > 50 else 99)
    sql.insert(handler="thumbnail", status="completed")
    if is_summed:
        summaries.catch_up(database)
    assert "thumbnail takes 8,000 ms, against 50 ms" in admin.read("/")
    assert re.search("thumbnail .* slower 8 s was 50 ms .* busy ", admin.read("/handlers?period=1h"))
    links = set(re.findall(r'href="(/\w*\?handler=thumbnail)', admin.get("/handlers").text))
    assert links == {f"/{page}?handler=thumbnail" for page in ("", "jobs", "errors")}
    assert "busy" not in admin.read("/handlers?text=THUMB")
    for link in links:
        assert "thumbnail" in admin.read(link)


def test_a_handler_that_fails_with_attempts_left_is_a_problem(app, admin, flush):
    app.dispatch_many(app.job(lambda: 1 / 0, name="charge", backoff=[600]), [{}] * 20)
    flush()
    assert "charge is failing: 20 of 20 attempts" in admin.read("/")


def test_a_pool_that_cannot_start_is_blamed_and_not_its_queue(app, admin, database):
    app.dispatch("task")
    pool = PoolReport(("default",), 0, problem="A pod cannot start: ImagePullBackOff.")
    database.run(lambda db: pool_reports.publish(db, "shop/web", pool))
    page = admin.read("/")
    assert ("ImagePullBackOff" in page, "add it to" in page) == (True, False)
    assert "default pool failing" in admin.read("/queues")


def test_a_queue_whose_only_pool_drains_is_neither_idle_nor_working(app, admin, sql):
    report(sql, Load(2, 1, draining=True))
    assert not re.search("idle|working", admin.read("/queues"))
    app.dispatch("task")
    assert "no worker serves it" in admin.read("/")


def test_the_tenant_with_the_backlog_is_listed_first_with_a_link_to_its_jobs(app, admin):
    for n in range(56):
        app.limits.set(f"tenant:{n:02}", concurrency=1)
    for group, jobs in ("tenant:55", 299), ("tenant:07", 3):
        app.dispatch_many("task", [{}] * jobs, concurrency_group=group, concurrency_limit=1)
    assert re.search("tenant:55 299 .*? tenant:07 3 .*? tenant:00 0 ", admin.read("/limits"))
    question, _ = confirm(admin, "/jobs/cancel?group=tenant:07&status=pending&due=1")
    assert "Cancel 3 jobs?" in question


def test_jobs_buried_after_a_retry_of_many_are_counted(app, admin, flush):
    job = app.job(lambda: 1 / 0, name="charge", max_attempts=1)
    app.dispatch_many(job, [{}] * 130)
    flush()
    app.jobs.bulk("retry", status="buried").apply()
    app.jobs.bulk("cancel", status="pending").apply()
    app.dispatch_many(job, [{}] * 40)
    flush()
    assert " charge 170 40 " in admin.read("/errors")


def test_a_cancelled_run_shows_the_steps_that_had_completed(app, admin, flush):
    quick, other = (
        app.step(name="quick")(lambda state: {}),
        app.step(name="other", queue="far")(lambda state: {}),
    )
    run = app.workflow("both").parallel(quick, other).dispatch()
    flush()
    app.workflows.cancel(run)
    assert re.search("quick completed .*other cancelled", admin.read(f"/workflows/{run}"))


def test_a_batch_offers_no_retry_for_a_member_that_was_deleted(app, admin, shop):
    app.jobs.bulk("delete", [job.id for job in app.jobs.list(handler="resize", status="buried")]).apply()
    assert "Retry" not in admin.read(f"/batches/{shop.batch}")


def test_a_date_covers_its_whole_day_and_a_year_is_no_count_of_seconds(app, admin, sql):
    sql.insert(handler="march", created_at="2026-03-04 15:00:00")
    for query, is_found in (
        ("until=2026-03-04", True),
        ("since=2026-03-04&until=2026-03-04", True),
        ("until=2026-03-03", False),
        ("since=2026", True),
        ("until=2025", False),
    ):
        assert (" march " in admin.read(f"/jobs?{query}")) == is_found, query
    assert "is not a time" in admin.read("/jobs?since=90", 400)


def test_a_long_wait_is_told_in_days_with_its_end(app, admin):
    run = app.workflow("month").wait_for_signal("paid", timeout=30 * 86400).dispatch()
    page = admin.read(f"/workflows/{run}")
    (timer,) = app.jobs.list()
    assert "e+06" not in page
    assert timer.available_at > datetime.now(UTC) and f"{timer.available_at:%Y-%m-%d %H:%M}" in page


def test_the_tile_of_ready_jobs_lists_no_delayed_one(app, admin):
    app.dispatch("now")
    app.dispatch("later", delay=600)
    link = re.search(r'href="(/jobs\?[^"]*due=1[^"]*)"', admin.get("/").text)[1].replace("&amp;", "&")
    assert [f" {name} {{}} default" in admin.read(link) for name in ("now", "later")] == [True, False]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (("a", "failed_tokens"), "good .* completed bad .* It went past 2"),
        (("a", "a"), "good .* may have failed.* bad .* It went past 2"),
        (("a", None), "good .* completed bad .* may have failed"),
    ],
)
def test_a_for_each_that_may_have_gone_past_failed_items_is_not_called_completed(
    app, admin, flush, keys, said
):
    flow = app.workflow("items")
    for name, key in zip(("good", "bad"), keys, strict=True):
        step = app.step(name=name, max_attempts=1)(lambda state, n=name: 1 / (state["item"] or n == "good"))
        flow = flow.for_each("items", step, on_error="continue", errors_into=key)
    run = flow.dispatch({"items": [0, 0, 1]})
    flush()
    assert re.search(said, admin.read(f"/workflows/{run}"))


def test_a_burial_by_hand_is_no_failure_of_the_handler(app, admin):
    app.jobs.bulk("bury", [app.dispatch("task") for _ in range(9)]).apply()
    assert "is failing" not in admin.read("/")


def test_a_queue_is_not_blamed_for_failures_in_another(app, sql, flush):
    app.dispatch_many(app.job(lambda: 1 / 0, name="charge", backoff=[600]), [{}] * 9)
    flush()
    assert [len(app.queues.overview(name).trends) for name in ("default", "mail")] == [1, 0]


def test_jobs_that_expire_for_lack_of_a_worker_are_a_problem(app, admin, pass_time):
    app.dispatch("task", expires=60)
    pass_time(61)
    assert "no worker serves it" in admin.read("/")


def test_it_says_when_there_are_more_queues_than_it_checks(app, admin, monkeypatch):
    monkeypatch.setattr(counts, "MOST_QUEUES", 2)
    for queue in "ab":
        app.dispatch("task", queue=queue, delay=600)
    assert "Only 2 queues are checked" in admin.read("/")


def test_a_schedule_that_the_code_has_lost_still_shows_its_pause(make_app, admin, site):
    (old := make_app()).schedule("report", every=300)
    start_ticking(old)
    old.schedules.pause("report")
    site.pool(1)
    assert re.search(
        "removed .*[Pp]aused.* Resume",
        eventually(lambda: "removed" in (page := admin.read("/schedules")) and page),
    )


def test_a_queue_whose_worker_lacks_a_key_is_not_idle(admin, sql):
    report(sql, Load(1, 0))
    assert "default idle" in admin.read("/queues")
    sql.rows("UPDATE queuety_workers SET problems = 'it has no encryption key'")
    assert "default worker not ready" in admin.read("/queues")


def test_a_job_of_a_dead_worker_is_a_problem_once_its_pool_has_had_time_to_come(app, admin, sql, database):
    database.run(lambda db: pool_reports.publish(db, "shop/web", PoolReport(("default",), 0)))
    report(sql, Load(1, 1))
    sql.insert(handler="task", status="processing", attempts=1, claim_attempt=1, reserved_at="2020-01-01")
    sql.rows("UPDATE queuety_jobs SET claimed_by = (SELECT name FROM queuety_workers)")
    for seconds, is_problem in (10, False), (600, True):
        sql.rows("UPDATE queuety_workers SET lease_until = UTC_TIMESTAMP() - INTERVAL %s SECOND", seconds)
        page = admin.read("/")
        assert ("whose worker is gone" in page, "no worker has started" in page) == (True, is_problem)


def test_the_items_of_a_list_of_secrets_are_masked_in_jobs_errors_and_the_state(app, admin, flush, sql):
    @app.step(max_attempts=1)
    def revoke(state):
        raise ValueError(f"refused {state['item']}")

    flow = app.workflow("w").for_each("api_tokens", revoke, on_error="continue", errors_into="errors")
    run = flow.dispatch({"api_tokens": ["horse", "staple"]})
    pages = [admin.read(url) for url in ("/jobs", "/jobs/1", "/jobs/1/payload.json")]
    flush()
    pages += [admin.read(url) for url in ("/errors", f"/workflows/{run}", f"/workflows/{run}/state.json")]
    assert not re.search("horse|staple", "".join(pages))
    assert [each["item"] for each in app.workflows.get(run).state["errors"]] == ["horse", "staple"]


def test_an_order_key_that_waits_long_behind_a_backoff_is_named(app, admin, sql):
    report(sql, Load(1, 0))
    job = app.job(lambda: 1 / 0, name="divide", order_key="k", backoff=[3600])
    first, _ = job.dispatch(), job.dispatch()
    app.worker().flush()
    assert "All is well" in admin.read("/")
    sql.rows("UPDATE queuety_jobs SET created_at = '2020-01-01'")
    assert f"queuety retry {first}" in admin.read("/")
    assert "default held back" in admin.read("/queues")
    sql.rows(f"UPDATE queuety_jobs SET not_before = '2100-01-01' WHERE id <> {first}")
    assert "All is well" in admin.read("/")


def test_jobs_that_have_lately_expired_are_named_and_cancelled_ones_are_not(
    app, admin, flush, pass_time, sql
):
    job = app.job(lambda: None, name="code", expires=60)
    app.jobs.cancel(job.dispatch())
    job.dispatch(), job.dispatch(), pass_time(61), flush()
    assert "default: 2 jobs expired" in admin.read("/")
    sql.rows("UPDATE queuety_jobs SET completed_at = UTC_TIMESTAMP() - INTERVAL 16 MINUTE")
    assert "All is well" in admin.read("/")


def test_a_failed_run_is_named_unless_its_buried_step_is(app, admin, flush, pass_time):
    app.workflow("bad").then(app.step(lambda state: 1 / 0, name="divide", max_attempts=1)).dispatch()
    late = app.workflow("late").wait_for_signal("paid", timeout=60).dispatch()
    pass_time(61), flush()
    assert "1 failed workflow run," in admin.read("/")
    app.workflows.cancel(late)
    assert "failed workflow" not in admin.read("/")


def test_a_queue_is_not_blamed_for_a_worker_of_another(app, sql):
    report(sql, Load(1, 0))
    sql.rows("UPDATE queuety_workers SET problems = 'it has no encryption key'")
    assert [len(app.queues.overview(name).problems) for name in ("default", "mail")] == [1, 0]


def test_overdue_schedules_are_one_line(app, admin, sql):
    for name in "abcde":
        app.schedules.set(name, app.job(lambda: None, name=f"job_{name}"), every=60)
    sql.rows("UPDATE queuety_stored_schedules SET next_at = '2020-01-01'")
    (line,) = app.queues.overview().schedule_problems
    assert line.startswith("Schedules such as a, b, c are overdue; start a worker that can run job_a")


def test_a_signals_data_is_masked_by_its_name(app, admin, flush):
    job_id = app.job(lambda: current_job().wait_for("done"), name="sign_in").dispatch()
    app.jobs.signal(job_id, "otp", "horse"), app.jobs.signal(job_id, "note", "staple")
    for page in admin.read(f"/jobs/{job_id}"), admin.read(f"/jobs/{job_id}/steps.json"):
        assert ("horse" in page, "staple" in page) == (False, True)


def test_a_new_handler_that_fails_is_not_called_worse(admin, sql):
    log(sql, "charge", 0, 50, "failed")
    assert re.search(r"charge 0 failing 100%", admin.read("/handlers"))


def test_a_pool_has_a_while_to_start_its_first_worker(app, admin, sql):
    app.dispatch("task")
    report(sql, Load(0, 0))
    assert "All is well" in admin.read("/")
    sql.rows("UPDATE queuety_workers SET started_at = '2020-01-01'")
    assert "its pool has no worker" in admin.read("/")


def test_a_handler_that_backs_off_for_long_is_failing_while_its_jobs_wait(app, admin, sql):
    log(sql, "charge", 40, 50, "failed")
    assert "is failing" not in admin.read("/")
    sql.insert(handler="charge", attempts=1, available_at="2999-01-01")
    assert "charge is failing: 10 of 10 attempts when it last ran" in admin.read("/")
