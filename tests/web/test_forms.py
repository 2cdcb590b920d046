"""An action changes exactly what the visitor saw and chose, once, and says truly what it did."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import current_job
from queuety.web import create_app
from support.waiting import eventually
from tests.web.conftest import token, visitor, words
from tests.web.test_actions import confirm


def told(admin, response):
    assert response.status_code == 303, words(response)
    return admin.read(response.location)


@pytest.fixture
def gates(app):
    """A run that waits twice for a signal of one name."""
    step = app.step(name="step")(lambda state: {})
    return app.workflow("gates").wait_for_signal("ok", timeout=60).wait_for_signal("ok").then(step).dispatch()


def test_every_action_says_what_it_is_bound_to(app):
    flask = create_app(app, authorize=lambda request: "admin")
    views = [
        flask.view_functions[each.endpoint] for each in flask.url_map.iter_rules() if "POST" in each.methods
    ]
    assert views and all("shown" in vars(view) for view in views)


def test_a_form_that_many_replicas_get_at_once_acts_once_and_each_gives_the_first_answer(app, admin, sql):
    app.schedules.set("nightly", app.job(lambda: None, name="report"), cron="@daily")
    fields = admin.fields("/schedules", "/schedules/run")
    replicas = [visitor(create_app(app, authorize=lambda request: "admin")) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda each: each.post("/schedules/run", data=fields), replicas))
    for replica, answer in zip(replicas, answers, strict=True):
        assert "has made job 1." in told(replica, answer)
    assert sql.count() == 1
    assert "has made job 2." in told(admin, admin.form("/schedules", "/schedules/run")())
    assert 'href="/jobs/2"' in admin.get("/schedules").text


def test_a_repeated_confirmation_tells_what_the_first_did(app, admin, sql):
    app.dispatch_many("task", [{}] * 300)
    click = admin.form("/jobs/delete?handler=task", "/jobs/delete")
    assert ["Deleted 300 jobs." in told(admin, click()) for _ in range(2)] == [True, True]


def test_a_signal_passes_one_gate_whoever_repeats_it(app, admin, gates):
    page = f"/workflows/{gates}"
    click, colleagues = (admin.form(page, f"{page}/signal") for _ in range(2))
    assert ["Sent ok" in told(admin, click(name="ok")) for _ in range(2)] == [True, True]
    assert "has changed since your page showed it" in words(colleagues(name="ok"))
    assert app.workflows.get(gates).status == "waiting"
    assert "Sent ok" in told(admin, admin.form(page, f"{page}/signal")(name="ok"))
    assert app.workflows.get(gates).status == "running"


def test_a_signal_after_the_timeout_is_not_called_sent(app, admin, gates, flush, sql):
    click = admin.form(page := f"/workflows/{gates}", f"{page}/signal")
    sql.rows("UPDATE queuety_jobs SET available_at = '2020-01-01'")
    flush()
    assert "has failed. It keeps the signal" in told(admin, click(name="ok"))


def test_a_job_that_has_run_again_is_not_retried_from_the_old_page(app, admin, shop):
    job_id = shop.buried[0]
    click = admin.form(f"/jobs/{job_id}", f"/jobs/{job_id}/retry")
    app.jobs.retry(job_id)
    app.jobs.cancel(job_id)
    assert click().status_code == 409
    assert app.jobs.get(job_id).status == "cancelled"


def test_nor_is_one_that_was_buried_again_within_the_second(app, admin, flush, sql):
    job_id = app.job(lambda: 1 / 0, name="divide", max_attempts=1).dispatch()

    def bury():
        flush()
        sql.rows("UPDATE queuety_jobs SET failed_at = '2030-01-01', completed_at = NULL")

    bury()
    click = admin.form(f"/jobs/{job_id}", f"/jobs/{job_id}/retry")
    app.jobs.retry(job_id)
    bury()
    assert (click().status_code, app.jobs.get(job_id).status) == (409, "buried")


def test_an_edit_does_not_undo_one_that_its_page_did_not_show(app, admin):
    app.schedules.set("nightly", "report", cron="@daily")
    save, delete = (
        admin.form("/schedules/edit?name=nightly", f"/schedules/{verb}") for verb in ("edit", "delete")
    )
    app.schedules.set("nightly", "report", {"all": True}, cron="@weekly")
    assert (save(cron="@hourly").status_code, delete().status_code) == (409, 409)
    save = admin.form("/schedules/edit?name=nightly", "/schedules/edit")
    assert "Changed the schedule" in told(admin, save(cron="@hourly"))
    assert "Deleted the schedule" in told(
        admin, admin.form("/schedules/edit?name=nightly", "/schedules/delete")()
    )


def test_a_form_that_was_refused_can_be_sent_again(app, admin):
    fields = {"csrf_token": token(), "name": "r", "handler": "report", "cron": "@daily"}
    app.schedules.set("r", "other", cron="@daily")
    assert admin.post("/schedules/new", data=fields).status_code == 400
    app.schedules.delete("r")
    assert admin.post("/schedules/new", data=fields).status_code == 303


def test_jobs_that_are_retried_into_the_filter_are_not_deleted_in_place_of_those_counted(app, admin, sql):
    older = [sql.insert(handler="task", status="buried") for _ in range(2)]
    app.dispatch_many("task", [{}] * 4)
    click = admin.form("/jobs/delete?status=pending", "/jobs/delete")
    app.jobs.bulk("retry", older).apply()
    assert "Deleted 4 jobs." in told(admin, click())
    assert sql.column("SELECT id FROM queuety_jobs ORDER BY id") == older


def test_a_cancel_asks_about_the_dependants_and_counts_them(app, admin):
    parents = [app.dispatch("task") for _ in range(2)]
    for child in [app.dispatch("task", after=parent) for parent in parents for _ in range(4)][::4]:
        app.dispatch("task", after=child)
    assert f'action="/jobs/{parents[0]}/cancel"' not in admin.get(f"/jobs/{parents[0]}").text
    question, report = confirm(admin, "/jobs/cancel?id=1,2")
    assert "10 other" in question
    assert "Cancelled 2 jobs, and cancelled 10 others with them." in report


def test_a_job_that_has_gained_a_dependant_is_not_cancelled_at_one_click(app, admin):
    click = admin.form(page := f"/jobs/{app.dispatch('task')}", f"{page}/cancel")
    app.dispatch("task", after=1)
    assert click().status_code == 409
    assert {job.status for job in app.jobs.list()} == {"pending"}


def test_two_statuses_raised_from_one_line_are_retried_apart(app, admin, flush):
    @app.job(max_attempts=1)
    def call(status: int, order: int):
        raise OSError(f"HTTP {status} for order {order}")

    app.dispatch_many(
        call, [{"status": status, "order": 400 + n} for n, status in enumerate((503, 503, 402))]
    )
    flush()
    errors = admin.read("/errors")
    assert (errors.count("HTTP 503"), errors.count("HTTP 402")) == (1, 1)
    question, report = confirm(admin, "/jobs/retry?error_text=http+503")
    assert ("http 503" in question, "Retried 2 jobs." in report) == (True, True)
    assert app.jobs.get(3).status == "buried"


@pytest.mark.parametrize("verb", ["cancel", "delete"])
@pytest.mark.parametrize(("on_error", "others"), [("fail", 9), ("continue", 0)])
def test_an_action_on_a_step_counts_the_steps_that_its_run_withdraws(app, admin, sql, verb, on_error, others):
    step = app.step(name="step")(lambda state: {})
    app.workflow("items").for_each("items", step, on_error=on_error).dispatch({"items": list(range(10))})
    said = confirm(admin, f"/jobs/{verb}?id=1")
    assert ["9 others" in each for each in said] == [bool(others)] * 2
    assert sql.count("status = 'pending'") == 9 - others


def test_a_delete_counts_the_children_that_it_cancels(app, admin, flush):
    child = app.job(lambda: None, name="child", queue="far")
    parent = app.job(lambda: current_job().call_many("all", child, [{}] * 10), name="parent").dispatch()
    flush()
    question, report = confirm(admin, f"/jobs/delete?id={parent}")
    assert ("cancel 10 others" in question, "Deleted 1 job, and cancelled 10 others" in report) == (
        True,
        True,
    )


def test_a_delete_spares_a_job_that_was_retried_or_has_another_error_since_the_count(app, admin, sql):
    buried = sql.insert(handler="task", status="buried")
    sql.insert(handler="task", error_message="HTTP 503")
    clicks = [
        admin.form(f"/jobs/delete?{only}", "/jobs/delete") for only in (f"id={buried}", "error_text=503")
    ]
    app.jobs.retry(buried)
    sql.rows("UPDATE queuety_jobs SET error_message = 'HTTP 402'")
    assert ["Deleted 0 jobs" in told(admin, click()) for click in clicks] == [True, True]


def test_an_override_does_not_undo_a_pause_that_its_form_did_not_show(app, admin):
    app.limits.set("tenant", concurrency=5)
    save = admin.form("/limits/edit?group=tenant", "/limits/set")
    app.limits.set("tenant", concurrency=0)
    assert "The group has concurrency 0" in words(save(concurrency="10"))
    assert [each.concurrency for each in app.limits.list()] == [0]


def test_run_now_with_two_releases_alive_runs_the_one_of_its_row(site, admin, sql):
    code = (file := site.directory / "site_jobs.py").read_text()
    for tag, cron in ("old", "0 3 * * *"), ("new", "0 15 * * *"):
        file.write_text(code)
        site.define(f"app.schedule(task, {{'tag': '{tag}'}}, cron='{cron}')")
        site.pool(1)
        eventually(lambda cron=cron: cron in admin.read("/schedules"))
    rows = re.findall(r"<tr id=.*?</tr>", admin.get("/schedules").text, re.S)
    for cron in "0 3 * * *", "0 15 * * *":
        (form,) = (
            re.search('action="/schedules/run".*?</form>', row, re.S)[0] for row in rows if cron in row
        )
        admin.post("/schedules/run", data=dict(re.findall(r'name="(\w+)" value="(.*?)"', form)))
    assert sql.column("SELECT payload FROM queuety_jobs ORDER BY id") == ['{"tag":"old"}', '{"tag":"new"}']
