import asyncio
import signal
import time
from dataclasses import dataclass
from datetime import date

import pytest

from queuety import Bury, JobTimeout, PayloadError, Queuety, SettingsError, UsageError, current_job, testing
from queuety.middleware import RateLimited, Timeout, UniqueJob


@pytest.fixture
def app():
    return Queuety(connection=lambda: pytest.fail("no connection is needed"))


def test_dispatches_are_checked_and_captured(app):
    @app.job(queue="mail", aliases=["old_name"])
    def remind(to: str, day: date): ...

    @app.job
    @dataclass
    class Import:
        supplier: int

        def handle(self): ...

    flow = app.workflow("flow").then(app.step(lambda state: None, name="step"))
    with testing.capture(app) as captured:
        first = remind.options(delay=5, unique=True).dispatch("ada", date(2027, 1, 31))
        assert remind.options(unique=True).dispatch("ada", date(2027, 1, 31)) == first
        app.dispatch_many(Import, [{"supplier": 1}, {"supplier": 2}])
        flow.dispatch({"n": 1})
        with pytest.raises(PayloadError):
            app.dispatch(remind, {"to": "bob"})

    found = captured.assert_dispatched("old_name", day=date(2027, 1, 31))
    assert (found.id, found.queue, found.delay) == (first, "mail", 5)
    captured.assert_dispatched(Import(2))
    captured.assert_dispatched(flow, n=1)
    captured.assert_not_dispatched(remind, to="bob")
    with pytest.raises(
        AssertionError, match=r"dispatched 2 times, not 1. All dispatches:\n  remind \{'to': 'ada'"
    ):
        captured.assert_dispatched(Import)
    with pytest.raises(AssertionError, match="1 times, not 0"):
        captured.assert_not_dispatched(remind)


def test_capturing_ends_with_its_block():
    with testing.capture(app := Queuety()):
        app.dispatch("a")
    with pytest.raises(SettingsError, match="QUEUETY_DATABASE_URL"):
        app.dispatch("a")


def test_one_job_runs_through_its_middleware():
    order = []

    class Layer:
        def __init__(self, name):
            self.name = name

        def handle(self, job, call_next):
            order.append(self.name)
            return None if job.day.year < 2000 else call_next(job)

    app = Queuety(middleware=[Layer("app")])

    @app.job(middleware=[RateLimited(1, 60), UniqueJob(), Layer("own")])
    async def close(day: date):
        return day, current_job().attempt

    assert testing.run(app, close, {"day": "2027-01-31"}, attempt=2).returned == (date(2027, 1, 31), 2)
    assert order == ["app", "own"]
    assert testing.run(app, "close", {"day": date(1999, 1, 1)}).skipped


def test_errors_time_limits_and_steps(app):
    runners_own = signal.getsignal(signal.SIGALRM)
    with pytest.raises(ZeroDivisionError):
        testing.run(app, app.job(lambda: 1 / 0, name="broken"))
    with pytest.raises(JobTimeout):
        testing.run(app, app.job(lambda: time.sleep(30), name="slow", middleware=[Timeout(0.01)]))
    assert testing.run(app, app.step(lambda s: {"b": s["a"]}, name="step"), {"a": 1}).returned == {"b": 1}
    with pytest.raises(Bury, match="returned a list"):
        testing.run(app, app.step(lambda state: [], name="wrong"))
    assert signal.getsignal(signal.SIGALRM) is runners_own


def test_an_assertion_knows_defaults_and_refuses_a_misspelling(app):
    mail = app.job(lambda to, subject="Hi": None, name="mail")
    with testing.capture(app) as captured:
        mail.dispatch("ada")
    captured.assert_dispatched(mail, subject="Hi")
    captured.assert_not_dispatched(mail, subject="Bye")
    captured.assert_not_dispatched("another_programs_job")
    with pytest.raises(UsageError, match="`too` is unknown"):
        captured.assert_not_dispatched(mail, too="ada")
    with pytest.raises(UsageError, match="did you mean mail"):
        captured.assert_not_dispatched("mial")


def test_a_job_that_is_run_stores_no_dispatch_and_keeps_the_default_time_limit():
    app = Queuety(max_execution_time=0.05)
    assert testing.run(app, app.job(lambda: app.dispatch("next"), name="job", timeout=0)).returned == 1
    with pytest.raises(JobTimeout, match="MAX_EXECUTION_TIME"):
        testing.run(app, app.job(lambda: time.sleep(30), name="slow"))


def test_an_async_test_can_run_any_job(app):
    @app.job(timeout=0.05)
    async def sleeps(seconds: int):
        return await asyncio.sleep(seconds, current_job().handler)

    plain = app.job(lambda: asyncio.run(asyncio.sleep(0, "plain")), name="plain")

    async def test():
        assert testing.run(app, plain).returned == (await testing.arun(app, plain)).returned == "plain"
        with pytest.raises(JobTimeout):
            testing.run(app, sleeps, {"seconds": 60})
        with pytest.raises(JobTimeout):
            await testing.arun(app, sleeps, {"seconds": 60})

    asyncio.run(test())


def test_arun_shares_the_loop_of_the_test_and_stores_nothing_while_any_job_runs(app):
    async def test():
        inbox, waiting = asyncio.Queue(), asyncio.Queue()

        @app.job
        async def relay():
            waiting.put_nowait(current_job().attempt)
            await inbox.get()
            return app.dispatch("next")

        runs = []
        for attempt in (1, 2, 3):
            runs.append(asyncio.create_task(testing.arun(app, relay, attempt=attempt)))
            assert await waiting.get() == attempt
        for number in (1, 2):
            inbox.put_nowait(None)
            assert (await runs[number - 1]).returned == number
        runs[2].cancel()
        with pytest.raises(asyncio.CancelledError):
            await runs[2]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(test())
    assert app._dispatcher.recorder is None


def test_a_job_can_be_told_to_stop(app):
    done = []

    @app.job
    def export():
        done.clear()
        while len(done) < 5 and not current_job().stopping:
            done.append("page")
        return len(done)

    assert testing.run(app, export).returned == 5
    assert testing.run(app, export, stopping=True).returned == 0
    assert testing.run(app, export, stopping=lambda: len(done) == 2).returned == 2
