"""However a retry is asked for, it has one answer, and that answer is true."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from queuety import QueuetyError
from queuety.admin import chosen
from queuety.cli import queuety
from queuety.jobs import changes
from queuety.web import create_app
from support.waiting import eventually
from tests.web.conftest import visitor
from tests.web.test_actions import confirm


def delayed(app):
    return app.dispatch("job", delay=600)


def cancelled(app):
    app.jobs.cancel(job_id := app.dispatch("job"))
    return job_id


def buried_behind_a_waiting_parent(app):
    app.jobs.bulk("bury", [job_id := app.dispatch("job", after=app.dispatch("parent"))]).apply()
    return job_id


def waiting_for_its_parent(app):
    return app.dispatch("job", after=app.dispatch("parent"), expires=600)


def waiting_for_its_order_key(app):
    app.dispatch("parent", order_key="k")
    return app.dispatch("job", order_key="k", expires=600, delay=60)


def cancelled_with_its_parent(app):
    job_id = app.dispatch("job", after=(parent := app.dispatch("parent")))
    app.jobs.cancel(parent)
    return job_id


def cancelled_and_its_parent_deleted(app):
    app.jobs.delete(app.jobs.get(job_id := cancelled_with_its_parent(app)).after)
    return job_id


def by_id(app, sql, job_id):
    return app.jobs.retry(job_id)


def by_filter(app, sql, job_id):
    return app.jobs.bulk("retry", handler="job").apply() == 1


def by_command(app, sql, job_id):
    done = CliRunner().invoke(queuety, ["retry", str(job_id)], env={"QUEUETY_DATABASE_URL": sql.url})
    assert done.exit_code == 0 or isinstance(done.exception, QueuetyError)
    return done.exit_code == 0


def on_the_jobs_page(app, sql, job_id):
    return "is to run now" in dashboard(app).act(f"/jobs/{job_id}/retry")


def by_a_tick(app, sql, job_id):
    admin = dashboard(app)
    url = f"/jobs/retry?id={job_id}"
    return "There is no job" not in admin.read(url) and "Retried 1 job" in confirm(admin, url)[1]


def dashboard(app):
    return visitor(create_app(app, authorize=lambda request: "admin"))


ways = pytest.mark.parametrize("retry", [by_id, by_filter, by_command, on_the_jobs_page, by_a_tick])


@ways
def test_a_job_that_can_run_again_is_retried(app, sql, retry):
    for case in (delayed, cancelled, buried_behind_a_waiting_parent):
        job_id = case(app)
        assert retry(app, sql, job_id), case
        assert sql.state(job_id) == ("pending", 0)
        assert (sql.due_in(job_id) <= 0) == (case is not buried_behind_a_waiting_parent)
        app.jobs.delete(job_id)


@ways
def test_a_job_that_would_not_run_is_left_as_it_is(app, sql, retry):
    for case in (
        waiting_for_its_parent,
        waiting_for_its_order_key,
        cancelled_with_its_parent,
        cancelled_and_its_parent_deleted,
    ):
        before = sql.job(job_id := case(app))
        assert not retry(app, sql, job_id), case
        assert sql.job(job_id) == before
        app.jobs.delete(job_id)


def test_the_refusal_and_inspect_name_the_job_to_retry_first(app):
    job_id = cancelled_with_its_parent(app)
    cause = f"runs after job {job_id - 1}, which was cancelled and must be retried first"
    with pytest.raises(QueuetyError, match=cause):
        app.jobs.bulk("retry", [job_id])
    assert app.jobs.explain(job_id) == f"It was cancelled; it {cause}."


@pytest.mark.parametrize("page", [1, 200])
def test_a_chain_that_was_cancelled_together_is_retried_together_and_runs_in_order(
    app, flush, monkeypatch, page
):
    monkeypatch.setattr(changes, "_PAGE", page)
    ran = []
    link = app.job(lambda number: ran.append(number), name="link")
    ids = [link.dispatch(0)]
    for number in range(1, 4):
        ids.append(link.options(after=ids[-1]).dispatch(number))
    app.jobs.cancel(ids[0])
    assert app.jobs.bulk("retry", status="cancelled").apply() == 4
    flush()
    assert ran == [0, 1, 2, 3]


def test_a_count_leaves_out_the_jobs_that_it_would_leave_as_they_are(app):
    for case in (delayed, waiting_for_its_parent, waiting_for_its_order_key, cancelled_with_its_parent):
        case(app)
    assert app.jobs.bulk("retry", handler="job").count == 1


def test_dependants_are_retried_after_a_parent_whose_row_was_locked(app, sql, caller):
    grandchild = app.dispatch(
        "job", after=(child := app.dispatch("job", after=(parent := app.dispatch("job"))))
    )
    app.jobs.cancel(parent)
    action, holder = app.jobs.bulk("retry", [parent, child, grandchild]), caller()
    holder.cursor().execute("SELECT 1 FROM queuety_jobs WHERE id = %s FOR UPDATE", (parent,))
    waiting = (
        "SELECT 1 FROM information_schema.processlist WHERE db = %s AND info LIKE 'SELECT id,%%FOR UPDATE%%'"
    )
    with ThreadPoolExecutor() as threads:
        retried = threads.submit(action.apply)
        eventually(lambda: sql.rows(f"{waiting} AND info NOT LIKE '%%SKIP LOCKED'", sql.name))
        holder.rollback()
        assert retried.result() == 3
    assert sql.count("status = 'pending'") == 3


@ways
def test_a_job_that_is_parked_with_nothing_ahead_of_it_can_be_hurried(app, sql, caller, flush, retry):
    job, parent = app.job(lambda: None, name="job"), app.job(lambda: None, name="parent")
    for waits_for in ({"order_key": "k"}, {"after": parent.options(delay=600).dispatch()}):
        job_id = job.options(delay=600, connection=(connection := caller()), **waits_for).dispatch()
        if "after" in waits_for:
            app.jobs.retry(waits_for["after"])
            flush()
        connection.commit()
        assert retry(app, sql, job_id)
        flush()
        assert sql.state(job_id) == ("completed", 1)


@pytest.mark.parametrize("waits_for", ["parent", "order key"])
def test_the_dashboard_retries_many_jobs_the_oldest_first(app, flush, monkeypatch, waits_for):
    monkeypatch.setattr(chosen, "_MOST_CHANGED", 2)
    ran, ids = [], [None]
    link = app.job(lambda number: ran.append(number), name="link")
    for number in range(7):
        options = {"after": ids[-1]} if waits_for == "parent" else {"order_key": "k"}
        ids.append(link.options(**options).dispatch(number))
    app.jobs.bulk("cancel", handler="link").apply()
    _, report = confirm(dashboard(app), "/jobs/retry?status=cancelled")
    assert "Retried 7 jobs." in report
    flush()
    assert ran == list(range(7))
