"""A cancelled job does not start, or is stopped, and is no failure."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import JobCancelled, current_job
from queuety.db import paging
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql.retention import Scope
from support.waiting import eventually
from tests.harness.site import is_running

JOBS = """
    import asyncio
    from queuety import JobCancelled, current_job
    from queuety.middleware import ThrottlesExceptions, WithoutOverlapping

    layers = [ThrottlesExceptions(1, 10), WithoutOverlapping("key")]

    @app.job(failed=lambda error: note("failed"), middleware=layers)
    def plain(stubborn: bool = False):
        note("start")
        while True:
            try:
                time.sleep(0.01)
            except JobCancelled:
                note("told", stopping=current_job().stopping)
                if not stubborn:
                    raise

    @app.job(name="awaits")
    async def awaits():
        note("start")
        try:
            await asyncio.sleep(600)
        finally:
            note("told", stopping=current_job().stopping)

    @app.job
    async def blocks(in_thread: bool = False):
        note("start")
        await asyncio.to_thread(time.sleep, 60) if in_thread else wait_for()

    @app.job(failed=lambda error: (note("failed"), wait_for()))
    def quick(n: int):
        note("start", n=n)
        if n < 0:
            raise queuety.Bury
        while n == 0 and not os.path.exists("go"):
            time.sleep(0.01)
"""


def test_a_job_that_waits_is_cancelled_once_and_is_no_failure(app, sql, database):
    failures = []
    job = app.job(lambda: None, name="job", failed=failures.append)
    ready, delayed = job.options(unique=True).dispatch(), job.options(delay=60).dispatch()
    assert [app.jobs.cancel(each) for each in (ready, delayed, ready)] == [True, True, False]
    assert app.worker().flush() == 0
    assert [each.id for each in app.jobs.list(status="cancelled")] == [delayed, ready]
    assert (failures, app.jobs.list(status="buried"), app.queues.list()[0].buried) == ([], [], 0)
    assert "was cancelled" in app.jobs.explain(ready)
    again = job.options(unique=True).dispatch()
    assert app.jobs.retry(delayed)
    assert app.worker().flush() == 2
    assert not app.jobs.cancel(again)
    by_php = sql.insert(handler="job", status="failed")
    sql.rows("UPDATE queuety_jobs SET completed_at = completed_at - INTERVAL 1 DAY")
    assert paging.sweep_all(database, SWEEPS["cancelled"](Scope(60, {"job"}))) == 1
    assert sql.column("SELECT id FROM queuety_jobs ORDER BY id") == [delayed, again, by_php]


def test_those_that_wait_for_it_go_with_it_even_if_they_were_not_committed(app, sql):
    job = app.job(lambda: None, name="job")
    chain = [job.dispatch()]
    for _ in range(3):
        chain.append(job.options(after=chain[-1]).dispatch())
    app.dispatch_many(job, [{}] * 600, after=chain[1])
    with sql.connect() as caller:
        late = job.options(after=chain[-1], connection=caller).dispatch()
        app.jobs.cancel(chain[0])
        assert len(app.jobs.list(status="cancelled", limit=1000)) == 604
        caller.commit()
    assert app.worker().flush() == 0
    assert app.jobs.get(late).status == "cancelled"


def test_a_cancelled_step_fails_its_run_which_can_be_retried(app, sql):
    run = app.workflow("w").then(app.step(lambda state: {"a": 1}, name="step")).dispatch()
    app.jobs.cancel(app.jobs.list()[0].id)
    assert app.workflows.get(run).error == "step step was cancelled"
    app.workflows.retry(run)
    app.worker().flush()
    assert app.workflows.get(run).state == {"a": 1}


def test_a_job_may_cancel_itself(app):
    @app.job
    def job():
        raise JobCancelled

    job_id = job.dispatch()
    app.worker().flush()
    assert app.jobs.get(job_id).status == "cancelled"


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_running_job_is_told_and_its_worker_and_lock_go_on(site, sql, concurrency):
    site.define(JOBS)
    pool = site.pool(1, f"--concurrency={concurrency}")
    for number, handler in enumerate(["plain", "awaits", "plain"], 1):
        job_id = site.dispatch(handler)
        site.await_notes("start", number)
        assert site.producer.jobs.cancel(job_id)
        site.producer.jobs.delete(job_id)
        assert site.await_notes("told", number)[-1]["stopping"]
    eventually(lambda: pool.metric("queuety_jobs_total", handler="plain", outcome="cancelled") == 2)
    assert (len({note["pid"] for note in site.notes()}), site.notes("failed")) == (1, [])
    assert "WARNING" not in pool.log.upper()


@pytest.mark.parametrize(
    ("handler", "payload"), [("plain", {"stubborn": True}), ("blocks", {"in_thread": True})]
)
def test_one_that_will_not_stop_is_killed_and_a_retry_does_not_overlap_it(site, sql, handler, payload):
    site.define(JOBS)
    site.pool(2)
    job_id = site.dispatch(handler, payload)
    site.await_notes("start")
    assert site.producer.jobs.cancel(job_id) and site.producer.jobs.retry(job_id)
    first, second = site.await_notes("start", 2)
    assert not is_running(first["pid"])
    assert (first["pid"] != second["pid"], len(site.notes("told"))) == (True, handler == "plain")


def test_one_that_is_claimed_behind_a_blocked_event_loop_never_starts(site, sql):
    site.define(JOBS)
    site.pool(1, "--concurrency=4", resource_admission="off")
    site.dispatch("blocks")
    site.await_notes("start")
    late = site.dispatch("awaits")
    eventually(lambda: sql.state(late) == ("processing", 1))
    assert site.producer.jobs.cancel(late)
    site.release()
    site.producer.jobs.result(site.dispatch("blocks"), timeout=30)
    assert site.notes(id=late) == []


def test_one_that_is_prefetched_never_starts(site, sql):
    site.define(JOBS)
    sql.profile("quick", ms=0)
    prefetched = sql.watch_prefetches()
    site.dispatch_many("quick", ({"n": n} for n in range(30)))
    jobs = sql.column("SELECT id FROM queuety_jobs ORDER BY id")
    site.start("work", "--workers=1")
    site.await_notes("start", n=0)
    assert site.producer.jobs.cancel(jobs[1])
    site.release()
    eventually(lambda: sql.count("status = 'completed'") == 29)
    assert (site.notes("start", n=1), jobs[1] in prefetched()) == ([], True)


def test_nor_does_one_that_waits_behind_a_failed_hook(site, sql):
    site.define(JOBS)
    sql.profile("quick", ms=0)
    prefetched = sql.watch_prefetches()
    site.dispatch_many("quick", [{"n": -1}, {"n": 1}])
    last = sql.value("SELECT MAX(id) FROM queuety_jobs")
    site.start("work", "--workers=1")
    site.await_notes("failed")
    assert site.producer.jobs.cancel(last)
    site.release()
    site.producer.jobs.result(site.dispatch("quick", {"n": 2}), timeout=30)
    assert (site.notes("start", n=1), last in prefetched()) == ([], True)


def test_of_a_cancel_and_a_completion_exactly_one_wins(app, sql):
    racing = {}

    @app.job(store_result=True)
    def job(n: int) -> int:
        racing[current_job().id] = threads.submit(app.jobs.cancel, current_job().id)
        threading.Event().wait(n * 0.012)  # so that they end on both sides of the cancel
        return n

    app.dispatch_many(job, ({"n": n} for n in range(40)))
    with ThreadPoolExecutor(40) as threads:
        app.worker(concurrency=20).flush()
    for job_id, cancelling in racing.items():
        info, won = app.jobs.get(job_id), cancelling.result()
        assert (info.status, info.result) == (
            ("cancelled", None) if won else ("completed", info.payload["n"])
        )
        assert len(sql.logs(job_id)) == 1
    assert len(racing) == 40
