"""Releases judged by their jobs."""

import time

import pytest

from e2e.harness.flows import steady_flow
from support.waiting import until

BROKEN = [{"name": "BROKEN_CHARGE", "value": "1"}]
NEXT = [{"name": "RELEASE", "value": "2"}]


def with_canary(pool, seconds=300):
    return pool.create(minReplicas=1, maxReplicas=3, release={"canarySeconds": seconds}).settle(1)


def canaries(pool):
    return [pod for pod in pool.pod_objects() if "queuety.io/canary" in pod["metadata"]["labels"]]


def ship_a_bad_release(pool):
    """Returns the seconds from its first failure until it was stopped."""
    pool.change(env=BROKEN)
    until(lambda: pool.database.sql("SELECT 1 FROM queuety_logs WHERE event = 'failed'"))
    failed_at = time.monotonic()
    until(lambda: pool.condition("Stalled")["status"] == "True")
    return time.monotonic() - failed_at


def ship_a_good_release(pool):
    """Returns the seconds until it had passed."""
    changed_at = time.monotonic()
    pool.change(env=NEXT)
    assert until(lambda: pool.messages("CanaryPassed")) == [
        "The release goes on, since its jobs have proved it."
    ]
    return time.monotonic() - changed_at


@pytest.mark.long
def test_a_good_release_goes_on_once_proved_and_one_whose_handler_fails_is_stopped(pool, operator):
    with steady_flow(with_canary(pool)):
        ship_a_good_release(pool)
        pool.await_release()
        template = pool.namespace.get("deployments", pool.name)["spec"]["template"]
        assert NEXT[0] in template["spec"]["containers"][0]["env"]
        assert "canary" not in pool.status()

        ship_a_bad_release(pool)
        stalled = pool.condition("Stalled")
        assert stalled["reason"] == "ReleaseStopped"
        assert "charge fails on its canary" in stalled["message"]
        assert "KeyError: 'currency'" in stalled["message"]
        until(lambda: not canaries(pool))

    operator.stop()
    operator.start()
    held = pool.hold(3)
    assert (len(set(held.values())), canaries(pool)) == (3, [])
    assert pool.namespace.get("deployments", pool.name)["spec"]["template"] == template
    assert (pool.condition("Ready")["status"], pool.condition("Stalled")["status"]) == ("True", "True")
    pool.database.release(*held)
    pool.drained()
    assert pool.database.sql("SELECT id FROM queuety_jobs WHERE status != 'completed' OR attempts != 1") == []


def test_a_canary_that_keeps_crashing_stops_the_release_and_one_with_no_jobs_passes_in_time(pool):
    (old,) = with_canary(pool, seconds=3).pods()
    pool.change(app="missing:app")
    until(lambda: pool.condition("Stalled")["reason"] == "ReleaseStopped")
    assert "has crashed 2 times: cannot import the app missing:app" in pool.condition("Stalled")["message"]
    until(lambda: pool.pods() == {old})

    pool.change(app="jobs:app")
    assert pool.settle(1).pods() == {old}

    pool.change(env=NEXT)
    assert "its canary has run for 3 s" in until(lambda: pool.messages("CanaryPassed"))[0]
    assert pool.settle(1).pods() != {old}


def test_a_canary_that_only_fails_is_stopped_though_the_old_pod_is_busy(pool):
    pool.create(minReplicas=1, maxReplicas=1, release={"canarySeconds": 8}).settle(1)
    held = pool.hold(1)
    pool.change(env=BROKEN)
    pool.dispatch("charge", 5)
    until(lambda: "charge has only failed on its canary" in pool.condition("Stalled")["message"])
    pool.database.release(*held)
    pool.drained()
    assert pool.database.count("buried") == 0
