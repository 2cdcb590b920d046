"""Pools whose workers run many jobs at once."""

from support.waiting import throughout, until


def test_waiting_jobs_fill_one_pod_before_a_second_starts(pool):
    pool.create(minReplicas=1, concurrency=10).settle(1)

    first = pool.hold(10)
    until(lambda: pool.reason() == "10 running and 0 ready jobs need 10 slots in 1 worker.")
    assert set(first.values()) == pool.pods()
    assert not [event for event in pool.events() if "From 1 to" in event["message"]]

    second = pool.hold(1)
    assert set(second.values()).isdisjoint(first.values())
    assert pool.replicas() == 2

    pool.database.release(*first, *second)
    pool.drained()
    pool.assert_undisturbed()


def test_computing_jobs_add_pods_and_keep_them_while_they_run(pool):
    resources = {"limits": {"cpu": "400m"}, "requests": {"cpu": "10m"}}
    pool.create(minReplicas=1, maxReplicas=3, concurrency=50, resources=resources).settle(1)

    # One worker has slots for all of them.
    jobs = [pool.app.dispatch("compute", {}) for _ in range(30)]
    until(lambda: len({run["pod"] for run in pool.database.runs()}) == 3)
    # In one step, and not a pod at a time.
    assert [event for event in pool.events() if "From 1 to 3 pods" in event["message"]]

    pool.database.sql("DELETE FROM queuety_jobs WHERE status = 'pending'")
    until(lambda: "and 0 ready jobs" in pool.reason() and "3 workers are short of CPU" in pool.reason())
    throughout(3, lambda: pool.status()["desiredReplicas"] == 3)
    assert len(pool.database.runs()) < 15

    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()
