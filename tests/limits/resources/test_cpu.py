"""The files are laid out as the kernel's sched-bwc, cpuacct and cgroup-v2 documents describe them."""

import os
import time
from pathlib import Path

import pytest

from queuety.limits.resources.cpu import ContainerCpu, Reading
from support.waiting import eventually, throughout

COMPUTES = """
    import subprocess

    @app.job
    def computes(until: str):
        with noted():
            while not Path(until).exists():
                sum(range(200_000))

    @app.job
    def computes_elsewhere():
        with noted():
            subprocess.run("while [ ! -e go ]; do :; done", shell=True)
"""


def cgroup(root, version, path, cores, *, used=0, throttled=0):
    quota = cores and int(cores * 100_000)
    if version == 2:
        files = {
            f"{path}/cpu.max": f"{quota or 'max'} 100000",
            f"{path}/cpu.stat": f"usage_usec {used * 10**6}\nnr_throttled {throttled}",
        }
    else:
        files = {
            f"cpu/{path}/cpu.cfs_quota_us": quota or -1,
            f"cpu/{path}/cpu.cfs_period_us": 100_000,
            f"cpu/{path}/cpu.stat": f"nr_throttled {throttled}\nthrottled_time 1",
            f"cpuacct/{path}/cpuacct.usage": used * 10**9,
        }
    for name, text in files.items():
        (file := root / f"sys/fs/cgroup/{name}").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")


def read(root, version, path):
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text(
        f"0::/{path}\n" if version == 2 else f"5:cpu,cpuacct:/{path}\n0::/\n"
    )
    return ContainerCpu(root).read()


@pytest.mark.parametrize("version", [1, 2])
class TestCgroups:
    def test_a_container_sees_its_own_at_the_mount(self, tmp_path, version):
        cgroup(tmp_path, version, ".", 0.5, used=7, throttled=3)
        assert read(tmp_path, version, "kubepods/pod1") == Reading(0.5, 7, 3)

    def test_the_tightest_limit_above_counts(self, tmp_path, version):
        cgroup(tmp_path, version, "pod", 1.5, used=9)
        cgroup(tmp_path, version, "pod/worker", 4, used=2)
        assert read(tmp_path, version, "pod/worker") == Reading(1.5, 9)

    def test_with_no_limit_nothing_is_read(self, tmp_path, version):
        cgroup(tmp_path, version, "worker", None, used=2)
        assert read(tmp_path, version, "worker") == Reading()

    @pytest.mark.parametrize("stat", [None, "", "nr_periods 4\n", "\nnr_throttled\nusage_usec n/a\n"])
    def test_with_no_figures_the_limit_holds_for_this_processs_own_use(self, tmp_path, version, stat):
        cgroup(tmp_path, version, ".", 0.5, used=10**6, throttled=3)
        for file in [*tmp_path.rglob("cpu.stat"), *tmp_path.rglob("cpuacct.usage")]:
            file.unlink() if stat is None else file.write_text(stat)
        before, reading, after = time.process_time(), read(tmp_path, version, ""), time.process_time()
        assert (reading.cores, reading.times_throttled) == (0.5, 0)
        assert before <= reading.used_seconds <= after

    def test_usage_counts_where_throttling_is_not_reported(self, tmp_path, version):
        cgroup(tmp_path, version, ".", 0.5, used=7, throttled=3)
        (stat,) = tmp_path.rglob("cpu.stat")
        stat.write_text("usage_usec 7000000\n") if version == 2 else stat.unlink()
        assert read(tmp_path, version, "") == Reading(0.5, 7, 0)

    def test_a_limit_that_cannot_be_read_is_none(self, tmp_path, version):
        cgroup(tmp_path, version, ".", 0.5)
        (limit,) = tmp_path.rglob("cpu.max" if version == 2 else "cpu.cfs_quota_us")
        limit.write_text("")
        assert read(tmp_path, version, "") == Reading()


def test_a_worker_runs_jobs_where_cgroups_have_limits_and_no_figures(site, sql):
    (folder := site.directory / "root/sys/fs/cgroup").mkdir(parents=True)
    (folder / "cpu.max").write_text("50000 100000\n")
    (folder / "memory.max").write_text(f"{1 << 30}\n")
    site.define("""
        from queuety.limits.resources import cpu, memory
        for reader in cpu.ContainerCpu, memory.SystemMemory:
            reader.__init__.__defaults__ = (Path("root"),)
    """)
    pool = site.pool(1, "--concurrency=4")
    site.dispatch_many("task", [{"until": "go"}] * 4)
    site.await_notes("start", 4)
    assert pool.metric("queuety_memory_available_bytes") > 0
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 4)


def test_jobs_that_compute_spread_over_workers_and_jobs_that_wait_fill_them_again(site, sql):
    site.define(COMPUTES)
    pool = site.pool(2, "--concurrency=40")
    site.dispatch_many("computes", [{"until": "go"}] * 60)
    eventually(lambda: sql.value("SELECT short_of_cpu = 2 FROM queuety_workers"))
    assert len(site.notes("start")) <= 32
    assert pool.metric("queuety_slots", state="held") >= 48
    assert pool.metric("queuety_deferrals_total", reason="cpu")
    site.release()
    site.dispatch_many("other", [{"seconds": 600}] * 80)
    site.await_notes("start", 80, handler="other")


def test_an_adaptive_pool_adds_workers_for_jobs_that_compute_and_none_for_jobs_that_wait(site):
    site.define(COMPUTES)
    pool = site.start(
        "work", "--max-workers=2", "--concurrency=30", metrics=True, worker_pool_scale_interval=0.1
    )
    site.dispatch_many("other", [{"seconds": 600}] * 10)
    site.await_notes("start", 10)
    throughout(1, lambda: pool.metric("queuety_workers") == 1)
    site.dispatch_many("computes", [{"until": "go"}] * 20)
    eventually(lambda: pool.metric("queuety_workers") == 2)


def test_it_can_be_turned_off(site):
    site.define(COMPUTES)
    site.dispatch_many("computes", [{"until": "go"}] * 10)
    site.start("work", "--concurrency=10", resource_admission=False)
    site.await_notes("start", 10)


@pytest.fixture
def container(site):
    """A real cgroup with half a core, nested under this process's own."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {name: path for _, names, path in lines for name in names.split(",")}
    if "cpu" not in own or os.geteuid() != 0:
        pytest.skip("needs root and cgroup v1, to make a CPU cgroup")
    name = f"queuety-test-{os.getpid()}"
    folders = {Path(f"/sys/fs/cgroup/{kind}{own[kind]}/{name}").resolve() for kind in ("cpu", "cpuacct")}
    for folder in folders:
        folder.mkdir()
    Path(f"/sys/fs/cgroup/cpu{own['cpu']}/{name}/cpu.cfs_quota_us").write_text("50000")
    yield ("sh", "-c", "".join(f"echo $$ > {folder}/cgroup.procs; " for folder in folders) + 'exec "$@"', "-")
    site.close()
    for folder in folders:
        eventually(lambda folder=folder: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_subprocesses_count_against_a_containers_limit(site, sql, container):
    site.define(COMPUTES)
    site.pool(1, "--concurrency=50", wrapper=container)
    site.dispatch_many("computes_elsewhere", [{}] * 50)
    eventually(lambda: sql.value("SELECT short_of_cpu FROM queuety_workers"))
    throughout(1, lambda: len(site.notes("start")) <= 16)
    site.release()
    site.dispatch_many("other", [{"seconds": 600}] * 50)
    site.await_notes("start", 50, handler="other")
