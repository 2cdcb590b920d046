from collections import Counter

from support.waiting import eventually, throughout
from tests.harness.site import is_running


def test_max_jobs_counts_for_each_slot(site):
    site.dispatch_many("task", [{"seconds": 0.06}] * 14)
    assert site.run("flush", "--concurrency=3", worker_max_jobs=2).stdout == "Ran 14 jobs.\n"
    assert sorted(Counter(note["pid"] for note in site.notes("end")).values()) == [2, 6, 6]


def test_a_worker_is_replaced_when_it_stops_claiming_and_ends_with_its_last_job(site, sql, handler):
    pool = site.pool(1, "--concurrency=2", worker_max_jobs=2, worker_prefetch=1)
    long = site.dispatch(handler, {"until": "go"})
    (first,) = site.await_notes("start")
    site.dispatch_many("other", [{}] * 5)
    assert Counter(note["pid"] == first["pid"] for note in site.await_notes("end", 5)) == {True: 3, False: 2}
    assert pool.metric("queuety_workers", state="leaving") == 1
    site.release()
    eventually(lambda: sql.state(long) == ("completed", 1) and not is_running(first["pid"]))


def test_a_worker_that_has_grown_is_replaced_beside_its_long_job(site):
    site.define("""
        kept = []
        app.job(lambda: (kept.append(allocate(60)), note("leaked")), name="leak")
    """)
    site.pool(1, "--concurrency=4", worker_max_memory=50)
    site.dispatch("task", {"until": "go"})
    site.dispatch("leak")
    (leaked,) = site.await_notes("leaked")
    eventually(lambda: site.dispatch("other") and {n["pid"] for n in site.notes("end")} - {leaked["pid"]})
    assert is_running(leaked["pid"])


def test_leavers_are_bounded_and_then_a_worker_goes_on_claiming(site, sql):
    pool = site.pool(1, "--concurrency=2", worker_max_jobs=1, worker_prefetch=1)
    for round_ in range(1, 4):
        site.dispatch("task", {"until": "go"})
        site.await_notes("start", round_, handler="task")
        site.dispatch("other")
        site.await_notes("end", round_)
        eventually(lambda round_=round_: pool.metric("queuety_workers") == min(round_ + 1, 3))
    site.dispatch_many("other", [{}] * 5)
    site.await_notes("end", 8)
    throughout(0.5, lambda: pool.metric("queuety_workers") == 3)
    site.release()
    eventually(lambda: pool.metric("queuety_workers") == 1 and sql.count("status = 'completed'") == 11)


def test_a_flush_waits_for_a_leaver_and_runs_what_its_job_dispatched(site, sql):
    site.define("""
        @app.job
        def parent():
            time.sleep(1.5)
            other.dispatch()
    """)
    site.dispatch("parent")
    site.dispatch("other")
    assert site.run("flush", "--concurrency=2", worker_max_jobs=1).stdout == "Ran 3 jobs.\n"


def test_a_lone_worker_is_replaced_too(site, sql):
    site.dispatch("task", {"until": "go"})
    site.dispatch_many("other", [{}] * 5)
    site.start("work", "--concurrency=2", worker_max_jobs=1, worker_prefetch=1)
    site.await_notes("end", 5)
    assert sql.count("status = 'processing' AND handler = 'task'") == 1
