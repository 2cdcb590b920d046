"""`app.jobs` and `app.queues`: looking at jobs, finding them by tag, and steering them."""

from datetime import UTC, datetime, timedelta

import pytest

from queuety import Bury, NotFound, QueuetyError, UsageError, current_job, testing
from queuety.db import paging
from queuety.features.tags import sql as tags_sql
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql.retention import Scope


def ids(jobs):
    return [job.id for job in jobs]


def test_get_shows_all_that_is_known_of_a_job(app):
    @app.job(queue="exports", store_result=True)
    def export(n: int):
        current_job().report(1, 2, "rows ☕")
        return current_job().metadata

    job_id = export.options(tags=["report:7", "é"], metadata={"request": "☕"}).dispatch(7)
    before = app.jobs.get(str(job_id))
    assert (before.status, before.result, before.progress, before.ended_at) == ("pending", None, None, None)
    assert "No worker serves its queue" in app.jobs.explain(job_id)
    app.worker().flush("exports")
    job = app.jobs.get(job_id)
    assert (job.handler, job.queue, job.status, job.attempts) == ("export", "exports", "completed", 1)
    assert (job.payload, job.tags) == ({"n": 7}, ("report:7", "é"))
    assert job.result == job.metadata == {"request": "☕"}
    assert str(job.progress) == "1 of 2 (50%): rows ☕"
    assert job.created_at <= job.ended_at <= datetime.now(UTC)


def test_an_unknown_id_is_not_found_and_nonsense_is_refused(app):
    for method in (
        app.jobs.get,
        app.jobs.cancel,
        app.jobs.retry,
        app.jobs.delete,
        app.jobs.explain,
        app.jobs.result,
    ):
        with pytest.raises(NotFound, match="no job 7"):
            method(7)
        with pytest.raises(UsageError, match="a job's id"):
            method("7 OR 1")
    for filters in ({"status": "done"}, {"limit": 0}, {"since": datetime(2027, 1, 1)}, {"tag": ""}):
        with pytest.raises(UsageError):
            app.jobs.list(**filters)


def test_list_filters_and_pages(app, sql):
    job = app.job(lambda: None, name="job")
    tagged = [job.options(tags=["a", "100%"]).dispatch() for _ in range(3)]
    other = app.dispatch("other", queue="q", tags="A")
    assert ids(app.jobs.list(tag="100%")) == ids(app.jobs.list(tag="a", handler="job")) == tagged[::-1]
    assert ids(app.jobs.list(tag="A")) == ids(app.jobs.list(queue="q", since=timedelta(hours=1))) == [other]
    assert app.jobs.list(since=datetime.now(UTC) + timedelta(hours=1)) == []
    app.worker().flush()
    sql.rows(f"UPDATE queuety_jobs SET completed_at = '2020-01-01' WHERE id = {tagged[1]}")
    for filters, wanted in [
        ({}, [other, *tagged[::-1]]),
        ({"tag": "a", "status": "completed"}, tagged[::-1]),
        ({"status": "completed"}, [tagged[2], tagged[0], tagged[1]]),
        ({"status": "pending"}, [other]),
    ]:
        found = []
        while page := app.jobs.list(**filters, limit=1, before=found[-1] if found else None):
            found += ids(page)
        assert found == wanted
    app.jobs.delete(tagged[2])
    assert ids(app.jobs.list(status="completed", before=tagged[2])) == tagged[:2]


def test_tags_are_written_with_their_jobs_and_go_with_them(app, sql, database):
    job = app.job(lambda n: None, name="job")
    with sql.connect(charset="latin1") as caller:
        caller.query("SET auto_increment_increment = 3")
        for end in (caller.rollback, caller.commit):
            app.dispatch_many(job, ({"n": n} for n in range(1200)), tags=["☕", "b"], connection=caller)
            end()
    found = app.jobs.list(tag="☕", limit=2000)
    assert [each.payload["n"] for each in found] == list(range(1200))[::-1]
    app.jobs.delete(found[0].id)
    assert sql.value("SELECT COUNT(*) FROM queuety_job_tags") == 2 * 1199
    sql.rows(
        "UPDATE queuety_jobs SET status = 'completed', completed_at = '2020-01-01' WHERE id > %s",
        found[600].id,
    )
    paging.sweep_all(database, SWEEPS["completed"](Scope(60)))
    assert sql.value("SELECT COUNT(*) FROM queuety_job_tags") == 2 * 600
    sql.rows("DELETE FROM queuety_jobs")  # as PHP would
    assert paging.sweep_all(database, tags_sql.of_purged_jobs) == 2 * 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": map(str, range(10**9))}, "at most 20 tags"),
        ({"tags": ["x" * 192]}, "shorten it to at most 191"),
        ({"metadata": {"a": "x" * 9000}}, "past the limit of 8,192"),
        ({"metadata": {"a": b"x"}}, "metadata field 'a'"),
    ],
)
def test_labels_past_a_limit_are_refused_and_do_not_make_their_dispatcher_run_again(
    app, sql, options, message
):
    parent = app.job(lambda: app.dispatch("child", **options), name="parent").dispatch()
    app.worker().flush()
    assert (sql.state(parent), sql.count()) == (("buried", 1), 1)
    assert message in app.jobs.get(parent).error


def test_metadata_is_no_part_of_unique_and_hooks_add_to_it(app):
    seen = []

    @app.on_dispatch
    def stamp(metadata):
        metadata["to"] = f"{metadata.handler} in {metadata.queue}"

    job = app.job(lambda n=0: seen.append(current_job().metadata), name="job")
    given = {"n": 1}
    assert job.options(unique=True, metadata=given).dispatch() == job.options(unique=True).dispatch()
    app.dispatch_many(job, [{"n": 2}])
    step = app.step(lambda state: seen.append(current_job().metadata), name="step")
    app.workflow("flow").then(step).delay(0).then(step).dispatch(metadata=given)
    app.worker().flush()
    of_job, of_run = {"to": "job in default"}, {"n": 1, "to": "flow in default"}
    assert (seen, given) == ([{"n": 1} | of_job, of_job, of_run, of_run], {"n": 1})


def test_the_test_helpers_know_labels_and_progress(app):
    @app.job
    def job():
        current_job().report(3)
        return current_job().metadata

    with testing.capture(app) as captured:
        job.options(tags=["a"], metadata={"b": 1}).dispatch()
    assert (captured.jobs[0].tags, captured.jobs[0].metadata) == (("a",), {"b": 1})
    ran = testing.run(app, job, metadata={"b": 1})
    assert (ran.returned, ran.progress.done) == ({"b": 1}, 3)


def test_retry_and_delete(app, sql):
    @app.job
    def job():
        with pytest.raises(QueuetyError, match="is running; cancel it first"):
            app.jobs.delete(current_job().id)
        raise Bury(f"retry says {app.jobs.retry(current_job().id)}")

    job_id = job.dispatch()
    app.worker().flush()
    info = app.jobs.get(job_id)
    assert (info.status, info.error_class, info.error) == ("buried", "Bury", "retry says False")
    assert app.jobs.retry(job_id)
    assert sql.state(job_id) == ("pending", 0)
    app.jobs.delete(job_id)
    assert sql.count() == 0


def test_queues_are_listed_paused_and_resumed(app):
    app.job(lambda: None, name="job", queue="emails").dispatch()
    app.queues.pause("emails")
    assert [(queue.queue, queue.paused) for queue in app.queues.list()] == [("emails", True)]
    assert app.worker().flush("emails") == 0
    assert (app.queues.resume("emails"), app.queues.resume("emails")) == (True, False)
    assert app.worker().flush("emails") == 1
