import os
import signal
from collections import Counter

import pytest

from support.waiting import eventually

KILLER = """
    @app.job(backoff=[0], failed=on_failed)
    def killer():
        note("start")
        wait_for("crash")
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_the_culprit_is_found_in_ever_smaller_company_and_alone_pays(site, sql, handler, workers):
    site.define(KILLER)
    site.dispatch_many(handler, [{"until": "crash", "seconds": 0.3}] * 9)
    killer = site.dispatch("killer", max_attempts=2)
    site.dispatch_many(handler, [{"until": "crash", "seconds": 0.3}] * 40)
    site.pool(workers, "--concurrency=20")
    site.await_notes("start", handler="killer")
    site.await_notes("start", 20)
    site.release("crash")
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1 AND handler = %s", handler) == 49, 60)
    eventually(lambda: sql.state(killer) == ("buried", 2))
    events = [log["event"] for log in sql.logs(killer)]
    assert (set(events[:-2]), events[-2:], len(events) <= 5) == ({"retried"}, ["failed", "buried"], True)
    assert "killed by SIGKILL" in site.await_notes("failed")[0]["message"]
    paid = sql.column("SELECT DISTINCT job_id FROM queuety_logs WHERE event IN ('failed', 'buried')")
    assert paid == [killer]


def test_a_job_of_one_attempt_is_buried_with_the_cause_and_never_starts_twice(site, sql, handler):
    site.pool(1, "--concurrency=4")
    once, again = (site.dispatch(handler, {"until": "go"}, max_attempts=n) for n in (1, 2))
    os.kill(site.await_notes("start", 2)[0]["pid"], signal.SIGKILL)
    site.await_notes("start", 2, id=again)
    site.release()
    eventually(lambda: (sql.state(once), sql.state(again)) == (("buried", 1), ("completed", 1)))
    assert "killed by SIGKILL (out of memory?) while it ran 2 jobs" in sql.job(once)["error_message"]
    assert (len(site.notes("start", id=once)), len(site.await_notes("failed"))) == (1, 1)


def test_a_failed_hook_that_kills_the_worker_costs_its_neighbour_nothing(site, sql):
    site.define(
        "app.job(lambda: 1 / 0, name='fails', failed=lambda error: os.kill(os.getpid(), signal.SIGKILL))"
    )
    site.pool(1, "--concurrency=4")
    neighbour = site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    site.dispatch("fails", max_attempts=1)
    site.await_notes("start", 2)
    site.release()
    eventually(lambda: sql.state(neighbour) == ("completed", 1))


@pytest.mark.parametrize("command", [("work", "--workers=1"), ("work",)], ids=" ".join)
def test_a_busy_worker_makes_way_for_a_suspect_and_its_jobs_go_on(site, sql, command):
    site.start(*command, "--concurrency=4")
    long = site.dispatch("task", {"until": "go"})
    (running,) = site.await_notes("start")
    suspect = sql.insert(handler="other", max_neighbours=0, run_alone=1)
    (ran,) = site.await_notes("end", id=suspect)
    assert ran["pid"] != running["pid"]
    assert sql.state(long) == ("processing", 1)


def test_while_one_worker_runs_suspects_the_others_pass_them_over(site, sql):
    suspects = [
        sql.insert(handler="task", payload='{"until": "go"}', max_neighbours=1, run_alone=1)
        for _ in range(60)
    ]
    site.pool(1, "--concurrency=8")
    site.await_notes("start", 2)
    site.dispatch("other")
    eventually(lambda: sql.value("SELECT held_slots = 6 FROM queuety_workers"))
    assert Counter(note["id"] in suspects for note in site.notes("start")) == {True: 2}
    site.release()
    eventually(lambda: sql.count("status = 'completed'") == 61)
    assert site.most_at_once() == 2


def test_a_suspect_that_fails_by_itself_is_cleared(site, sql):
    job_id = sql.insert(handler="other", payload='{"seconds": -1}', max_neighbours=0)
    site.run("flush", "--concurrency=4")
    assert (sql.state(job_id), sql.job(job_id)["max_neighbours"]) == (("pending", 1), None)


def test_a_lost_pool_costs_none_of_its_several_jobs_an_attempt_and_slows_none(site, sql, handler):
    doomed = site.pool(1, "--concurrency=5", worker_lease=2)
    site.dispatch_many(handler, [{"until": "go"}] * 4)
    once = site.dispatch(handler, {"until": "go"}, max_attempts=1)
    site.await_notes("start", 5)
    site.pool(1, "--concurrency=5")
    doomed.kill()
    site.await_notes("start", 9)
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1 AND handler = %s", handler) == 4)
    assert (sql.state(once), len(site.notes("start", id=once))) == (("buried", 1), 1)


@pytest.mark.parametrize(("workers", "concurrency"), [(1, 6), (6, 1)])
def test_of_the_jobs_in_a_container_that_is_killed_whole_only_the_culprit_pays(
    site, sql, workers, concurrency
):
    site.define("""
        @app.job(backoff=[0])
        def hog():
            note("hog")
            wait_for("never")
    """)
    hog = site.dispatch("hog", max_attempts=2, priority=1)
    site.dispatch_many("task", [{"until": "go"}] * 5)
    kills = 0
    while sql.state(hog)[0] != "buried":
        pool = site.start("work", f"--workers={workers}", f"--concurrency={concurrency}")
        site.await_notes("hog", kills := kills + 1)
        running = {1: 6, 2: 6, 3: 2}.get(kills, 1)
        eventually(lambda running=running: sql.count("status = 'processing'") >= running)
        pool.kill()
        sql.rows("DELETE FROM queuety_workers")  # as when its lease has run out
        site.run("recover")
        if kills == 3:
            site.release()
    site.run("flush")
    assert sql.count("status = 'completed' AND attempts = 1") == 5
    assert (sql.state(hog), kills <= 6) == (("buried", 2), True)


def test_a_pool_runs_only_so_many_suspects_and_other_jobs_pass_them(site, sql):
    for _ in range(40):
        sql.insert(handler="task", payload='{"until": "go"}', max_neighbours=1, run_alone=1)
    site.pool(4)
    site.await_notes("start", 2)
    site.dispatch("other")
    site.await_notes("end")
    site.release()
    eventually(lambda: sql.count("status = 'completed'") == 41)
    assert site.most_at_once(handler="task") == 2
