import pytest

from queuety.scaling.sql import workers
from support.waiting import eventually

JOBS = """
    import asyncio

    @app.job(max_attempts=1, timeout=0)
    def plain():
        job = queuety.current_job()
        for page in range(job.saved or 0, 10**6):
            note("page", page=page)
            time.sleep(0.02)
            try:
                job.checkpoint(page + 1)
            except Exception:
                note("swallowed")
            if Path("go").exists():
                return

    @app.job(max_attempts=1, timeout=0)
    async def on_loop():
        job = queuety.current_job()
        for page in range(job.saved or 0, 10**6):
            note("page", page=page)
            await asyncio.sleep(0.02)
            await job.acheckpoint(page + 1)
            if Path("go").exists():
                return
"""


@pytest.mark.parametrize(("handlers", "concurrency"), [(["plain"], 1), (["plain", "on_loop"], 4)])
def test_a_job_of_one_attempt_follows_a_drain_and_a_retirement_and_repeats_no_step(
    site, sql, handlers, concurrency
):
    def start():
        seen = len(site.notes("page"))
        pool = site.pool(1, worker_concurrency=concurrency)
        eventually(lambda: {note["handler"] for note in site.notes("page")[seen:]} == set(handlers))
        return pool

    site.define(JOBS)
    ids = [site.dispatch(handler) for handler in handlers]
    assert start().stop() == 0
    assert {sql.state(job_id) for job_id in ids} == {("pending", 0)}

    retiring = start()
    sql.database.run(lambda db: workers.retire(db, sql.column("SELECT name FROM queuety_workers")))
    eventually(lambda: sql.value("SELECT retired FROM queuety_workers"))
    eventually(lambda: retiring.metric("queuety_deferrals_total", reason="checkpoint") == len(ids))
    assert retiring.metric("queuety_checkpoints_total") >= len(ids)
    assert "Checkpoint   " in site.run("inspect", str(ids[0])).stdout

    site.release()
    site.run("flush")
    for job_id in ids:
        pages = [note["page"] for note in site.notes("page", id=job_id)]
        assert (pages, sql.state(job_id)) == (list(range(len(pages))), ("completed", 1))
        assert [row["event"] for row in sql.logs(job_id)] == ["retried", "retried", "completed"]
    assert not site.notes("swallowed")
