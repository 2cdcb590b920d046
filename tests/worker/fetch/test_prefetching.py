from collections import Counter

import pytest

from support.waiting import eventually


@pytest.fixture(autouse=True)
def _measured_as_quick(sql):
    sql.profile("task")


def quick_ones_around(site, **odd_one):
    site.dispatch_many("task", [{}] * 15 + [odd_one] + [{}] * 15)
    return 16


@pytest.fixture
def prefetched(sql):
    return sql.watch_prefetches()


def test_quick_jobs_are_prefetched_unless_prefetch_is_one(site, sql, prefetched):
    site.dispatch_many("task", [{}] * 30)
    site.run("flush", worker_prefetch=1)
    assert prefetched() == set()
    sql.rows("UPDATE queuety_logs SET duration_ms = 0")
    site.dispatch_many("task", [{}] * 30)
    site.run("flush")
    assert len(prefetched()) == 30


@pytest.mark.parametrize(
    "options", [{"max_attempts": 1}, {"concurrency_group": "g", "concurrency_limit": 99}], ids=str
)
def test_limited_jobs_and_last_attempts_go_alone(site, prefetched, options):
    site.dispatch_many("task", [{}] * 40, **options)
    assert site.run("flush").stdout == "Ran 40 jobs.\n"
    assert prefetched() == set()


def test_a_dragging_job_has_its_neighbours_saved_or_handed_on(site, sql, prefetched):
    slow = quick_ones_around(site, until="go")
    site.pool(1)
    eventually(
        lambda: sql.count("status = 'completed'") == sql.count("status = 'pending' AND attempts = 0") == 15
    )
    assert slow in prefetched()
    site.run("flush")
    assert sql.count("status = 'completed' AND id > %s AND NOT claim_batched", slow) == 15
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 31)
    assert set(Counter(note["id"] for note in site.notes("start")).values()) == {1}
    assert sql.value("SELECT COUNT(*) FROM queuety_logs WHERE job_id") == 31


def test_a_job_that_kills_its_process_is_buried_and_its_neighbours_are_unharmed(site, sql):
    killer = quick_ones_around(site, crash=True)
    site.pool(1)
    (hook,) = site.await_notes("failed")
    eventually(lambda: sql.count("handler = 'task' AND status = 'completed' AND attempts = 1") == 30)
    assert sql.state(killer) == ("buried", 3)
    assert "killed by SIGKILL" in hook["message"]
    runs = Counter(note["id"] for note in site.notes("start"))
    assert (runs.pop(killer), set(runs.values())) == (3, {1})


def test_a_failure_in_a_prefetch_is_its_own(site, sql):
    failing = quick_ones_around(site, fail=True)
    assert site.run("flush").stdout == "Ran 33 jobs.\n"
    assert (sql.state(failing), sql.count("status = 'completed' AND attempts = 1")) == (("buried", 3), 30)


def test_a_prefetch_lost_with_its_pool_is_refunded_and_then_runs_alone(site, sql):
    site.define("""
        @app.job
        def wreck(now: bool = False):
            if now and not Path("wrecked").exists():
                Path("wrecked").touch()
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(60)
    """)
    sql.profile("wreck")
    site.dispatch_many("wreck", [{}] * 15 + [{"now": True}] + [{}] * 15)
    site.start("work", worker_lease=2).wait()
    assert sql.count("status = 'processing'") == 31
    site.pool(1)
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1 AND NOT claim_batched") == 31)


@pytest.mark.parametrize("by_another_program", [False, True])
def test_a_large_payload_goes_alone(site, sql, prefetched, by_another_program):
    large = quick_ones_around(site, tag="x" * 20_000)
    if by_another_program:
        sql.rows("UPDATE queuety_jobs SET run_alone = 0")
    site.run("flush")
    assert (large in prefetched(), len(site.notes(id=large)[0]["tag"])) == (False, 20_000)
    assert (sql.count("status = 'completed'"), len(prefetched()) >= 15) == (31, True)


NAPS = """
    import asyncio

    @app.job
    def nap():
        with noted():
            time.sleep(0.02)

    @app.job
    async def async_nap():
        with noted():
            await asyncio.sleep(0.02)
"""


def test_plain_and_async_jobs_pass_their_slots_on_and_never_exceed_them(site, sql, prefetched):
    site.define(NAPS)
    for handler in ("nap", "async_nap"):
        sql.profile(handler, ms=20)
    for handler in ("nap", "nap", "async_nap", "async_nap", "async_nap") * 40:
        site.dispatch(handler)
    assert site.run("flush", "--concurrency=8", resource_admission="off").stdout == "Ran 200 jobs.\n"
    assert (site.most_at_once(), len({note["id"] for note in site.notes("start")})) == (8, 200)
    assert (sql.count("status = 'completed' AND attempts = 1"), len(prefetched()) > 100) == (200, True)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_at_a_shutdown_jobs_that_have_not_started_go_back_at_no_cost(site, sql, prefetched, concurrency):
    site.define("""
        @app.job
        def quits(waits: bool = False):
            with noted():
                if waits:
                    Path("waiting").touch()
                    while not queuety.current_job().stopping:
                        time.sleep(0.001)
    """)
    sql.profile("quits")
    site.dispatch_many("quits", [{}] * concurrency + [{"waits": True}] * (300 - concurrency))
    pool = site.start("work", f"--concurrency={concurrency}", resource_admission="off")
    eventually((site.directory / "waiting").exists)
    assert pool.stop() == 0
    started = {note["id"] for note in site.notes("start")}
    assert prefetched() - started
    assert (
        sql.count("status = 'completed'")
        == len(started)
        == sql.value("SELECT COUNT(job_id) FROM queuety_logs")
    )
    assert sql.count("status = 'pending' AND attempts = 0") == 300 - len(started)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_max_jobs_counts_prefetched_jobs_too(site, sql, concurrency):
    site.dispatch_many("task", [{}] * 300)
    site.run("work", "--max-jobs=70", f"--concurrency={concurrency}")
    assert (sql.count("status = 'completed'"), sql.count("status = 'pending' AND attempts = 0")) == (70, 230)


def test_a_limit_that_another_middleware_hides_holds_for_prefetched_jobs(site, sql, prefetched):
    site.define("""
        from queuety.middleware import WithoutOverlapping

        class Hiding:
            def handle(self, job, call_next):
                return WithoutOverlapping("key", when_blocked="defer").handle(job, call_next)

        @app.job(middleware=[Hiding()])
        def hidden():
            with noted():
                time.sleep(0.002)
    """)
    sql.profile("hidden")
    site.dispatch_many("hidden", [{}] * 20)
    site.pool(2, "--concurrency=2")
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 20)
    assert (site.most_at_once(), bool(prefetched())) == (1, True)


def test_a_prefetched_job_that_runs_for_long_becomes_an_ordinary_claim(site, sql, prefetched):
    slow = quick_ones_around(site, until="go")
    site.pool(1)
    eventually(lambda: slow in prefetched() and sql.count("id = %s AND NOT claim_batched", slow))
    assert sql.state(slow) == ("processing", 1)
