import os
import shutil
import signal
from collections import Counter

import psutil
import pytest

from support.waiting import eventually, throughout
from tests.harness.site import is_running

SPAWNER = """
    import subprocess

    @app.job(timeout=0)
    def spawner(detach: bool = False):
        note("start", subprocess=subprocess.Popen(["sleep", "600"], start_new_session=detach).pid)
        while True:
            hold_the_gil(600)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("whole_service", [False, True])
def test_a_signal_lets_the_running_job_finish_and_claims_no_more(site, sql, number, whole_service):
    site.define("""
        @app.job
        def checkpointing():
            with noted():
                while not queuety.current_job().stopping:
                    time.sleep(0.01)
                time.sleep(0.3)
    """)
    running, waiting = site.dispatch("checkpointing"), site.dispatch("task")
    worker = site.start("work")
    site.await_notes("start")
    (worker.signal_all if whole_service else worker.process.send_signal)(number)
    assert worker.wait() == 0
    assert (sql.state(running), sql.state(waiting)) == (("completed", 1), ("pending", 0))
    assert sql.rows("SELECT * FROM queuety_workers") == []


@pytest.mark.parametrize("second_signal", [True, False])
def test_a_second_signal_or_the_shutdown_timeout_hands_back_the_jobs_that_may_start_again(
    site, sql, second_signal
):
    site.define(SPAWNER)
    pool = site.pool(2, worker_shutdown_timeout=300 if second_signal else 0.5)
    job_id, once = (site.dispatch("spawner", {"detach": True}, max_attempts=most) for most in (2, 1))
    started, _ = site.await_notes("start", 2)
    pool.process.terminate()
    if second_signal:
        eventually(lambda: "a second signal" in pool.log)
        pool.process.terminate()
    assert pool.wait() == 0
    assert (sql.state(job_id), sql.state(once)) == (("pending", 0), ("buried", 1))
    assert "told to stop" in sql.job(once)["error_message"]
    eventually(lambda: not is_running(started["subprocess"]))


def test_children_and_their_subprocesses_end_when_the_supervisor_is_killed(site):
    site.define(SPAWNER)
    pool = site.pool(2)
    site.dispatch("spawner")
    site.await_notes("start")
    family = pool.family()
    assert len(family) == 5
    pool.process.kill()
    eventually(lambda: not any(is_running(process.pid) for process in family))


def test_a_killed_child_is_replaced_and_its_job_settled_without_its_subprocess(site, sql):
    site.define(SPAWNER)
    site.pool(1, worker_lease=600)
    job_id = site.dispatch("spawner")
    (started,) = site.await_notes("start")
    os.kill(started["pid"], signal.SIGKILL)
    eventually(lambda: sql.state(job_id) == ("pending", 1) and not is_running(started["subprocess"]))
    site.dispatch("task")
    site.await_notes("end")


def test_a_child_that_cannot_start_is_retried_with_backoff_and_is_never_ready(site):
    site.define("""
        @app.on_worker_start
        def connect():
            note("hook")
            raise OSError("no cache")
    """)
    pool = site.start("work", "--workers=1", metrics=True)
    times = [note["time"] for note in site.await_notes("hook", 6)]
    assert times[5] - times[4] >= 0.8
    assert (pool.status("/healthz"), pool.status("/readyz")) == (200, 503)
    for command in ("work", "flush"):
        assert "OSError: no cache" in site.run(command, expect=1).stderr


def test_children_recycle_at_max_jobs_between_their_hooks(site):
    site.define("""
        app.on_worker_start(lambda: note("hello"))
        app.on_worker_stop(lambda: note("goodbye"))
    """)
    site.dispatch_many("task", [{}] * 5)
    site.run("flush", worker_max_jobs=2)
    events = [note["event"] for note in site.notes() if note["event"] != "start"]
    assert events == ["hello", "end", "end", "goodbye"] * 2 + ["hello", "end", "goodbye"]
    assert len({note["pid"] for note in site.notes()}) == 3


def test_memory_means_growth_so_a_large_app_still_works(site):
    site.define("""
        kept = [allocate(100)]

        @app.job
        def leak():
            kept.append(allocate(20))
            note("end")
    """)
    site.dispatch_many("leak", [{}] * 6)
    site.run("work", "--max-jobs=6", worker_max_memory=50, resource_admission="false")
    assert list(Counter(note["pid"] for note in site.notes("end")).values()) == [3, 3]


@pytest.mark.parametrize("size", [(), ("--workers=3", "--concurrency=2"), ("--max-workers=4",)], ids=" ".join)
def test_work_replaces_its_workers_until_max_jobs_have_run(site, sql, size):
    site.dispatch("task", {"crash": True}, max_attempts=1)
    site.dispatch_many("other", [{}] * 30, max_attempts=1)
    site.run("work", "--max-jobs=11", *size, worker_max_jobs=2)
    assert sql.count("status <> 'pending'") == 11


@pytest.mark.parametrize("payload", [{}, {"fail": True}, {"crash": True}], ids=str)
@pytest.mark.parametrize("command", [("work", "--once"), ("work", "--max-jobs=1")], ids=" ".join)
def test_a_jobs_outcome_never_changes_the_exit_status(site, sql, command, payload):
    first, second = (site.dispatch("task", payload, max_attempts=1) for _ in range(2))
    site.run(*command)
    assert (sql.state(first), sql.state(second)) == (
        ("buried" if payload else "completed", 1),
        ("pending", 0),
    )


def test_max_time_ends_the_worker_after_its_running_job(site, sql):
    job_id = site.dispatch("task", {"seconds": 4})
    site.run("work", "--workers=2", "--max-time=3s")
    assert sql.state(job_id) == ("completed", 1)


def test_a_job_may_fork_and_use_multiprocessing(site, sql):
    site.define("""
        import multiprocessing

        @app.job
        def parallel():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]
            if pid := os.fork():
                os.waitpid(pid, 0)
    """)
    job_id = site.dispatch("parallel")
    site.run("flush")
    assert (sql.state(job_id), len(sql.logs(job_id))) == (("completed", 1), 1)


def test_an_adaptive_pool_follows_the_backlog_up_and_down_without_stopping_a_job(site, sql):
    timing = {"worker_pool_scale_interval": 0.1, "worker_pool_idle_grace": 1}
    pool = site.start("work", "--min-workers=1", "--max-workers=4", metrics=True, **timing)
    site.dispatch_many("task", [{"until": "go"}] * 8)
    site.await_notes("start", 4)
    throughout(0.5, lambda: pool.metric("queuety_workers") == 4)
    long = site.dispatch("task", {"until": "later"})
    site.release()
    eventually(lambda: pool.metric("queuety_workers") == 1)
    site.release("later")
    eventually(lambda: sql.state(long) == ("completed", 1))


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root, to make namespaces")
def test_as_pid_1_with_nothing_writable_it_works_reaps_orphans_and_drains(site, sql):
    site.define("""
        import subprocess

        @app.job
        def orphaning():
            assert os.getppid() == 1
            for place in ("/tmp", "/dev/shm", "."):
                assert not os.access(place, os.W_OK), place
            subprocess.run("sleep 0.1 &", shell=True, check=True)
    """)
    read_only = (
        'for m in $(findmnt -rno TARGET); do mount -o remount,bind,ro "$m"; done 2>/dev/null; exec "$@"'
    )
    wrapper = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", read_only, "-")
    pool = site.start("work", "--workers=1", wrapper=wrapper, metrics=True)
    job_id = site.dispatch("orphaning")
    eventually(lambda: sql.job(job_id)["attempts"] and sql.job(job_id)["status"] != "processing")
    assert sql.state(job_id) == ("completed", 1), sql.job(job_id)["error_message"]
    eventually(lambda: len(pool.family()) == 4)
    assert psutil.STATUS_ZOMBIE not in [process.status() for process in pool.family()]
    pool.family()[1].terminate()
    assert pool.wait() == 0


def test_what_a_job_forks_can_be_terminated_at_once(site, sql):
    site.define("""
        @app.job(max_attempts=1)
        def forks():
            for _ in range(50):
                if not (pid := os.fork()):
                    time.sleep(10)
                    os._exit(0)
                os.kill(pid, signal.SIGTERM)
                assert os.waitpid(pid, 0)[1] == signal.SIGTERM
    """)
    job_id = site.dispatch("forks")
    site.run("flush")
    assert sql.state(job_id) == ("completed", 1)
