import asyncio
import threading

import pytest

from queuety import Defer, Queuety, QueuetyError, current_job, testing
from queuety.middleware import RateLimited, ThrottlesExceptions


@pytest.fixture
def app():
    """Its own database must never be reached."""
    return Queuety(database_url="mysql://nobody@127.0.0.1:1/production")


@pytest.fixture
def box(app, empty_schema):
    with testing.sandbox(app, empty_schema.url) as box:
        yield box


def test_time_jumps_over_delays_backoffs_and_limits_in_their_order(app, box):
    order = []

    @app.job(queue="mail", middleware=[RateLimited(2, 3600)])
    def note(text: str):
        order.append(text)

    @app.job(backoff=[1800], middleware=[ThrottlesExceptions(1, 45)])
    def flaky():
        assert current_job().attempt == 2
        order.append("retried")

    note.options(delay=86400).dispatch("tomorrow")
    app.dispatch_many(note, [{"text": "a"}, {"text": "b"}, {"text": "next hour"}])
    flaky.dispatch()

    assert box.flush(delayed=False) == 3
    assert box.flush() == 3
    assert order == ["a", "b", "retried", "next hour", "tomorrow"]


def test_a_run_passes_its_delays_and_waits_for_its_signal(app, box):
    flow = app.workflow("w").delay(600).wait_for_signal("go", timeout=60).delay(600)
    signalled, forgotten = flow.dispatch(), flow.dispatch()
    box.flush()
    app.workflows.signal(signalled, "go")
    box.flush()
    assert [app.workflows.get(run).status for run in (signalled, forgotten)] == ["completed", "waiting"]
    box.flush(signal_timeouts=True)
    assert app.workflows.get(forgotten).status == "failed"


def test_a_burial_fails_the_test_unless_it_is_allowed(app, box):
    broken = app.job(lambda: 1 / 0, name="broken")
    broken.dispatch()
    with pytest.raises(AssertionError, match=r"job 1 \(broken\) was buried: division by zero"):
        box.flush()
    assert box.flush() == 0
    broken.dispatch()
    box.flush(allow_buried=True)
    assert [job.attempts for job in box.jobs("buried")] == [3, 3]


def test_a_job_that_never_ends_is_an_error_and_no_hang(app, box, monkeypatch):
    @app.job
    def again():
        raise Defer(60)

    monkeypatch.setattr(testing.sandboxes, "_MOST_ROUNDS", 6)
    again.dispatch()
    with pytest.raises(AssertionError, match="still due"):
        box.flush()


def test_schedules_run_only_when_asked_and_everything_is_put_back(app, empty_schema):
    app.schedule(app.job(lambda: None, name="tick"), every=0.1)
    with testing.sandbox(app, empty_schema.url) as box:
        assert [box.flush() for _ in range(3)] == [0, 0, 0]
        box.run_schedule("tick")
        assert box.flush() == 1
    assert empty_schema.rows("SHOW TABLES") == []
    assert (app._database.address.database, len(app._registry.schedules)) == ("production", 1)


def test_tables_that_are_there_already_are_never_dropped(app, sql):
    sql.insert(handler="precious")
    with pytest.raises(QueuetyError, match="already"), testing.sandbox(app, sql.url):
        pass
    assert sql.count() == 1


def test_what_would_pass_in_silence_is_pointed_out(app, box):
    app.dispatch("stranger")
    with pytest.warns(UserWarning, match="no job stranger"):
        box.flush()
    with pytest.raises(QueuetyError, match="no status failed"):
        box.jobs("failed")
    with testing.capture(app), pytest.raises(QueuetyError, match="being captured"):
        box.flush()


def test_jobs_can_be_flushed_side_by_side(empty_schema):
    app, together = Queuety(), threading.Barrier(5, timeout=20)
    job = app.job(lambda: together.wait(), name="meets", max_attempts=1)
    with testing.sandbox(app, empty_schema.url) as queue:
        app.dispatch_many(job, [{}] * 5)
        assert queue.flush(concurrency=5) == 5


@pytest.mark.parametrize("concurrency", [1, 3])
def test_an_async_test_can_flush(app, box, concurrency):
    ran = []

    @app.job(max_attempts=1)
    async def waits():
        ran.append(await asyncio.sleep(0, "async"))

    @app.job(max_attempts=1)
    def starts_a_loop():
        ran.append(asyncio.run(asyncio.sleep(0, "plain")))

    async def test():
        waits.dispatch(), starts_a_loop.dispatch()
        task = asyncio.current_task()
        assert box.flush(concurrency=concurrency) == 2
        assert asyncio.current_task() is task
        waits.dispatch()
        assert await asyncio.to_thread(box.flush) == 1

    asyncio.run(test())
    assert sorted(ran) == ["async", "async", "plain"]


def test_a_rollback_removes_a_job_once_the_database_is_shared(app, empty_schema):
    job = app.job(lambda: None, name="job")
    with testing.sandbox(app, empty_schema.url, shared=False) as box, empty_schema.connect() as connection:
        ignored = job.options(connection=connection).dispatch()
        assert box.share_database() == empty_schema.url
        job.options(connection=connection).dispatch()
        connection.rollback()
        committed = job.options(connection=connection).dispatch()
        connection.commit()
        assert [row.id for row in box.jobs()] == [ignored, committed]
