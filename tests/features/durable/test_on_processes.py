import pytest

from support.waiting import eventually

JOBS = """
    import asyncio

    def die_once(name):
        if Path(name).exists():
            Path(name).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    @app.job
    def refund(value):
        note("refund", value=value)

    @app.job(backoff=[0])
    def child(size):
        note("child")
        return "x" * size

    @app.job(backoff=[0], store_result=True)
    def parent(size=1):
        try:
            result = queuety.current_job().call("child", child, size)
        finally:
            die_once("leaving")
        die_once("woken")
        return len(result) + queuety.current_job().wait_for("more")

    @app.job(max_attempts=1)
    def dying():
        for name in "ab":
            queuety.current_job().once(name, lambda: name, undo=refund)
        os.kill(os.getpid(), signal.SIGKILL)

    def charge():
        note("charging")
        while not queuety.current_job().stopping:
            time.sleep(0.01)
        time.sleep(0.3)  # long enough for the cancel to be raised, if it were
        return "late"

    @app.job
    def charging():
        queuety.current_job().once("first", lambda: "first", undo=refund)
        queuety.current_job().once("late", charge, undo=refund)
        note("went on")

    @app.job
    async def acharging():
        await queuety.current_job().aonce("first", lambda: "first", undo=refund)
        await queuety.current_job().aonce("late", lambda: asyncio.to_thread(charge), undo=refund)
        note("went on")

    @app.job
    async def beside_a_wait():
        await asyncio.gather(acharging(), queuety.current_job().await_for("never"))
"""


def test_crashes_repeat_no_child_and_lose_no_undo_and_a_command_sends_the_signal(site, sql):
    site.define(JOBS)
    site.release("leaving")
    site.release("woken")
    pool, jobs = site.pool(1), site.producer.jobs
    job_id = site.dispatch("parent", {"size": 100_000})
    eventually(lambda: "waits for the signal more" in jobs.explain(job_id))
    assert (sql.count("handler = 'child'"), len(site.notes("child"))) == (1, 1)

    shown = site.run("inspect", str(job_id)).stdout
    assert [line.split()[2:] for line in shown.splitlines() if " call " in line or " wait_for " in line] == [
        ["child", "call", "done", "child,", "job", str(job_id + 1)],
        ["more", "wait_for", "waiting", "-"],
    ]
    assert "waiting" in site.run("list", "--status=waiting").stdout
    assert "1 (1 waiting)" in site.run("status").stdout
    assert "is not JSON" in site.run("signal", str(job_id), "more", "--data={", expect=2).stderr
    assert site.run("signal", str(job_id), "more", "--data=5").stdout == f"Sent more to job {job_id}.\n"
    assert "was not delivered" in site.run("signal", str(job_id), "more", expect=1).stderr
    assert jobs.result(job_id, 30) == 100_005
    assert pool.metric("queuety_deferrals_total", reason="signal") == 1

    site.dispatch("dying")
    assert [note["value"] for note in site.await_notes("refund", 2)] == ["b", "a"]


@pytest.mark.parametrize(
    ("handlers", "concurrency"), [(["charging"], 1), (["charging", "acharging", "beside_a_wait"], 4)]
)
def test_a_step_that_runs_when_its_job_is_cancelled_ends_and_is_undone_first(site, handlers, concurrency):
    site.define(JOBS)
    site.pool(1, worker_concurrency=concurrency)
    for number, handler in enumerate(handlers, 1):
        job_id = site.dispatch(handler)
        site.await_notes("charging", number)
        assert site.producer.jobs.cancel(job_id)
        assert [note["value"] for note in site.await_notes("refund", 2 * number)] == [
            "late",
            "first",
        ] * number
    assert not site.notes("went on")
