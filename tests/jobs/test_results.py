"""What a job returns and reports reaches the app."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest

from queuety import Bury, JobCancelled, JobFailed, NotFound, UsageError, current_job
from support.waiting import eventually


@dataclass
class Summary:
    day: date
    rows: int


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_result_comes_back_as_its_class_or_as_a_dict(app, concurrency):
    @app.job(store_result=True)
    async def export(rows: int) -> Summary:
        return Summary(date(2027, 1, 2), rows)

    quiet = app.job(lambda: "never stored", name="quiet")
    jobs, other = [export.dispatch(n) for n in range(3)], quiet.dispatch()
    with ThreadPoolExecutor() as threads:
        waiting = threads.map(export.result, jobs)
        app.worker(concurrency=concurrency).flush()
        assert list(waiting) == [Summary(date(2027, 1, 2), n) for n in range(3)]
    assert app.jobs.result(jobs[1], timeout=0) == {"day": date(2027, 1, 2), "rows": 1}
    assert (
        asyncio.run(export.aresult(jobs[2])).rows == asyncio.run(app.jobs.aget(jobs[2])).result["rows"] == 2
    )
    assert app.jobs.result(other) is None
    with pytest.raises(UsageError, match="store_result=True"):
        quiet.result(other)
    with pytest.raises(NotFound, match="completed with no result"):
        export.result(other)


def test_each_other_ending_has_its_error(app):
    @app.job(store_result=True)
    def job():
        raise Bury("no such report")

    buried, cancelled, late = job.dispatch(), job.dispatch(), job.options(delay=60).dispatch()
    assert asyncio.run(app.jobs.acancel(cancelled))
    app.worker().flush()
    for job_id, error, message in [
        (buried, JobFailed, "no such report"),
        (cancelled, JobCancelled, "was cancelled"),
        (late, TimeoutError, "has not ended within 0.05 s"),
        (late + 1, NotFound, "no job"),
    ]:
        with pytest.raises(error, match=message):
            job.result(job_id, timeout=0.05)
        with pytest.raises(error, match=message):
            asyncio.run(app.jobs.aresult(job_id, timeout=0.05))


def test_waiting_inside_a_job_is_refused(app):
    job_id = app.job(lambda: app.jobs.result(1), name="job", max_attempts=1).dispatch()
    app.worker().flush()
    assert "may not wait for another" in app.jobs.get(job_id).error


def test_many_waiters_share_one_connection_and_one_may_be_cancelled(app, sql):
    job = app.job(lambda n: n, name="job", store_result=True)
    app.dispatch_many(job, ({"n": n} for n in range(200)))
    jobs = sql.column("SELECT id FROM queuety_jobs ORDER BY id")

    def connections_made():
        return int(sql.rows("SHOW GLOBAL STATUS LIKE 'Connections'")[0]["Value"])

    async def main():
        before = connections_made()
        first, *others = (asyncio.create_task(job.aresult(job_id)) for job_id in jobs)
        with pytest.raises(TimeoutError):
            await job.aresult(jobs[0], timeout=0.1)
        assert connections_made() == before
        first.cancel()
        await asyncio.to_thread(app.worker().flush)
        return await asyncio.gather(*others)

    assert asyncio.run(main()) == list(range(1, 200))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: "x" * 2**20, "past the limit of 1,048,576"),
        (lambda: object(), "the result is not JSON"),
        (lambda: Summary(date.min, 1), "Summary would arrive as dict"),
        (lambda: current_job().report(1, message="x" * 1001), "shorten it to 1,000"),
        (lambda: current_job().report(float("nan")), "`done` of report"),
    ],
)
def test_what_cannot_be_stored_buries_the_job_at_once(app, sql, work, message):
    job_id = app.job(work, name="job", store_result=True).dispatch()
    app.worker().flush()
    assert sql.state(job_id) == ("buried", 1)
    assert message in app.jobs.get(job_id).error


def test_an_annotation_that_cannot_be_read_does_not_cost_the_result(app):
    def job():
        return [1]

    job.__annotations__["return"] = "a list"
    job = app.job(job, store_result=True)
    job_id = job.dispatch()
    app.worker().flush()
    assert app.jobs.result(job_id, timeout=0) == [1]
    with pytest.raises(UsageError, match="gives it as it is stored"):
        job.result(job_id)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_progress_shows_while_a_job_runs_and_the_last_is_kept(app, concurrency):
    @app.job(max_attempts=1)
    def job():
        current_job().report(done=40, total=100, message="rows")
        assert eventually(lambda: app.jobs.get(current_job().id).progress).done == 40
        for n in range(10_000):
            current_job().report(n + 1)

    job_id = job.dispatch()
    app.worker(concurrency=concurrency).flush()
    info = app.jobs.get(job_id)
    assert (info.error, info.progress.done, info.progress.total) == (None, 10_000, None)


QUICK = """
    from queuety import current_job

    @app.job(store_result=True)
    def quick(n: int, size: int = 1, then: str = "") -> str:
        note("start", n=n)
        current_job().report(n)
        if then == "crash" and current_job().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while then == "wait" and not os.path.exists("go"):
            time.sleep(0.01)
        return str(n) * size
"""


@pytest.mark.parametrize("then", ["crash", "wait"])
def test_results_in_a_prefetch_outlive_a_crash_and_do_not_wait_for_a_slow_job(site, sql, then):
    site.define(QUICK)
    sql.profile("quick", ms=0)
    prefetched = sql.watch_prefetches()
    sizes = [1, 40_000, 1, 20_000, 20_000, 1]
    jobs = [site.dispatch("quick", {"n": n, "size": size}) for n, size in enumerate(sizes)]
    last = site.dispatch("quick", {"n": 9, "then": then})
    site.dispatch_many("quick", [{"n": 10}] * 30)
    site.start("work", "--workers=1", retry_backoff="0")
    for n, (job_id, size) in enumerate(zip(jobs, sizes, strict=True)):
        assert site.producer.jobs.result(job_id, timeout=30) == str(n) * size
        assert (site.producer.jobs.get(job_id).progress.done, len(site.notes("start", n=n))) == (n, 1)
    assert jobs[-1] in prefetched()
    site.release()
    assert site.producer.jobs.result(last, timeout=30) == "9"
