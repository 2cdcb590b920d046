"""The app is never locked out of its database, whatever the pools go through."""

from contextlib import contextmanager

import pytest

from e2e.harness.flows import app_client, repeating
from support.waiting import until


@contextmanager
def max_connections(server, most):
    server.sql("SET GLOBAL max_connections = %s", most)
    try:
        yield
    finally:
        server.sql("SET GLOBAL max_connections = 500")


def database(pool, **fields):
    """The test app's jobs open a connection each, so a pod may open 6."""
    return {"urlSecretRef": {"name": pool.name, "key": "url"}, "connectionsPerSlot": 1, **fields}


def existing(pool):
    return sum(pod["status"]["phase"] not in ("Succeeded", "Failed") for pod in pool.pod_objects())


def long_jobs_a_burst_and_a_release(pool):
    """On a server of 30 connections. Returns each answer that the app got, and each count of the pods."""
    pool.create(maxReplicas=20, database=database(pool)).settle(0)
    with (
        max_connections(pool.database.server, 30),
        app_client(pool.database) as answers,
        repeating(lambda: existing(pool), 0.2) as pods,
    ):
        long_jobs = [pool.app.dispatch("hold", {}) for _ in range(12)]
        until(lambda: len(pool.database.runs()) >= 3)
        until(lambda: pool.condition("ConnectionsAvailable")["reason"] == "ServerFull")
        pool.dispatch("work", 400, seconds=2)
        pool.database.release(*long_jobs)
        until(lambda: len(pool.database.runs()) > 15)

        old = pool.pods()
        pool.change(env=[{"name": "RELEASE", "value": "2"}])
        until(lambda: pool.condition("Progressing")["status"] == "True")
        pool.await_release(180)
        assert not pool.pods() & old
        until(lambda: len(pool.pods()) >= 3)
    assert pool.database.sql("SELECT id FROM queuety_jobs WHERE attempts > 1") == []
    return answers, pods


@pytest.mark.long
def test_the_app_is_never_refused_through_long_jobs_a_burst_and_a_release(pool):
    answers, pods = long_jobs_a_burst_and_a_release(pool)
    assert all(answers)
    assert max(pods) <= 27 // 6
    assert "minReadySeconds" not in pool.namespace.get("deployments", pool.name)["spec"]


def test_a_pools_own_budget_holds_while_an_evicted_pod_drains(pool, operator):
    pool.create(database=database(pool, maxConnections=12)).settle(0)
    jobs = [pool.app.dispatch("hold", {}) for _ in range(4)]
    until(lambda: len(pool.database.runs()) == 2)
    until(lambda: pool.reason() == "The pool wants 4 pods, but maxConnections has room for 2.")
    assert pool.condition("ConnectionsAvailable")["reason"] == "PoolBudget"
    assert operator.metric("queuety_pool_reserved_connections", pool) == 12

    evicted = pool.database.runs()[0]
    pool.namespace.kubectl("delete", "pod", evicted["pod"], "--wait=false")
    until(lambda: (pool.replicas(), existing(pool)) == (1, 2))
    assert "beside pods that are draining" in until(lambda: "beside" in pool.reason() and pool.reason())
    assert len(pool.database.runs()) == 2
    pool.database.release(evicted["job"])
    until(lambda: pool.replicas() == 2)

    pool.database.release(*jobs)
    pool.drained()


def test_a_busy_pool_gives_way_to_another_on_its_server(new_pool):
    busy, other = new_pool(), new_pool()
    for pool in (busy, other):
        pool.create(maxReplicas=20, database=database(pool)).settle(0)
    with max_connections(busy.database.server, 30), app_client(busy.database) as answers:
        busy.dispatch("work", 500, seconds=0.5)
        until(lambda: busy.status()["readyReplicas"] >= 3)
        other.dispatch("work", 3)
        other.drained()
    assert all(answers)


@pytest.mark.parametrize("canary_seconds", [0, 10])
def test_a_release_of_which_no_pod_would_fit_leaves_the_old_pods_working(pool, canary_seconds):
    limits = database(pool, maxConnections=30)
    pool.create(maxReplicas=3, database=limits, release={"canarySeconds": canary_seconds}).settle(0)
    pool.change(env=[{"name": "QUEUETY_WORKER_CONCURRENCY", "value": "150"}])
    until(lambda: pool.condition("Stalled")["reason"] == "NoRoomForRelease")
    pool.database.release(*pool.hold(3))
    pool.change(env=[{"name": "QUEUETY_WORKER_CONCURRENCY", "value": "2"}])
    pool.await_release()
    pool.assert_undisturbed()
