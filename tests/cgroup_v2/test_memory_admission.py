from support.waiting import until
from tests.cgroup_v2.container import MB, metric


def deferrals(pool):
    return metric(pool, "queuety_deferrals_total", reason="system_memory")


def test_jobs_that_would_not_fit_together_wait_and_all_complete(site, sql, new_container):
    """Beside the pool and the headroom there is room for two of them, and not for three."""
    container = new_container(megabytes=360)
    sql.profile("holds", ms=1000, mb=100)
    pool = container.pool(4, worker_max_memory=0)
    site.dispatch_many("holds", [{"mb": 100}] * 4)
    until(lambda: len(site.notes("holding")) >= 2)
    # From here on no reservation holds the others back, but only the kernel's figures.
    goal = deferrals(pool) + 6
    until(lambda: deferrals(pool) >= goal or len(site.notes("start")) > 2)
    assert len(site.notes("start")) == 2
    assert sql.count("status = 'pending' AND attempts = 0") == 2

    site.release()
    until(lambda: sql.count("status = 'completed' AND attempts = 1") == 4)
    assert (len(site.notes("start")), site.most_at_once(), container.killed_by_kernel) == (4, 2, 0)


def test_a_job_waits_for_tmpfs_and_not_for_file_cache(site, sql, new_container, shared):
    container = new_container(megabytes=240)
    sql.profile("holds", ms=1000, mb=60)
    pool = container.pool(2, worker_max_memory=0)
    # The kernel keeps the cache of a host's file only while that is open.
    with (shared / "large").open("w+b") as file:
        file.truncate(240 * MB)
        container.run("dd", "of=/dev/null", "bs=1M", "status=none", stdin=file)
        assert container.used > 220 * MB
        site.dispatch("holds", {"mb": 60})
        until(lambda: site.notes("holding") or deferrals(pool))
        assert deferrals(pool) == 0

        in_tmpfs = site.directory / "large"
        container.run("fallocate", "--length=60M", in_tmpfs)
        second = site.dispatch("holds", {"mb": 60})
        until(lambda: deferrals(pool) >= 3 or len(site.notes("start")) > 1)
        assert sql.state(second) == ("pending", 0)
        in_tmpfs.unlink()
        until(lambda: len(site.notes("holding")) >= 2)

    site.release()
    until(lambda: sql.count("status = 'completed' AND attempts = 1") == 2)
    assert (len(site.notes("start")), container.killed_by_kernel) == (2, 0)
