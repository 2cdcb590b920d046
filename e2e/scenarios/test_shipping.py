"""A pool says whether a release or a rotation has finished, and none gets stuck or repeats a job."""

import pytest

from e2e.harness.pools import TEST_APP
from e2e.harness.processes import CommandFailed
from queuety.admin.health import verdict
from support.waiting import throughout, until

NEXT = [{"name": "RELEASE", "value": "2"}]


def test_an_idle_old_pod_makes_room_in_a_full_quota(pool):
    # Only this pool's pods have the class, so the quota spares the operator.
    namespace, metadata = pool.namespace, {"name": pool.name}
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [pool.name]}
    quota = {"hard": {"pods": "2"}, "scopeSelector": {"matchExpressions": [scope]}}
    namespace.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": 0},
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": quota},
    )
    pool.create(
        minReplicas=2,
        maxReplicas=2,
        template={"spec": TEST_APP["template"]["spec"] | {"priorityClassName": pool.name}},
    )
    pool.settle(2)
    ((job, busy),) = pool.hold(1).items()
    (idle,) = pool.pods() - {busy}

    pool.change(env=NEXT)
    until(lambda: idle not in pool.pods())
    until(lambda: pool.status()["updatedReplicas"])
    pool.database.release(job)
    pool.await_release()

    assert not pool.settle(2).pods() & {busy, idle}
    assert len(pool.messages("MakingRoom")) == 1
    assert [run["finished"] for run in pool.database.runs()] == [True]
    assert namespace.get("deployments", pool.name)["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_a_rotation_is_finished_only_when_no_pod_has_the_old_login(pool):
    def served():
        return pool.status()["secretVersions"][pool.name]

    database, old_user = pool.database, pool.database.user
    pool.create(minReplicas=1, maxReplicas=1).settle(1)
    ((job, old_pod),) = pool.hold(1).items()
    before = served()

    database.use_new_login(f"{old_user}_2")
    pool.namespace.secret(pool.name, url=database.url)
    pool.change(
        maxReplicas=1, drainSeconds=300, scaling={"targetLatencySeconds": 1}
    )  # spares the wait for the next look
    version = pool.namespace.get("secrets", pool.name)["metadata"]["resourceVersion"]
    until(lambda: pool.condition("Progressing")["reason"] == "OldPodsDraining")
    throughout(2, lambda: served() == before)
    assert old_pod not in pool.pods()
    assert pool.messages("LoginChanged")

    database.release(job)
    pool.namespace.kubectl(
        "wait", f"qp/{pool.name}", f"--for=jsonpath={{.status.secretVersions.{pool.name}}}={version}"
    )
    database.server.sql("DROP USER %s", old_user)
    database.server.sql("KILL USER %s", old_user)
    assert (database.job(job)["status"], len(database.runs())) == ("completed", 1)


def test_a_broken_release_fails_the_wait_says_why_and_is_not_undone_on_the_deployment(pool, operator):
    def says(words):
        until(lambda: words in pool.condition("Progressing")["message"])
        assert (pool.condition("Progressing")["status"], pool.status()["updatedReplicas"]) == ("True", 1)

    pool.create(minReplicas=1, maxReplicas=1).settle(1)
    pool.change(image="missing:1", imagePullPolicy="Never")
    with pytest.raises(CommandFailed, match="timed out"):
        pool.await_release(3)
    says("ErrImageNeverPull")
    (concern,) = until(lambda: [each for each in verdict(pool.app.queues.overview()) if each.cause == "pool"])
    assert "ErrImageNeverPull" in concern.text
    until(
        lambda: operator.metric("queuety_pool_concerns", pool, cause="pool", severity="problem", handler="")
    )

    pool.namespace.kubectl("rollout", "undo", f"deploy/{pool.name}")
    (message,) = until(lambda: pool.messages("DeploymentRestored"))
    assert f"change the pool {pool.name}" in message

    pool.change(image=TEST_APP["image"], env=[{"name": "IMPORT_SECONDS", "value": pool.database.password}])
    until(
        lambda: (
            "ValueError: could not convert string to float: '***' (/app/jobs.py"
            in pool.condition("Ready")["message"]
        )
    )
    says("cannot import the app jobs:app")
    assert operator.metric("queuety_pool_condition", pool, condition="Ready", reason="PodsFailing") == 0

    pool.change(env=NEXT)
    pool.await_release()


def test_a_queue_that_a_release_leaves_behind_is_named(pool, operator):
    pool.create(minReplicas=1, maxReplicas=1).settle(1)
    pool.change(queues=["defualt"])
    pool.await_release()
    pool.dispatch("work", 40)

    (message,) = until(lambda: pool.messages("QueueUnserved"))
    assert message.startswith("The queue default has 40 ready jobs")
    said = operator.run(pool, "status")
    assert "default: no worker serves it" in said
    assert "QueuetyPool's queues" in said
    assert "unknown handler" not in said
