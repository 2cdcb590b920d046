from datetime import UTC, datetime, timedelta

import pytest

from queuety import Defer, JobCancelled, current_job
from queuety.features.expiry import sql as expiries
from queuety.features.expiry.service import Expirer
from queuety.scaling import backlog
from support.waiting import eventually

PAST = datetime.now(UTC) - timedelta(seconds=5)


@pytest.fixture
def no_expirer(monkeypatch):
    monkeypatch.setattr(Expirer, "step", lambda self: False)


def test_a_job_that_has_not_started_in_time_is_cancelled_as_expired(app, note, flush, ran, pass_time, sql):
    late = note.options(expires=60).dispatch("late")
    dependant = note.options(after=late).dispatch("dependant")
    note.options(expires=timedelta(minutes=2)).dispatch("in time")
    assert "It expires in " in app.jobs.explain(late)
    pass_time(61)
    assert app.jobs.explain(late).startswith("It has expired")

    flush()

    assert ran == ["in time"]
    assert [app.jobs.get(each).status for each in (late, dependant)] == ["cancelled"] * 2
    assert [row.job_id for row in app.jobs.log(outcome="expired")] == [late]
    assert app.jobs.explain(late).startswith("It expired before it started")
    with pytest.raises(JobCancelled, match="expired"):
        app.jobs.result(late)
    assert app.jobs.retry(late)
    flush()
    assert ran == ["in time", "late"]
    pass_time(60)
    flush()
    assert sql.value("SELECT COUNT(*) FROM queuety_expiries") == 0


def test_a_job_that_has_failed_or_was_deferred_expires_too(app, note, flush, ran, pass_time):
    @app.job
    def waits() -> None:
        raise Defer(3600)

    failing, waiting = note.options(expires=60).dispatch(fail=True), waits.options(expires=60).dispatch()
    flush()
    pass_time(3601)
    flush()
    assert [(app.jobs.get(each).status, app.jobs.get(each).attempts) for each in (failing, waiting)] == [
        ("cancelled", 1),
        ("cancelled", 0),
    ]


def test_an_expired_job_is_no_duplicate(note):
    assert note.options(expires=PAST, unique="k").dispatch() != note.options(unique="k").dispatch()


@pytest.mark.parametrize("concurrency", [1, 8])
def test_no_claim_takes_an_expired_job_or_is_held_up_by_many(
    app, note, flush, ran, sql, no_expirer, concurrency
):
    app.job(lambda: ran.append("other"), name="other")
    app.dispatch_many(note, [{"text": "expired"}] * 300, expires=PAST)
    app.dispatch("other")
    app.dispatch_many(note, [{"text": "expired"}] * 300, expires=PAST)
    app.dispatch_many(note, [{"text": "live"}] * 50)
    flush(concurrency=concurrency)
    assert sorted(ran) == ["live"] * 50 + ["other"]


def test_the_operator_asks_for_no_slot_for_expired_jobs_and_finds_one_among_them(
    app, note, slots, monkeypatch
):
    monkeypatch.setattr(backlog, "COUNTED", 300)

    def expired():
        app.dispatch_many(note, [{}] * 1000, expires=PAST)

    expired()
    assert [slots() for _ in range(5)] == [0] * 5
    note.dispatch()
    assert slots() == 1
    expired()
    found = [slots() for _ in range(10)]
    assert found == sorted(found)
    assert found[-1] == 1


def test_one_step_cancels_one_page(app, note, flush, sql, monkeypatch):
    monkeypatch.setattr(expiries, "PAGE", 10)
    app.dispatch_many(note, [{}] * 25, expires=PAST)
    steps, step = [], Expirer.step
    monkeypatch.setattr(
        Expirer, "step", lambda self: (step(self), steps.append(sql.count("status = 'failed'")))[0]
    )
    flush()
    assert steps[:3] == [10, 20, 25]


def test_jobs_expire_while_no_worker_is_free_and_a_running_one_goes_on(site, sql):
    pool = site.pool(1)
    running = site.dispatch("task", {"until": "go"}, expires=3600)
    site.await_notes("start")
    sql.rows("UPDATE queuety_jobs SET expires_at = UTC_TIMESTAMP()")
    sql.rows("UPDATE queuety_expiries SET due_at = UTC_TIMESTAMP()")
    site.dispatch("task", expires=0.2)
    site.dispatch("task", expires=PAST, queue="nobody's")

    eventually(lambda: pool.metric("queuety_jobs_total", outcome="expired") == 2)
    assert pool.metric("queuety_jobs_total", outcome="expired", queue="default", handler="task") == 1
    site.release()
    eventually(lambda: sql.state(running) == ("completed", 1))
    assert len(site.notes("start")) == 1


def test_no_retry_starts_after_the_expiry(app, note, ran, flush, pass_time):
    code = note.options(expires=60).dispatch("code", fail=True)
    assert (flush(), app.jobs.retry(code), flush()) == (1, True, 1)  # hurried, which keeps its expiry
    pass_time(3600)
    assert (flush(), ran) == (0, ["code"] * 2)
    assert (app.jobs.get(code).status, app.jobs.get(code).error) == (
        "cancelled",
        "it expired before its next attempt",
    )


@pytest.mark.parametrize(("fails", "status"), [(False, "completed"), (True, "cancelled")])
def test_an_attempt_that_was_handed_back_goes_on_after_the_expiry_and_a_retry_does_not(
    app, pass_time, fails, status
):
    first = app.worker()

    @app.job(expires=60, backoff=[0])
    def pages():
        if current_job().saved is None:
            first.stop()
            current_job().checkpoint(1)
        assert not fails

    job_id = pages.dispatch()
    first.flush()
    pass_time(61)
    assert app.worker().flush() == 1
    pass_time(5)
    assert (app.worker().flush(), app.jobs.get(job_id).status) == (0, status)
