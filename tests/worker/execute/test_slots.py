import json

import pytest

from queuety import Queuety, SettingsError, UsageError
from support.waiting import eventually, throughout


def test_a_worker_fills_its_slots_and_claims_no_more_than_it_starts(site, sql, handler):
    pool = site.pool(1, "--concurrency=12")
    site.dispatch_many(handler, [{"until": "go"}] * 30)
    site.await_notes("start", 12)
    throughout(0.5, lambda: sql.count("status = 'processing'") == len(site.notes("start")) == 12)
    assert sql.value("SELECT COUNT(DISTINCT claim_token) FROM queuety_jobs") == 12
    assert (pool.metric("queuety_slots", state="busy"), pool.metric("queuety_slots")) == (12, 12)
    eventually(lambda: sql.value("SELECT busy_slots = 12 AND concurrency = 12 FROM queuety_workers"))
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 30)
    assert (site.most_at_once(), len({note["pid"] for note in site.notes()})) == (12, 1)
    eventually(lambda: pool.metric("queuety_job_wait_seconds_count", handler=handler) == 30)


def test_one_slot_is_the_main_thread_and_more_are_reused_threads_and_one_loop(site):
    site.define("""
        def where():
            return {"thread": threading.current_thread().name, "main": threading.main_thread().name}

        @app.on_worker_start
        async def connect():
            note("loop", loop=id(asyncio.get_running_loop()))

        @app.job
        def plain():
            note("plain", **where())
            time.sleep(0.06)

        class Passes:
            def handle(self, job, call_next):
                return call_next(job)

        async def on_loop():
            note("loop", loop=id(asyncio.get_running_loop()))

        app.job(on_loop)
        app.job(on_loop, name="wrapped", middleware=[Passes()])
    """)
    site.dispatch("plain")
    site.run("flush")
    (note,) = site.notes("plain")
    assert note["thread"] == note["main"]
    for name in ("plain", "on_loop", "wrapped"):
        site.dispatch_many(name, [{}] * 20)
    assert site.run("flush", worker_concurrency=4).stdout == "Ran 60 jobs.\n"
    threads = {note["thread"] for note in site.notes("plain")[1:]}
    assert note["main"] not in threads
    assert len(threads) <= 4
    assert len({note["loop"] for note in site.notes("loop")[1:]}) == 1


@pytest.mark.parametrize("middleware", ["[]", "[Tags()]"])
def test_each_job_has_its_own_current_job_context_variables_and_log_fields(site, middleware):
    site.define(f"""
        import contextvars, logging

        mine = contextvars.ContextVar("mine", default="unset")
        tagged = contextvars.ContextVar("tagged", default=None)

        class Tags:
            def handle(self, job, call_next):
                tagged.set(job.n)
                return call_next(job)

        def check(n, found):
            assert (found, mine.get(), queuety.current_job().payload) == ("unset", n, {{"n": n}})
            assert tagged.get() == (n if {middleware} else None)
            logging.info("n=%d", n)

        @app.job(middleware={middleware})
        def plain(n: int):
            found = mine.get()
            mine.set(n)
            time.sleep(0.06)
            check(n, found)

        @app.job(middleware={middleware})
        async def awaits(n: int):
            found = mine.get()
            mine.set(n)
            await asyncio.sleep(0.06)
            check(n, found)
    """)
    ids = {f"n={n}": site.dispatch(("plain", "awaits")[n % 2], {"n": n}) for n in range(40)}
    lines = map(json.loads, site.run("flush", "--concurrency=8", log_format="json").stderr.splitlines())
    assert {line["message"]: line["job_id"] for line in lines if line["logger"] == "root"} == ids


def test_failures_and_their_hooks_belong_to_their_own_jobs(site, sql, handler):
    site.pool(1, "--concurrency=6")
    waiting = [site.dispatch(handler, {"until": "go"}) for _ in range(3)]
    failing = [site.dispatch(handler, {"fail": True}, max_attempts=2) for _ in range(10)]
    assert sorted(note["id"] for note in site.await_notes("failed", 10, kind="RuntimeError")) == failing
    site.release()
    eventually(lambda: {sql.state(job_id) for job_id in waiting} == {("completed", 1)})
    assert {sql.state(job_id) for job_id in failing} == {("buried", 2)}
    eventually(lambda: sql.count() == 13)


def test_an_async_job_that_fails_or_exits_cancels_its_own_tasks_and_no_others(site, sql):
    site.define("""
        async def later(what):
            await await_file("go")
            note(what)

        @app.job
        async def parent(error: str = ""):
            child = asyncio.create_task(later(error or "survived"))
            note("start")
            if error:
                await await_file("fail")
                raise {"exit": SystemExit(1), "error": ValueError, "cancel": asyncio.CancelledError}[error]
            await child
    """)
    site.pool(1, "--concurrency=4")
    for error in ("", "exit", "error", "cancel"):
        site.dispatch("parent", {"error": error}, max_attempts=1)
    site.await_notes("start", 4)
    site.release("fail")
    eventually(lambda: sql.count("status = 'buried'") == 3)
    site.release()
    eventually(lambda: sql.count("status = 'completed'"))
    assert {note["event"] for note in site.notes()} == {"start", "survived"}


def test_async_jobs_do_not_queue_for_asyncios_few_threads(site):
    site.define("""
        @app.job
        async def offloads():
            await asyncio.to_thread(lambda: (note("start"), time.sleep(60)))
    """)
    site.pool(1, "--concurrency=40")
    site.dispatch_many("offloads", [{}] * 40)
    site.await_notes("start", 40)


def test_a_worker_holds_four_connections_whatever_its_jobs_do(site, sql):
    site.define("""
        together = threading.Barrier(30)

        @app.job(middleware=lambda n: [UniqueJob(n), RateLimited(5, 60, key=n)])
        def fans_out(n: int):
            together.wait()
            for _ in range(10):
                app.dispatch("elsewhere", queue="elsewhere")
    """)
    sql.rows(f"CREATE USER {sql.name}")
    sql.rows(f"GRANT ALL ON {sql.name}.* TO {sql.name}")
    sql.rows(f"ALTER USER {sql.name} WITH MAX_USER_CONNECTIONS 6")  # two are the maintainer's
    site.dispatch_many("fans_out", [{"n": n} for n in range(1, 61)], max_attempts=1)
    done = site.run("flush", "--concurrency=30", database_url=f"mysql://{sql.name}@{sql.address}")
    assert (sql.count("status = 'completed'"), sql.count("queue = 'elsewhere'")) == (60, 600)
    assert "retrying" not in done.stderr


def test_a_signal_lets_all_running_jobs_finish_and_a_second_hands_them_back(site, sql, handler):
    pool = site.pool(1, "--concurrency=6")
    site.dispatch_many(handler, [{"until": name} for name in ("go", "never")] * 4, max_attempts=1)
    site.await_notes("start", 6)
    pool.process.terminate()
    eventually(lambda: "a second signal" in pool.log)
    site.release()
    eventually(lambda: sql.count("status = 'completed'") == 3)
    assert pool.stop() == 0
    assert (sql.count("status = 'pending' AND attempts = 0"), len(site.notes("start"))) == (5, 6)


def test_quick_jobs_are_prefetched_and_a_prefetch_that_drags_spreads_over_the_slots(site, sql):
    sql.profile("task")
    prefetched = sql.watch_prefetches()
    site.dispatch_many("task", [{}] * 300)
    site.run("flush", "--concurrency=4")
    assert len(prefetched()) > 250
    sql.rows("UPDATE queuety_logs SET duration_ms = 0")
    site.dispatch_many("task", [{"until": "go", "tag": "slow"}] * 40)
    site.pool(1, "--concurrency=4")
    site.await_notes("start", 4, tag="slow")
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 340)
    assert len(site.notes("start")) == 340


def test_a_worker_that_gets_no_more_threads_says_so_once_and_claims_less(site, sql):
    site.define("""
        start = threading.Thread.start

        def start_three(thread):
            if thread.name == "queuety-job-3":
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = start_three
    """)
    site.dispatch_many("task", [{"seconds": 0.06}] * 30)
    site.dispatch("atask")
    done = site.run("flush", "--concurrency=20")
    assert (done.stdout, done.stderr.count("runs only 3 jobs at once")) == ("Ran 31 jobs.\n", 1)


def test_once_runs_one_job_whatever_the_concurrency(site, sql):
    site.dispatch_many("task", [{}] * 3)
    site.run("work", "--once", "--concurrency=3")
    assert sql.count("status = 'completed'") == 1


@pytest.mark.parametrize("given", ["0", "-1", "1001", "2.5", "many", "9" * 5000])
def test_a_concurrency_that_makes_no_sense_is_refused_with_its_range(site, given):
    said = site.run("flush", f"--concurrency={given}", expect=2).stderr
    assert "--concurrency must be a whole number from 1 to 1000" in said
    with pytest.raises(SettingsError, match="give a whole number from 1 to 1000"):
        Queuety(worker_concurrency=given)
    with pytest.raises(UsageError, match="concurrency must be a whole number from 1 to 1000"):
        Queuety().worker(concurrency=given)
