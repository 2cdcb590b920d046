"""Scaling in never interrupts a job. With a drain of one second, any signal would show."""

import random
import threading

import pytest

from support.waiting import throughout, until

COST = "controller.kubernetes.io/pod-deletion-cost"


def retiring(pool):
    rows = pool.database.sql("SELECT pod FROM queuety_workers WHERE retiring_until > UTC_TIMESTAMP()")
    return {row["pod"] for row in rows} & pool.pods()


def two_busy_pods_one_retiring(pool):
    """Returns the pod of each job, and the job of the pod that is retiring."""
    pool.create(maxReplicas=2, drainSeconds=1).settle(0)
    jobs = pool.hold(2)
    pool.settle(2)
    pool.change(maxReplicas=1)
    (pod,) = until(lambda: retiring(pool))
    until(lambda: "once 1 retiring pod is idle" in pool.reason())
    return jobs, next(job for job in jobs if jobs[job] == pod)


@pytest.mark.long
@pytest.mark.timeout(600)  # it starts dozens of pods, which takes a busy machine six minutes
def test_twenty_scale_ins_among_short_and_long_jobs_interrupt_none(pool):
    pool.create(maxReplicas=4, drainSeconds=1, scaling={"idleGraceSeconds": 0}).settle(0)
    chance = random.Random(1)

    def scale_ins():
        return sum(event["reason"] == "ScaledIn" for event in pool.events())

    goal, longest = scale_ins() + 20, {}
    while scale_ins() < goal:
        # One job outlasts each wave, in whichever pod takes it. The others end at any moment.
        previous, longest = longest, pool.hold(1)
        for seconds in (chance.uniform(3, 5), chance.uniform(0.5, 2), 0.1, 0.1, 0.1):
            pool.app.dispatch("work", {"seconds": seconds})
        until(lambda: pool.replicas() == 4)
        until(lambda: pool.replicas() < 4)
        pool.database.release(*previous)
        pool.dispatch("work", 2, seconds=chance.uniform(0, 0.5))
        until(lambda: pool.replicas() == 1)
    pool.database.release(*longest)

    pool.drained()
    pool.assert_undisturbed()


def test_the_idle_pods_go_and_the_busy_ones_get_no_signal(pool):
    pool.create(minReplicas=4, drainSeconds=1).settle(4)
    jobs = pool.hold(4)
    # The newest pods keep their jobs: left to itself, Kubernetes tends to delete those first.
    by_age = sorted(pool.pod_objects(), key=lambda pod: pod["metadata"]["creationTimestamp"])
    busy = {pod["metadata"]["name"] for pod in by_age[2:]}
    pool.database.release(*(job for job in jobs if jobs[job] not in busy))

    pool.change(minReplicas=0)
    pool.settle(2)
    assert pool.pods() == busy

    pool.database.release(*jobs)
    pool.settle(0)
    pool.assert_undisturbed()


def test_a_trickle_that_leaves_no_pod_idle_for_long_still_lets_the_pool_shrink(pool):
    scaling = {"targetLatencySeconds": 30}
    pool.create(minReplicas=4, workersPerPod=4, drainSeconds=1, scaling=scaling).settle(4)
    stop = threading.Event()

    def trickle():
        while not stop.wait(0.25):
            pool.app.dispatch("work", {"seconds": 0.3})

    dispatcher = threading.Thread(target=trickle)
    dispatcher.start()
    try:
        until(lambda: len({run["pod"] for run in pool.database.runs()}) > 1)
        pool.change(minReplicas=0)
        until(lambda: pool.replicas() == 1)
    finally:
        stop.set()
        dispatcher.join()

    pool.drained()
    pool.assert_undisturbed()


def test_a_restart_in_the_middle_finishes_the_scale_in(pool, operator):
    jobs, last = two_busy_pods_one_retiring(pool)

    operator.stop()
    pool.database.release(last)
    operator.start()

    pool.settle(1)
    assert pool.pods() == set(jobs.values()) - {jobs[last]}
    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()


def test_a_retiring_pod_claims_nothing_until_demand_returns_and_then_is_used_again(pool):
    pool.create(minReplicas=2, maxReplicas=2, workersPerPod=2, drainSeconds=1).settle(2)
    pods, jobs = pool.pods(), pool.hold(4)
    pool.change(suspend=True)
    until(lambda: retiring(pool) == pods and "once 2 retiring pods are idle" in pool.reason())
    first_of_each = {pod: job for job, pod in jobs.items()}.values()
    throughout(3, lambda: pool.pods() == pods)  # more than a heartbeat, so both have seen the mark

    pool.database.release(*first_of_each)
    late = pool.app.dispatch("work", {})
    until(lambda: pool.database.count("processing") <= 2)
    throughout(2, lambda: pool.database.job(late)["status"] == "pending")

    pool.change(suspend=False)
    until(lambda: pool.database.job(late)["status"] == "completed")
    assert pool.pods() == pods

    pool.change(suspend=True)
    pool.database.release(*jobs)
    pool.settle(0)
    pool.assert_undisturbed()


def test_a_chosen_pod_that_survives_because_kubernetes_took_another_is_used_again(pool):
    pool.create(minReplicas=2, maxReplicas=2).settle(2)
    chosen, other = sorted(pool.pods())
    # A cost that someone else has set, lower than any of the operator's.
    pool.namespace.kubectl("annotate", "pod", other, f"{COST}=-2147483647")

    pool.change(minReplicas=1)
    pool.settle(1)
    assert pool.pods() == {chosen}
    until(lambda: pool.namespace.get("pods", other) is None)

    pool.dispatch("work", 1)
    pool.drained()
    assert [run["pod"] for run in pool.database.runs()] == [chosen]
    until(lambda: COST not in pool.namespace.get("pods", chosen)["metadata"]["annotations"])
