"""The files are laid out as the kernel's cgroup-v1/memory and cgroup-v2 documents describe them."""

import psutil
import pytest

from queuety.limits.resources.memory import Reading, SystemMemory

MB = 2**20


def cgroup(root, version, path, limit, *, anon=0, cache=0, tmpfs=0, dentries=0):
    anon, cache, tmpfs, dentries = anon * MB, cache * MB, tmpfs * MB, dentries * MB
    usage = anon + cache + tmpfs + dentries
    halves = {"active_file": cache // 2, "inactive_file": cache // 2}
    if version == 2:
        directory = root / "sys/fs/cgroup" / path
        stat = {"anon": anon, "file": cache + tmpfs, "shmem": tmpfs, "slab_reclaimable": dentries, **halves}
        files = {"memory.max": limit * MB if limit else "max", "memory.current": usage}
    else:
        directory = root / "sys/fs/cgroup/memory" / path
        stat = {
            "total_rss": anon,
            "total_cache": cache + tmpfs,
            **{f"total_{k}": v for k, v in halves.items()},
        }
        files = {
            "memory.limit_in_bytes": limit * MB if limit else 9223372036854771712,
            "memory.usage_in_bytes": usage,
        }
        if dentries:  # not every kernel has the file
            files["memory.kmem.usage_in_bytes"] = dentries
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in (files | {"memory.stat": "\n".join(f"{k} {v}" for k, v in stat.items())}).items():
        (directory / name).write_text(f"{value}\n")


def read(root, version, path=""):
    (root / "proc/self").mkdir(parents=True)
    lines = f"0::/{path}\n" if version == 2 else f"5:cpu,cpuacct:/x\n4:memory:/{path}\n0::/\n"
    (root / "proc/self/cgroup").write_text(lines)
    return SystemMemory(root).read()


@pytest.mark.parametrize("version", [1, 2])
class TestCgroups:
    def test_page_cache_is_free(self, tmp_path, version):
        cgroup(tmp_path, version, "", 500, anon=5, cache=490)
        assert read(tmp_path, version).available == 495 * MB

    def test_so_is_the_kernels_cache_of_file_names(self, tmp_path, version):
        cgroup(tmp_path, version, "", 512, anon=100, dentries=408)
        assert read(tmp_path, version).available == 412 * MB

    def test_tmpfs_is_not(self, tmp_path, version):
        cgroup(tmp_path, version, "", 500, anon=5, tmpfs=490)
        assert read(tmp_path, version).available == 5 * MB

    def test_no_limit_means_the_host(self, tmp_path, version):
        cgroup(tmp_path, version, "", None, anon=5)
        reading = read(tmp_path, version)
        assert (reading.contained, reading.total) == (False, psutil.virtual_memory().total)

    def test_the_tightest_limit_above_counts(self, tmp_path, version):
        cgroup(tmp_path, version, "slice", 400, anon=350)
        cgroup(tmp_path, version, "slice/unit", 300, anon=100)
        assert read(tmp_path, version, "slice/unit").available == 50 * MB

    def test_a_container_finds_its_cgroup_at_the_mount(self, tmp_path, version):
        cgroup(tmp_path, version, "", 500, anon=100)
        assert read(tmp_path, version, "kubepods/pod1/abc").available == 400 * MB

    @pytest.mark.parametrize("stat", [None, "", "\nactive_file\ntotal_active_file n/a\n"])
    def test_with_no_figures_of_the_caches_all_usage_counts(self, tmp_path, version, stat):
        cgroup(tmp_path, version, "", 500, anon=100, cache=50)
        (file,) = tmp_path.rglob("memory.stat")
        file.unlink() if stat is None else file.write_text(stat)
        assert read(tmp_path, version) == Reading(350 * MB, 500 * MB, contained=True)

    @pytest.mark.parametrize("usage", [None, ""])
    def test_a_limit_with_no_usage_is_passed_over(self, tmp_path, version, usage):
        cgroup(tmp_path, version, "slice/unit", 300, anon=100)
        (file,) = tmp_path.rglob("memory.current" if version == 2 else "memory.usage_in_bytes")
        file.unlink() if usage is None else file.write_text(usage)
        cgroup(tmp_path, version, "slice", 400, anon=150)
        assert read(tmp_path, version, "slice/unit") == Reading(250 * MB, 400 * MB, contained=True)


def test_a_host_without_cgroups(tmp_path):
    assert not SystemMemory(tmp_path).read().contained


def test_each_log_row_has_what_its_own_job_added(site, sql):
    ids = [site.dispatch("task", {"mb": mb}) for mb in (80, 0, 40)]
    site.run("flush", worker_max_memory=0, worker_prefetch=1)
    added = [sql.logs(job_id)[0]["memory_peak_kb"] / 1024 for job_id in ids]
    assert added == pytest.approx([80, 0, 40], abs=6)
