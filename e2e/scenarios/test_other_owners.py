"""Deployments that the pool does not own, and owners that the pool does not know."""

from support.waiting import throughout, until


def foreign_deployment(name):
    """Stands in for PHP's workers: pods that say nothing to the database."""
    container = {
        "name": "php",
        "image": "shop-worker:1",
        "command": ["sleep", "infinity"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "containers": [container],
        "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def test_target_ref_sets_replicas_and_nothing_else(new_pool, operator):
    pool, second = new_pool(), new_pool()
    target = f"{pool.name}-php"

    def deployment():
        return pool.namespace.get("deployments", target)

    pool.create(targetRef={"name": target})
    until(lambda: pool.condition("Ready")["reason"] == "TargetMissing")
    pool.namespace.apply(foreign_deployment(target))
    original = deployment()["spec"]
    until(lambda: "queuety migrate" in pool.condition("Ready")["message"])
    assert deployment()["spec"]["replicas"] == 0

    operator.run(pool, "migrate")
    pool.dispatch("App\\Jobs\\Resize", 3)
    until(lambda: deployment()["spec"]["replicas"] == 3)

    pool.database.sql(
        "UPDATE queuety_jobs SET reserved_at = UTC_TIMESTAMP(),"
        " status = IF(id = 1, 'processing', 'completed')"
    )
    until(lambda: "once no job runs" in pool.reason())
    throughout(2, lambda: deployment()["spec"]["replicas"] == 3)

    second.create(targetRef={"name": target}, minReplicas=5)
    until(lambda: f"The pool {pool.name} already scales" in second.condition("Ready")["message"])
    second.delete()

    pool.database.sql("UPDATE queuety_jobs SET status = 'completed'")
    until(lambda: deployment()["spec"] == original)
    assert "ownerReferences" not in deployment()["metadata"]


def test_a_deployment_of_the_same_name_is_left_alone(pool):
    pool.namespace.apply(foreign_deployment(pool.name))
    pool.create(minReplicas=1)

    until(lambda: pool.condition("Ready")["reason"] == "Conflict")
    deployment = pool.namespace.get("deployments", pool.name)
    assert deployment["spec"]["replicas"] == 0
    assert deployment["spec"]["template"]["spec"]["containers"][0]["name"] == "php"


def test_an_autoscaler_on_the_same_deployment_is_reported_and_not_fought(pool):
    pool.create(minReplicas=1).settle(1)

    pool.namespace.kubectl("autoscale", f"deploy/{pool.name}", "--min=2", "--max=3")
    until(lambda: f"HorizontalPodAutoscaler {pool.name}" in pool.condition("Ready")["message"])
    until(lambda: pool.replicas() == 2)
    throughout(3, lambda: pool.replicas() == 2)
    assert "Conflict" in {event["reason"] for event in pool.events()}

    pool.namespace.kubectl("delete", "hpa", pool.name)
    pool.change(maxReplicas=4)  # spares the wait for the next full reading
    pool.settle(1)


def test_a_deployment_that_is_edited_or_deleted_is_restored(pool):
    pool.create(minReplicas=1).settle(1)

    def image():
        deployment = pool.namespace.get("deployments", pool.name)
        return deployment and deployment["spec"]["template"]["spec"]["containers"][0]["image"]

    pool.namespace.kubectl("set", "image", f"deploy/{pool.name}", "worker=queuety-operator:e2e")
    until(lambda: image() == "shop-worker:1")
    pool.namespace.kubectl("delete", "deploy", pool.name)
    until(lambda: image() == "shop-worker:1")
