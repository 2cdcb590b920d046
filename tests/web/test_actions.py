import html
import re

import pytest

from queuety.admin import chosen, search
from tests.harness.shop import SCRIPT
from tests.web.conftest import words


def confirm(admin, url):
    """Returns the question, and the words of the page after the last step."""
    response = question = admin.get(url)
    while response.status_code == 200:
        response = admin.submit(response)
    return words(question), admin.read(response.location)


def test_a_queue_is_paused_and_resumed_and_each_change_is_logged_and_told_once(app, admin, caplog):
    assert "Paused the queue mail" in admin.act("/queues/pause", queue="mail")
    assert "Paused the queue" not in admin.read("/queues")
    assert [queue.paused for queue in app.queues.list("mail")] == [True]
    assert "admin from 127.0.0.1: 'Paused the queue mail" in caplog.text
    assert "Resumed the queue mail" in admin.act("/queues/resume", queue="mail")
    assert "was not paused" in admin.act("/queues/resume", queue="mail")


def test_a_paused_handler_is_shown_and_resumed(app, admin):
    app.queues.pause("mail", handler="send")
    assert "send mail a pause until it is resumed" in admin.read("/queues")
    assert "Resumed send in the queue mail" in admin.act("/queues/resume", queue="mail", handler="send")


def test_one_job_is_retried_and_cancelled_and_a_second_click_says_that_it_is_too_late(app, admin, shop):
    job_id = shop.buried[0]
    assert f"Job {job_id} is to run now" in admin.act(f"/jobs/{job_id}/retry")
    assert f"Cancelled job {job_id}" in admin.act(f"/jobs/{job_id}/cancel")
    assert app.jobs.get(job_id).status == "cancelled"
    assert "had already ended" in admin.act(f"/jobs/{job_id}/cancel")
    assert "was not retried" in admin.act(f"/jobs/{shop.completed}/retry")


def test_chosen_jobs_are_counted_first_and_a_deleted_one_keeps_its_attempts(admin, sql, shop):
    first, second, spared = shop.buried
    question, report = confirm(admin, f"/jobs/delete?id={first}&id={second}&id=999")
    assert ("Delete 2 jobs?" in question, "Deleted 2 jobs." in report) == (True, True)
    assert sql.column("SELECT id FROM queuety_jobs WHERE handler = 'charge'") == [spared]
    assert re.search("has been deleted or purged.* order 0 was refused", admin.read(f"/jobs/{first}", 404))


def test_a_retry_in_steps_runs_a_unique_call_once_and_says_why(app, admin, flush, monkeypatch):
    monkeypatch.setattr(chosen, "_MOST_CHANGED", 2)
    job = app.job(lambda n: None, name="job", unique=True)
    for _ in range(2):
        app.jobs.bulk("bury", [job.dispatch(n) for n in range(2)]).apply()
    second_step = admin.submit(admin.get("/jobs/retry?id=1,2,3,4"))
    assert "not retried. It is buried; it is unique, and its duplicate, job 1," in admin.act("/jobs/3/retry")
    assert flush() == 2
    response = admin.submit(second_step)
    while response.status_code == 200:
        response = admin.submit(response)
    assert re.search("Retried 2 jobs. The other 2 .* duplicates", admin.read(response.location))
    assert flush() == 0


def test_all_that_match_are_counted_and_changed_in_steps(app, admin, sql, monkeypatch, caplog):
    monkeypatch.setattr(search, "MOST_LOOKED_AT", 4)
    monkeypatch.setattr(chosen, "_MOST_CHANGED", 4)
    app.dispatch_many("task", [{}] * 10, queue="mail")
    app.dispatch("task")
    response = admin.get("/jobs/cancel?queue=mail")
    while further := re.search('hx-get="(.*?)" hx-trigger="load"', response.text):
        assert "Nothing has been changed" in words(response)
        response = admin.get(html.unescape(further[1]))
    assert "Cancel 10 jobs?" in words(response)
    newer = app.dispatch("task", queue="mail")
    app.jobs.delete(1)
    response = admin.submit(response)
    assert "Cancelled 4 of 10 jobs" in words(response)
    while response.status_code == 200:
        response = admin.submit(response)
    assert "Cancelled 9 jobs. The other 1 had changed" in admin.read(response.location)
    assert sql.column("SELECT id FROM queuety_jobs WHERE status = 'pending' ORDER BY id") == [
        newer - 1,
        newer,
    ]
    assert sum(map(int, re.findall(r"Cancelled (\d+) jobs? that match .* 'mail'", caplog.text))) == 9


@pytest.mark.parametrize(
    ("url", "status", "said"),
    [
        ("/jobs/delete", 400, "No job is chosen"),
        ("/jobs/delete?id=&queue=+", 400, "No job is chosen"),
        ("/jobs/delete?id=,+", 400, "No job is chosen"),
        ("/jobs/delete?chosen=1&status=buried", 400, "No job is ticked"),
        ("/jobs/cancel?batch=1&whole_batch=1&queue=a", 400, "no other filter"),
        ("/jobs/cancel?status=completed", 200, "There is no job to cancel"),
    ],
)
def test_an_action_on_nothing_says_so(admin, shop, url, status, said):
    assert said in admin.read(url, status)


@pytest.mark.parametrize("buried_at", ["UTC_TIMESTAMP() + INTERVAL 2 SECOND", "'2020-01-01'"])
def test_older_jobs_that_come_to_match_after_the_count_are_spared(app, admin, sql, buried_at):
    app.dispatch_many("task", [{}] * 3)
    counted = sql.insert(handler="task", status="buried", failed_at="2020-01-01")
    question = admin.get("/jobs/delete?status=buried")
    sql.rows(f"UPDATE queuety_jobs SET status = 'buried', failed_at = {buried_at} WHERE id < %s", counted)
    assert "Deleted 1 job." in admin.read(admin.submit(question).location)
    assert sql.column("SELECT id FROM queuety_jobs ORDER BY id") == [1, 2, 3]


def test_a_group_of_errors_is_retried(app, admin, shop):
    link = re.search(
        r'href="([^"]*)" aria-label="Retry the jobs buried for ConnectionError', admin.get("/errors").text
    )
    question, report = confirm(admin, link[1])
    assert ("Retry 3 jobs?" in question, "Retried 3 jobs." in report) == (True, True)
    assert {app.jobs.get(job_id).status for job_id in shop.buried} == {"pending"}
    assert app.batches.get(shop.batch).buried == 1


def test_a_batch_is_cancelled_and_retried_as_a_whole(app, admin, shop):
    question, report = confirm(admin, f"/jobs/cancel?batch={shop.batch}&whole_batch=1")
    assert ("Cancel 1 job?" in question, "Cancelled 1 job." in report) == (True, True)
    assert app.batches.get(shop.batch).status == "cancelled"
    question, report = confirm(admin, f"/jobs/retry?batch={shop.batch}&whole_batch=1")
    assert "Retried 2 jobs." in report
    shop.flush()
    assert "3 of 4 completed, 1 buried" in admin.read(f"/batches/{shop.batch}")
    assert app.batches.get(shop.batch).status == "failed"


def test_a_run_is_signalled_retried_and_cancelled(app, admin, shop):
    run = f"/workflows/{shop.waiting_run}"
    refused = admin.send(f"{run}/signal", name="approved", data="{by: support")
    assert (refused.status_code, "The data is not JSON" in words(refused)) == (400, True)
    assert "{by: support</textarea>" in refused.text
    assert "Sent approved" in admin.act(f"{run}/signal", name="approved", data='{"by": "support"}\r\n')
    assert app.workflows.get(shop.waiting_run).state["by"] == "support"
    assert "Resumed run" in admin.act(f"/workflows/{shop.failed_run}/retry")
    assert "Cancelled run" in admin.act(f"/workflows/{shop.failed_run}/cancel")
    assert "is cancelled, so it cannot be retried" in words(admin.send(f"/workflows/{shop.failed_run}/retry"))


def test_a_schedule_is_paused_resumed_and_run_now(app, admin, shop):
    name = f"yearly {SCRIPT}"
    assert "Paused the schedule" in admin.act("/schedules/pause", name=name)
    assert [each.state for each in app.schedules.list()] == ["paused", "active"]
    assert " active " in admin.act("/schedules/resume", name=name)
    assert re.search(r"has made job (\d+)\..* export #\1 pending", admin.act("/schedules/run", name=name))
