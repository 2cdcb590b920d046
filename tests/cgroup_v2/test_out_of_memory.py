"""With `memory.oom.group`, the kernel kills every process of a container that runs out of memory."""

import signal

from support.waiting import until
from tests.cgroup_v2.container import MB

LEASE = 8


def start_neighbours(site, sql):
    for handler in ("holds", "grows"):
        sql.profile(handler, ms=1000, mb=5)
    ids = [site.dispatch("holds", {"mb": 5}) for _ in range(2)]
    until(lambda: len(site.notes("holding")) == 2)
    return ids


def test_the_guard_stops_a_job_that_outgrows_the_limit_and_its_neighbours_complete(site, sql, new_container):
    container = new_container(megabytes=200)
    pool = container.pool(3, worker_max_memory=0)
    neighbours = start_neighbours(site, sql)
    culprit = site.dispatch("grows")
    until(lambda: sql.logs(culprit) or container.killed_by_kernel)
    assert container.killed_by_kernel == 0
    stopped = sql.logs(culprit)[0]
    assert (stopped["event"], stopped["error_class"]) == ("retried", "OutOfMemory")
    assert stopped["memory_peak_kb"] * 1024 > 70 * MB

    site.release()
    until(lambda: all(sql.state(job_id) == ("completed", 1) for job_id in (*neighbours, culprit)))
    assert len(site.notes("start", handler="holds")) == 2
    assert (pool.process.poll(), container.killed_by_kernel) == (None, 0)


def test_when_the_kernel_kills_a_container_its_several_jobs_lose_no_attempt(site, sql, new_container):
    """The guard is off, so that the kernel is first, as it can be with one sudden allocation."""
    doomed = new_container(megabytes=160)
    pool = doomed.pool(3, worker_lease=LEASE, worker_max_memory=0, resource_system_memory_awareness=False)
    running = [*start_neighbours(site, sql), site.dispatch("grows")]
    waiting = site.dispatch("holds")
    until(lambda: doomed.is_empty)
    assert (pool.wait(), doomed.figure("memory.events", "oom_group_kill")) == (-signal.SIGKILL, 1)
    assert [sql.state(job_id) for job_id in running] == [("processing", 1)] * 3

    site.release()
    new_container(megabytes=200).pool(1)
    until(lambda: sql.count("status = 'completed'") == 4)
    assert [sql.state(job_id) for job_id in (*running, waiting)] == [("completed", 1)] * 4
    assert [len(site.notes("start", id=job_id)) for job_id in (*running, waiting)] == [2, 2, 2, 1]


def test_a_job_that_ran_alone_in_a_killed_container_loses_an_attempt(site, sql, new_container):
    doomed = new_container(megabytes=200)
    doomed.pool(1, worker_lease=LEASE)
    job_id = site.dispatch("holds")
    until(lambda: site.notes("holding"))
    doomed.kill()

    site.release()
    new_container(megabytes=200).pool(1)
    until(lambda: sql.state(job_id)[0] == "completed")
    assert sql.state(job_id) == ("completed", 2)
    lost, _ = sql.logs(job_id)
    assert (lost["event"], lost["error_class"]) == ("failed", "WorkerLost")
