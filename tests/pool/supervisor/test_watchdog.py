import os
import re
from pathlib import Path

import pytest

from support.waiting import eventually
from tests.harness.site import is_running


def test_a_time_limit_holds_however_the_job_behaves(site, sql):
    site.define("""
        import asyncio, subprocess

        limited = app.job(timeout=0.5, max_attempts=1, failed=on_failed)

        @limited
        def sleeps():
            time.sleep(60)

        @limited
        async def awaits():
            try:
                await asyncio.sleep(60)
            finally:
                note("cleaned")

        @limited
        def swallows_and_returns():
            try:
                time.sleep(60)
            except queuety.JobTimeout:
                pass

        @limited
        def swallows_for_ever():
            note("spawned", subprocess=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            while True:
                try:
                    time.sleep(60)
                except BaseException:
                    pass

        @limited
        def sits_in_c():
            sum(range(10**13))
    """)
    site.pool(3)
    names = ("swallows_for_ever", "sits_in_c", "sleeps", "awaits", "swallows_and_returns")
    ids = [site.dispatch(name, max_attempts=1) for name in names]
    assert {note["kind"] for note in site.await_notes("failed", 5)} == {"JobTimeout"}
    for name, job_id in zip(names, ids, strict=True):
        (log,) = sql.logs(job_id)
        assert (log["event"], log["error_class"]) == ("buried", "JobTimeout")
        assert "0.5 s set by its timeout option" in log["error_message"]
        assert ("was killed" in log["error_message"]) == (name in names[:2])
    assert site.notes("cleaned")
    assert not is_running(site.notes("spawned")[0]["subprocess"])


def test_the_setting_holds_only_where_the_job_has_no_limit_of_its_own(site, sql):
    site.define("""
        for name, timeout in (("longer", 30), ("unlimited", 0)):
            app.job(lambda: time.sleep(0.6), name=name, timeout=timeout)
    """)
    ids = [site.dispatch("other", {"seconds": 30}), site.dispatch("longer"), site.dispatch("unlimited")]
    site.run("flush", max_execution_time=0.3)
    assert [sql.job(job_id)["status"] for job_id in ids] == ["pending", "completed", "completed"]
    assert "QUEUETY_MAX_EXECUTION_TIME" in sql.job(ids[0])["error_message"]


@pytest.fixture
def container(site):
    """A real memory cgroup of 400 MB, nested under this process's own."""
    lines = Path("/proc/self/cgroup").read_text().splitlines() if Path("/proc/self/cgroup").exists() else []
    paths = [line.split(":")[2] for line in lines if line.split(":")[1] == "memory"]
    if not paths or os.geteuid() != 0:
        pytest.skip("needs root and cgroup v1, to make a memory cgroup")
    cgroup = Path(f"/sys/fs/cgroup/memory{paths[0]}") / f"queuety-test-{os.getpid()}"
    cgroup.mkdir()
    (cgroup / "memory.limit_in_bytes").write_text("400M")
    yield ("sh", "-c", f'echo $$ > {cgroup}/cgroup.procs; exec "$@"', "-")
    site.close()
    eventually(lambda: not (cgroup / "cgroup.procs").read_text())
    cgroup.rmdir()


@pytest.mark.long
def test_the_child_that_grows_is_killed_first_and_pays_only_if_it_ran_alone(site, sql, container):
    site.define("""
        @app.job(backoff=[0])
        def glutton():
            eaten = []
            while True:
                eaten.append(allocate(1))
                time.sleep(0.005 if len(eaten) < 180 else 0.03)  # or a busy machine's kernel may be first
    """)
    for handler in ("task", "glutton"):
        sql.profile(handler, ms=1000, mb=20)
    site.pool(4, wrapper=container)
    site.dispatch_many("task", [{"until": "go", "mb": 20}] * 3)
    site.await_notes("start", 3)
    glutton = site.dispatch("glutton", max_attempts=2)
    (killed,) = eventually(lambda: sql.logs(glutton))
    assert (killed["event"], killed["error_class"]) == ("retried", "OutOfMemory")
    assert killed["memory_peak_kb"] > 200 * 1024
    assert sql.state(glutton) == ("pending", 0)
    site.release()
    eventually(lambda: sql.state(glutton) == ("buried", 2))
    assert all(int(re.search(r"by (\d+) MB", log["error_message"])[1]) > 200 for log in sql.logs(glutton))
    assert sql.count("status = 'completed' AND attempts = 1") == 3


@pytest.mark.parametrize(
    "work",
    [
        "await asyncio.to_thread(linger)",
        "threading.Thread(target=linger).start(); time.sleep(60)",
        "subprocess.run('(sleep 1.5; echo left over >> order) | cat', shell=True)",
    ],
)
def test_an_attempt_that_timed_out_lasts_until_what_it_started_has_ended(site, sql, work):
    site.define(f"""
        import asyncio, subprocess, threading

        def linger():
            os.system("sleep 1.5; echo left over >> order")

        @app.job(timeout=0.5, backoff=[0])
        async def job():
            if queuety.current_job().attempt > 1:
                return os.system("echo retry >> order")
            {work}
    """)
    site.dispatch("job")
    site.run("flush")
    assert (site.directory / "order").read_text() == "left over\nretry\n"


def test_a_time_box_lets_its_last_job_finish_however_long_that_takes(site, sql):
    job = site.dispatch("task", {"seconds": 3})
    site.run("flush", "--max-time=2", worker_shutdown_timeout=0.1, resource_admission=False)
    assert sql.state(job) == ("completed", 1)


def test_a_hooks_subprocess_is_no_leftover_of_a_job(site, sql):
    site.define("""
        import subprocess

        @app.on_worker_start
        def start_browser():
            note("browser", process=subprocess.Popen(["sleep", "60"]).pid)
            time.sleep(0.3)

        app.job(lambda: time.sleep(60), name="slow", timeout=0.2, max_attempts=1)
    """)
    site.pool(1)
    job = site.dispatch("slow", max_attempts=1)
    eventually(lambda: sql.state(job) == ("buried", 1))
    assert "killed" not in sql.job(job)["error_message"]
    assert is_running(site.notes("browser")[0]["process"])
