"""Ends that nothing may take back, and canvases that must not be left waiting."""

import pytest
from celery import chord, signature
from celery.exceptions import TimeLimitExceeded

from queuety import Defer
from support.waiting import eventually


class Around:
    def __init__(self, handle):
        self.handle = handle


@pytest.fixture
def drain(work, pass_time):
    def drain(celery):
        for _ in range(3):
            work(celery)
            pass_time(100)
        work(celery)

    return drain


@pytest.fixture(params=["file", "cache"])
def elsewhere(request, make_celery, tmp_path):
    """With another backend: one whose chords poll, and one that counts their parts."""
    url = {"file": f"file://{tmp_path}", "cache": "cache+memory://"}[request.param]
    return make_celery(result_backend=url, result_cache_max=-1)


def test_a_task_that_replaces_itself_with_a_duplicate_is_revoked_and_its_chord_fails(celery, drain):
    unique = celery.task(name="unique", queuety={"unique": True})(lambda n: n)
    replaced = celery.task(name="replaced", bind=True)(lambda self: self.replace(unique.s(1)))
    unique.apply_async([1], countdown=60)
    alone, joined = replaced.delay(), chord([replaced.s(), celery.add.s(1)], celery.total.s())()
    drain(celery)
    assert (alone.state, joined.state) == ("REVOKED", "FAILURE")


@pytest.mark.parametrize("error", [Defer(1), ValueError()])
def test_a_step_whose_success_another_backend_has_is_not_repeated(elsewhere, drain, app, error):
    def raises_after(job, call_next):
        call_next(job)
        raise error

    celery = elsewhere
    step = celery.task(name="step", queuety={"middleware": [Around(raises_after)]})(lambda: 1)
    results = (
        (step.s() | celery.add.s(1))(),
        chord([step.s(), celery.add.s(5).set(countdown=150)], celery.total.s())(),
    )
    drain(celery)
    assert app.jobs.bulk("retry", status="buried").apply() == 0
    assert [each.result for each in results] == [2, 6]
    assert celery.ran == [("add", 1, 1), ("add", 5, 0), ("total", [1, 5])]


def test_a_failure_that_another_backend_has_told_a_chain_of_is_not_put_off(elsewhere, drain, sql):
    def patient(job, call_next):
        try:
            call_next(job)
        except KeyError:
            raise Defer(1) from None

    step = elsewhere.task(name="step", queuety={"middleware": [Around(patient)]})(lambda: {}["key"])
    result = (step.s() | elsewhere.add.s(1))()
    drain(elsewhere)
    assert (result.state, sql.column("SELECT status FROM queuety_jobs")) == ("FAILURE", ["buried"])


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_emptying_a_queue_ends_a_chord_on_another_backend(elsewhere, drain, app, verb):
    result = chord([elsewhere.add.s(1), elsewhere.add.s(2)], elsewhere.total.s())()
    app.jobs.bulk(verb, queue="celery").apply()
    drain(elsewhere)
    assert result.state in ("FAILURE", "REVOKED")


@pytest.mark.parametrize("how", ["terminate", "hard"])
def test_no_middleware_starts_a_task_again_that_celery_would_have_killed(site, tasks, sql, how):
    celery = tasks("""
        class Stubborn:
            def handle(self, job, call_next):
                for _ in range(2):
                    try:
                        return call_next(job)
                    except Exception:
                        pass
                raise queuety.Defer(0)

        @celery.task(name="slow", queuety={"middleware": [Stubborn()]})
        def slow():
            note("start")
            wait_for("never")
    """)
    result = celery.send_task("slow", time_limit=0.5 if how == "hard" else None)
    site.start("work")
    site.await_notes("start")
    if how == "terminate":
        result.revoke(terminate=True)
    eventually(lambda: result.ready() and not sql.count("status IN ('pending', 'processing')"))
    assert len(site.notes("start")) == 1
    assert isinstance(result.result, TimeLimitExceeded) if how == "hard" else result.state == "REVOKED"


def test_an_atomic_task_that_is_ignored_ends_its_chain_though_its_worker_dies(site, tasks):
    site.define("""
        from sqlalchemy import create_engine
        engine = create_engine(os.environ["QUEUETY_DATABASE_URL"].replace("mysql:", "mysql+pymysql:"))
        host = queuety.Queuety(transaction=engine.begin)
    """)
    celery = tasks(
        """
        from celery.exceptions import Ignore
        from celery.signals import task_postrun

        @celery.task(name="ignored", queuety={"atomic": True})
        def ignored():
            raise Ignore

        task_postrun.connect(lambda **_: os.kill(os.getpid(), signal.SIGKILL), weak=False)
        """,
        queuety_app="site_jobs:host",
    )
    result = (signature("ignored", app=celery) | celery.add.s())()
    site.start("work")
    eventually(lambda: (result.parent.state, result.state) == ("REVOKED", "REVOKED"))
