from e2e.harness.pools import settings
from support.waiting import until

TIGHT = {
    "workersPerPod": 4,
    "resources": {"limits": {"memory": "512Mi"}, "requests": {"memory": "128Mi"}},
    "env": settings(WORKER_MAX_MEMORY=256),
}


def test_four_workers_share_a_limit_that_fits_two_jobs(pool):
    pool.create(minReplicas=1, maxReplicas=1, **TIGHT).settle(1)
    pods = pool.pods()

    pool.dispatch("allocate", 20, megabytes=200, seconds=0.5)
    pool.drained(timeout=180)

    # A job that the kernel or the guard killed would have run twice, or not to its end.
    pool.assert_undisturbed()
    assert len(pool.database.runs()) == 20
    assert (pool.pods(), pool.restarts()) == (pods, 0)


def test_jobs_that_wait_for_memory_add_pods(pool):
    pool.create(minReplicas=1, **TIGHT).settle(1)

    # One pod has workers for all three, and memory for two at most.
    jobs = [pool.app.dispatch("hold", {"megabytes": 200}) for _ in range(3)]
    until(lambda: len(pool.database.runs()) == 3)
    assert len({run["pod"] for run in pool.database.runs()}) > 1

    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()
