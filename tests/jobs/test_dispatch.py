import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from queuety import DatabaseError, Defer, Priority, UsageError

OPTIONS = ("queue", "priority", "max_attempts", "concurrency_group", "concurrency_limit", "cost_units")


def options_of(sql, job_id):
    return tuple(sql.job(job_id)[name] for name in OPTIONS)


def test_a_dispatch_option_beats_the_jobs_own_which_beats_the_default(app, sql):
    own = dict(zip(OPTIONS, ("mail", Priority.HIGH, 5, "g", 2, 3), strict=True))
    given = dict(zip(OPTIONS, ("other", Priority.LOW, 1, "h", 4, 6), strict=True))
    job = app.job(lambda: None, name="job", **own)
    assert options_of(sql, app.dispatch("unregistered")) == ("default", 0, 3, None, None, 1)
    assert options_of(sql, job.dispatch()) == options_of(sql, app.dispatch("job")) == tuple(own.values())
    assert options_of(sql, job.options(**given).dispatch()) == tuple(given.values())
    assert options_of(sql, job.options(queue="a").options(priority="urgent").dispatch())[:2] == ("a", 3)


def test_a_row_written_without_the_job_keeps_its_place_and_takes_the_jobs_limits(app, sql):
    app.job(
        lambda: None,
        name="job",
        queue="q",
        max_attempts=9,
        concurrency_group="g",
        concurrency_limit=2,
        cost_units=4,
    )
    job_id = sql.insert(handler="job", priority=1, max_attempts=2)
    assert app.worker().flush() == 1
    assert options_of(sql, job_id) == ("default", 1, 2, "g", 2, 4)


def test_a_computed_group_is_written_at_dispatch_or_else_before_the_job_runs(app, sql):
    @app.job(concurrency_group=lambda tenant: f"tenant-{tenant}", concurrency_limit=1)
    def sync(tenant: int, page: int = 1): ...

    ours, theirs = sync.dispatch(7), sql.insert(handler="sync", payload='{"tenant": "8"}')
    assert sql.job(ours)["concurrency_group"] == "tenant-7"
    assert app.worker().flush() == 2
    assert (sql.job(theirs)["concurrency_group"], sql.state(theirs)) == ("tenant-8", ("completed", 1))


def test_times_are_utc_whatever_the_servers_zone(app, sql):
    job = sql.job(app.dispatch("a", delay=timedelta(hours=1)))
    now = datetime.now(UTC).replace(tzinfo=None)
    assert abs(job["created_at"] - now) < timedelta(minutes=5)
    assert job["available_at"] - job["created_at"] == timedelta(hours=1)


def test_users_text_stays_text(app, sql):
    text = "'); DROP TABLE queuety_jobs; -- %s \\"
    seen = []
    job = app.job(lambda value: seen.append(value), name=text, queue=text, concurrency_group=text)
    job.dispatch(text)
    assert (app.worker().flush([text]), seen) == (1, [text])


def test_a_class_job_is_dispatched_as_an_instance(app, sql):
    @app.job
    @dataclass
    class Import:
        supplier_id: int

        def handle(self): ...

    assert sql.job(app.dispatch(Import(7)))["payload"] == '{"supplier_id":7}'
    with pytest.raises(UsageError, match="cannot dispatch a dict"):
        app.dispatch({})


def test_bulk_dispatch_takes_any_iterable_and_is_all_or_nothing(app, sql):
    assert app.dispatch_many("a", iter([])) == 0
    assert app.dispatch_many("a", ({"n": n} for n in range(2500))) == 2500
    sql.rows("ALTER TABLE queuety_jobs ADD CHECK (payload <> '{\"n\":-1}')")
    with pytest.raises(DatabaseError):
        app.dispatch_many("a", ({"n": n} for n in range(2500, -2, -1)))
    assert sql.column("SELECT payload FROM queuety_jobs ORDER BY id") == [f'{{"n":{n}}}' for n in range(2500)]


def test_unique_returns_the_live_job_and_makes_another_once_it_has_ended(app):
    job = app.job(lambda a, b: None, name="job")
    ordinary = job.dispatch(1, 2)
    unique = job.options(unique=True)
    first = unique.dispatch(a=1, b=2)
    assert first != ordinary
    assert unique.dispatch(b=2, a=1) == first != unique.dispatch(a=1, b=3)
    app.worker().flush()
    assert unique.dispatch(a=1, b=2) != first


def test_unique_holds_among_threads(app, sql):
    with ThreadPoolExecutor(12) as threads:
        ids = set(threads.map(lambda n: app.dispatch("a", {"n": n % 3}, unique=True), range(120)))
    assert len(ids) == sql.count() == 3


def test_after_waits_for_completion_and_keeps_its_own_delay(app, sql):
    ran = []
    job = app.job(lambda tag: ran.append(tag), name="job")
    parent = job.options(queue="first").dispatch("parent")
    child = job.options(after=parent, priority="urgent").dispatch("child")
    late = job.options(after=child, delay=600).dispatch("late")
    assert app.worker().flush() == 0
    assert app.worker().flush("default,first") == 2
    assert ran == ["parent", "child"]
    assert 570 < sql.due_in(late) <= 600
    job.options(after=parent).dispatch("after the fact")
    assert app.worker().flush() == 1


def test_after_a_job_that_does_not_exist_is_refused(app):
    with pytest.raises(UsageError, match="no job 99"):
        app.dispatch("a", after=99)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_app_survives_fork(app, sql):
    def session():
        return app._database.run(lambda db: db.rows("SELECT CONNECTION_ID()"))

    before = session()
    if (pid := os.fork()) == 0:
        try:
            app.dispatch("child")
            shared = session() == before
            app._database.close()
            os._exit(shared)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    assert (session(), sql.count()) == (before, 1)


def test_a_time_that_has_passed_is_due_now_and_a_later_one_is_kept_exactly(app, sql):
    job = app.job(lambda: None, name="job")
    now = datetime.now(ZoneInfo("Asia/Tokyo"))
    for options in [{"delay": -0.2}, {"delay": timedelta.min}, {"at": now}, {"at": now.replace(year=1)}]:
        job.options(**options).dispatch()
    later = job.options(at=now + timedelta(hours=1)).dispatch()
    assert app.worker().flush() == 4
    assert sql.job(later)["not_before"].replace(tzinfo=UTC) == now + timedelta(hours=1)


def test_a_job_that_defers_itself_to_a_time_that_has_passed_loses_no_attempt(app, sql):
    waits = [-0.2]

    @app.job(max_attempts=1)
    def job():
        if waits:
            raise Defer(waits.pop())

    job_id = job.dispatch()
    app.worker().flush()
    assert sql.state(job_id) == ("completed", 1)


def test_numbers_of_numpy_and_decimals_are_numbers(app, sql):
    first = app.dispatch("a", delay=Decimal("0.5"))
    row = sql.job(app.dispatch("a", delay=np.float32(1), after=np.int64(first), cost_units=np.int8(2)))
    assert (row["depends_on"], row["cost_units"]) == (first, 2)


def test_a_mistaken_time_and_the_names_of_celery_get_their_cure(app):
    job = app.job(lambda n=0: None, name="job")
    for mistake, cure in [
        (lambda: job.options(countdown=5), "use delay="),
        (lambda: app.dispatch("job", eta=datetime.now(UTC)), "use at="),
        (lambda: job.dispatch(countdown=5), r"use delay= in .options\(\)"),
        (lambda: job.dispatch(queue="a"), r"options\(queue="),
        (lambda: app.job(lambda: None, max_retries=2), "use max_attempts="),
        (lambda: app.job(lambda: None, bind=True), "current_job"),
        (lambda: job.options(at=datetime(2027, 1, 1)), "no time zone"),
        (lambda: job.options(at=5), "for seconds use delay="),
        (lambda: job.options(delay=datetime.now(UTC)), "use at="),
        (lambda: job.options(delay=float("nan")), "length of time"),
        (lambda: job.options(at=datetime.now(UTC), delay=1), "one of them"),
    ]:
        with pytest.raises(UsageError, match=cure):
            mistake()
    with pytest.raises(AttributeError, match=r"use \.dispatch"):
        job.delay(1)


@pytest.mark.parametrize(("limit", "message"), [("MAX_JOBS", "2,000 jobs"), ("MAX_BYTES", "2,000 bytes")])
def test_an_endless_iterable_is_refused_at_the_limit_and_nothing_is_stored(
    app, sql, monkeypatch, limit, message
):
    monkeypatch.setattr(f"queuety.jobs.request.{limit}", 2000)
    batch = app.batch("b")
    batch.add("kept")
    for add_many in (app.dispatch_many, batch.add_many):
        with pytest.raises(UsageError, match=f"the limit of {message}.*dispatch it in parts"):
            add_many("job", itertools.repeat({"n": 1}))
    batch.dispatch()
    assert sql.column("SELECT handler FROM queuety_jobs") == ["kept"]
