"""What an app does at import works as under `python app.py`, or the worker says at start what will not."""

import pytest

from support.waiting import eventually

DICT_CONFIG = "logging.config.dictConfig({'version': 1})"


@pytest.mark.parametrize(
    "source",
    [
        DICT_CONFIG,
        f"app.on_worker_start(lambda: {DICT_CONFIG})",
        f"app.job(lambda: {DICT_CONFIG}, name='first')",
        "records = queue.Queue(); logging.root.addHandler(logging.handlers.QueueHandler(records));"
        " logging.handlers.QueueListener(records, logging.StreamHandler()).start()",
        "logging.root.addHandler(logging.handlers.MemoryHandler(99, 99, logging.StreamHandler()))",
    ],
    ids=["import", "hook", "job", "listener", "buffer"],
)
def test_a_failure_is_logged_once_however_the_app_sets_up_logging(site, source):
    site.define(f"import logging.config, queue\n{source}\n")
    site.dispatch("first")
    site.dispatch("task", {"fail": True}, max_attempts=1)
    log = site.run("flush").stderr
    assert log.count("buried: RuntimeError: it broke") == 1
    assert "at import" not in log


def test_the_apps_levels_hold_and_no_line_is_shown_twice(site):
    site.define("""
        import logging

        logging.root.setLevel("DEBUG")
        logging.getLogger("queuety").setLevel("WARNING")
        logging.getLogger("shop").addHandler(logging.StreamHandler())

        @app.job
        def speaks():
            logging.getLogger("shop.orders").info("own handler")
            logging.getLogger("library").debug("no handler")
    """)
    site.dispatch("speaks")
    log = site.run("flush").stderr
    assert [log.count(text) for text in ("own handler", "no handler", "completed")] == [1, 1, 0]
    site.dispatch("speaks")
    assert "completed" in site.run("flush", log_level="info").stderr


def test_each_worker_draws_its_own_numbers_and_loses_no_output(site):
    site.define("""
        import random, numpy

        numpy.random.random()
        generators = [numpy.random, numpy.random.default_rng(), numpy.random.RandomState(), random.Random()]
        seeded = numpy.random.default_rng(7)
        output = open("output", "a")
        output.write("import ")

        @app.job
        def draw():
            note("drew", fresh=[each.random() for each in generators], seeded=seeded.random())
            output.write("job ")
    """)
    site.dispatch_many("draw", [{}] * 3)
    site.run("flush", worker_max_jobs=1)
    notes = site.notes("drew")
    assert len({number for note in notes for number in note["fresh"]}) == 12
    assert len({note["seeded"] for note in notes}) == 1
    assert (site.directory / "output").read_text() == "import job job job "


def test_what_a_fork_would_break_is_named_with_its_cure(site, sql):
    site.define("app.dispatch('other')\n")
    assert "at import" not in site.run("flush").stderr
    site.define(f"""
        import multiprocessing, socket, threading

        threading.Thread(target=time.sleep, args=(60,), name="refresher", daemon=True).start()
        pool = multiprocessing.Pool(1)
        connection = socket.create_connection({(sql.address.host, sql.address.port)!r})
        signal.signal(signal.SIGTERM, print)
    """)
    warnings = [line for line in site.run("flush").stderr.splitlines() if "at import" in line]
    warnings = [line for line in warnings if "_handle_" not in line]  # the pool's own threads
    named = ["thread 'refresher'", "a multiprocessing pool", f"port {sql.address.port}", "SIGTERM"]
    for what, warning in zip(named, warnings, strict=True):
        assert what in warning
        assert ("on_worker_stop" if what == "SIGTERM" else "on_worker_start") in warning


@pytest.mark.parametrize(
    ("pool", "call", "concurrency"),
    [
        ("ProcessPoolExecutor(2)", "pool.submit(linger, seconds).result()", 1),
        ("ThreadPoolExecutor(2)", "pool.submit(linger, seconds).result(1)", 4),
        ("Pool(2)", "pool.map(linger, [seconds])", 1),
        ("Pool(2)", "list(pool.imap(linger, [seconds]))", 1),
    ],
)
def test_work_that_a_late_job_gave_to_a_hooks_pool_ends_before_its_retry(site, sql, pool, call, concurrency):
    site.define(f"""
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from multiprocessing import Pool

        def linger(seconds):
            time.sleep(seconds)
            note("lingered", seconds=seconds)

        def hand_over(seconds):
            {call}

        @app.on_worker_start
        def start():
            global pool
            pool = {pool}
            ThreadPoolExecutor().submit(time.sleep, 60)  # the hook's own, which no job waits for
            hand_over(0.1)
            time.sleep(0.05)

        @app.job(timeout=0.3, backoff=[0])
        def job():
            note("retry") if queuety.current_job().attempt > 1 else hand_over(1.5)
    """)
    job = site.dispatch("job")
    site.start("work", f"--concurrency={concurrency}")
    eventually(lambda: sql.state(job) == ("completed", 2))
    assert [note.get("seconds", note["event"]) for note in site.notes()] == [0.1, 1.5, "retry"]
    assert "killed" not in sql.logs(job)[0]["error_message"]
