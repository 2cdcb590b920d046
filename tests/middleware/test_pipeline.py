from dataclasses import dataclass

import pytest

from queuety import Bury, Defer, UsageError
from queuety.middleware import RateLimited, ThrottlesExceptions, Timeout, UniqueJob, WithoutOverlapping
from support.waiting import eventually


class Around:
    def __init__(self, name, events):
        self.name, self.events = name, events

    def handle(self, job, call_next):
        self.events.append(f"{self.name}>{job.n}")
        call_next(job)
        self.events.append(f"<{self.name}")


class Doing:
    def __init__(self, action):
        self.handle = action


def throw(error):
    raise error


def test_the_first_is_outermost_and_app_wide_comes_before_all(make_app):
    events = []
    app = make_app(middleware=[Around("app", events)])

    @app.job(middleware=lambda n: [Around(f"a{n}", events), Around("b", events)])
    async def function(n: int = 1):
        events.append("function")

    @app.job(middleware=[Around("option", events)])
    @dataclass
    class Class:
        n: int

        def middleware(self):
            return [Around("method", events)]

        def handle(self):
            events.append("class")

    function.dispatch()
    app.dispatch(Class(2))
    app.worker().flush()
    assert " ".join(events) == (
        "app>1 a1>1 b>1 function <b <a1 <app app>2 option>2 method>2 class <method <option <app"
    )


@pytest.mark.parametrize(
    ("action", "state"),
    [
        (lambda job, call_next: throw(Defer(60)), ("pending", 0)),
        (lambda job, call_next: throw(Bury("no")), ("buried", 1)),
        (lambda job, call_next: (call_next(job), throw(OSError())), ("pending", 1)),
    ],
)
def test_the_job_is_settled_by_what_the_whole_pipeline_does(app, sql, action, state):
    job_id = app.job(lambda: None, name="job", middleware=[Doing(action)]).dispatch()
    app.worker().flush()
    assert sql.state(job_id) == state


def test_a_caught_error_is_a_completion_and_not_a_skip(app, sql):
    def forgive(job, call_next):
        with pytest.raises(ZeroDivisionError):
            call_next(job)

    job_id = app.job(lambda: 1 / 0, name="job", middleware=[Doing(forgive)]).dispatch()
    app.worker().flush()
    assert [(log["event"], log["context"]) for log in sql.logs(job_id)] == [("completed", None)]


def test_a_skipped_job_is_completed_and_logged_and_counted_as_skipped(site, sql):
    site.define("""
        class Skip:
            def handle(self, job, call_next): ...

        app.job(lambda: note("ran"), name="skipped", middleware=[Skip()])
    """)
    pool = site.pool(1)
    job_id = site.dispatch("skipped")
    eventually(lambda: pool.metric("queuety_jobs_total", outcome="skipped") == 1 and "skipped in" in pool.log)
    assert (sql.state(job_id), site.notes()) == (("completed", 1), [])
    assert "skipped" in sql.logs(job_id)[0]["context"]


@pytest.mark.parametrize(
    ("middleware", "message"),
    [
        ([Timeout(9), Doing(lambda job, call_next: throw(OSError("oops")))], "in middleware Doing: oops"),
        (lambda: throw(OSError("oops")), "while building its middleware list: oops"),
        (lambda: [RateLimited(0, 1)], "while building its middleware list: max of RateLimited"),
        ([Timeout(9)], "the job's own"),
    ],
)
def test_an_error_is_a_failed_attempt_that_names_where_it_arose(app, sql, middleware, message):
    job_id = app.job(lambda: throw(OSError("the job's own")), name="job", middleware=middleware).dispatch()
    app.worker().flush()
    assert sql.state(job_id) == ("pending", 1)
    assert sql.job(job_id)["error_message"].startswith(message)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RateLimited(max=0, window=1), "max of RateLimited"),
        (lambda: RateLimited(max=1, window=-1), "window of RateLimited"),
        (lambda: RateLimited(max=1, window=0), "window of RateLimited"),
        (lambda: RateLimited(1, 1, when_blocked="wait"), "defer, skip or fail"),
        (lambda: ThrottlesExceptions(max_attempts=0), "max_attempts"),
        (lambda: ThrottlesExceptions(decay_minutes=float("nan")), "decay_minutes"),
        (lambda: UniqueJob(key=""), "non-empty"),
        (lambda: UniqueJob(key=lambda job: job.id), "function of its arguments"),
        (lambda: WithoutOverlapping("k", release_after=0), "release_after"),
        (lambda: Timeout(-5), "seconds of Timeout"),
    ],
)
def test_nonsense_is_refused_where_it_is_written(build, message):
    with pytest.raises(UsageError, match=message):
        build()
