import pytest

from support.waiting import eventually, throughout
from tests.harness.site import is_running


def test_a_time_limit_stops_its_own_job_and_the_worker_stays(site, sql):
    site.define("""
        limited = app.job(timeout=0.3, max_attempts=1, failed=on_failed)

        class Passes:
            def handle(self, job, call_next):
                return call_next(job)

        @limited
        def loops():
            try:
                wait_for("never")
            except queuety.JobTimeout as error:
                note("caught", message=str(error))
                raise

        @limited
        def sleeps_on():
            time.sleep(1)

        async def awaits():
            try:
                await asyncio.sleep(60)
            finally:
                note("cleaned")

        limited(awaits)
        app.job(awaits, name="wrapped", middleware=[Passes(), Timeout(0.3)], failed=on_failed)

        @limited
        async def swallows():
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                pass

        @limited
        async def blocks_the_loop():
            await await_file("block")
            wait_for("never")
    """)
    site.pool(1, "--concurrency=10")
    site.release("block")
    neighbours = [site.dispatch(name, {"until": "go"}) for name in ("task", "atask")]
    names = ("loops", "sleeps_on", "awaits", "wrapped", "swallows", "blocks_the_loop")
    ids = [site.dispatch(name, max_attempts=1) for name in names]
    assert {note["kind"] for note in site.await_notes("failed", len(names))} == {"JobTimeout"}
    for job_id in ids:
        (log,) = sql.logs(job_id)
        assert log["error_class"] == "JobTimeout"
        assert "0.3 s set by its" in log["error_message"]
        assert "killed" not in log["error_message"]
    assert "0.3 s set by its timeout option" in site.notes("caught")[0]["message"]
    assert len(site.notes("cleaned")) == 2
    site.release()
    eventually(lambda: {sql.state(job_id) for job_id in neighbours} == {("completed", 1)})
    assert len({note["pid"] for note in site.notes()}) == 1


@pytest.mark.parametrize("command", [("work", "--workers=1"), ("work",)], ids=" ".join)
def test_a_stuck_thread_has_its_worker_replaced_and_killed_after_its_neighbours(site, sql, command):
    site.define("""
        @app.job(timeout=0.2, backoff=[0])
        def hangs():
            note("hang")
            time.sleep(600 * (queuety.current_job().attempt == 1))
    """)
    pool = site.start(*command, "--concurrency=4", metrics=True)
    neighbours = [site.dispatch(name, {"until": "go"}, max_attempts=1) for name in ("task", "atask")]
    stuck = site.dispatch("hangs")
    (first,) = site.await_notes("hang")
    eventually(lambda: pool.metric("queuety_workers", state="leaving"))
    site.dispatch("other")
    assert site.await_notes("end")[0]["pid"] != first["pid"]
    throughout(0.5, lambda: sql.state(stuck) == ("processing", 1) and is_running(first["pid"]))
    site.release()
    eventually(lambda: sql.state(stuck) == ("completed", 2))
    assert not is_running(first["pid"])
    assert {sql.state(job_id) for job_id in neighbours} == {("completed", 1)}
    assert (len(site.notes("start")), sql.logs(stuck)[0]["error_class"]) == (3, "JobTimeout")


@pytest.mark.parametrize(
    "hang",
    ["async def hangs(): time.sleep(600)", "def hangs(): hold_the_gil(600)"],
    ids=["loop", "interpreter"],
)
def test_neighbours_that_a_stuck_job_keeps_from_ending_lose_no_attempt(site, sql, hang):
    site.shorten("kill grace")
    site.define(f"""
        {hang}
        app.job(hangs, timeout=0.5)
    """)
    site.pool(1, "--concurrency=4")
    neighbour = site.dispatch("atask", {"until": "go"})
    site.await_notes("start")
    stuck = site.dispatch("hangs", max_attempts=1)
    eventually(lambda: sql.state(stuck) == ("processing", 1))
    latecomer = site.dispatch("atask")
    eventually(lambda: sql.state(stuck) == ("buried", 1))
    assert sql.logs(stuck)[0]["error_class"] == "JobTimeout"
    site.release()
    eventually(lambda: sql.state(neighbour) == sql.state(latecomer) == ("completed", 1))


def test_a_job_that_is_late_because_another_holds_the_interpreter_does_not_pay(site, sql):
    site.shorten("kill grace")
    site.define("""
        @app.job(timeout=1)
        def victim():
            Path("victim").touch()
            wait_for("held")
            time.sleep(0.1)

        @app.job
        def holder():
            if not Path("held").exists():
                wait_for("victim")
                ctypes.PyDLL(None).system(b"touch held; sleep 600")
    """)
    site.pool(1, "--concurrency=4")
    site.dispatch("holder")
    site.dispatch("victim")
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 2)


def test_timeouts_in_jobs_that_log_leave_no_lock_held(site, sql):
    site.define("""
        import logging

        @app.job(timeout=0.1)
        def chatters():
            while True:
                logging.info("still here")
                time.sleep(0.005)
    """)
    site.dispatch_many("chatters", [{}] * 200, max_attempts=1)
    assert site.run("flush", "--concurrency=20", resource_admission=False).stdout == "Ran 200 jobs.\n"
    assert sql.count("status = 'buried' AND error_message NOT LIKE '%%killed%%'") == 200


def test_a_job_that_has_left_a_thread_behind_keeps_its_deadline_when_the_loop_is_blocked(site, sql):
    site.shorten("kill grace")
    site.define("""
        @app.job(timeout=0.2)
        async def leaves():
            try:
                await asyncio.to_thread(time.sleep, 600)
            finally:
                Path("go").touch()

        @app.job
        async def blocks():
            await await_file("go")
            await asyncio.sleep(0.1)
            time.sleep(0.6)
    """)
    site.pool(1, "--concurrency=4")
    site.dispatch("blocks")
    stuck = site.dispatch("leaves", max_attempts=1)
    eventually(lambda: sql.state(stuck) == ("buried", 1))


def test_time_for_which_another_job_blocks_the_loop_does_not_count(site, sql):
    site.define("""
        @app.job(timeout=1.5)
        async def patient():
            note("start")
            await await_file("go")

        @app.job
        async def blocks():
            time.sleep(2.5)
            Path("go").touch()
    """)
    site.pool(1, "--concurrency=4")
    patient = site.dispatch("patient")
    site.await_notes("start")
    site.dispatch("blocks")
    (log,) = eventually(lambda: sql.logs(patient))
    assert log["event"] == "completed"


@pytest.mark.parametrize(
    "work",
    [
        "await asyncio.to_thread(linger)",
        "threading.Thread(target=linger).start(); await asyncio.sleep(60)",
        "await (await asyncio.create_subprocess_shell('sleep 1.5; echo left over >> order')).wait()",
    ],
)
def test_a_retry_waits_for_what_the_attempt_left_running(site, work):
    site.define(f"""
        def linger():
            os.system("sleep 1.5; echo left over >> order")

        @app.job(timeout=0.5, backoff=[0])
        async def job():
            if queuety.current_job().attempt > 1:
                return os.system("echo retry >> order")
            {work}
    """)
    site.dispatch("job")
    site.run("flush", "--concurrency=4")
    assert (site.directory / "order").read_text() == "left over\nretry\n"


def test_a_job_whose_claim_has_ended_is_stopped_and_its_neighbours_go_on(site, sql, handler):
    pool = site.pool(1, "--concurrency=4")
    unwanted, neighbour = (site.dispatch(handler, {"until": "go"}) for _ in range(2))
    site.await_notes("start", 2)
    site.run("bury", str(unwanted))
    eventually(lambda: "result refused" in pool.log)
    site.release()
    eventually(lambda: sql.state(neighbour) == ("completed", 1))
    assert [note["id"] for note in site.notes("end")] == [neighbour]
    assert len({note["pid"] for note in site.notes()}) == 1


def test_a_flush_goes_on_after_a_job_that_blocked_the_loop(site):
    site.define("""
        @app.job
        async def blocks():
            time.sleep(0.6)
            atask.dispatch()
    """)
    site.dispatch("blocks")
    assert site.run("flush", "--concurrency=4").stdout == "Ran 2 jobs.\n"
