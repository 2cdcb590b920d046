"""What the API server refuses, and what only the operator can find wrong."""

import json

import pytest

from e2e.harness.pools import TEST_APP, settings
from e2e.harness.processes import CommandFailed
from support.waiting import until

URL = "mysql://shop@mysql/shop"
VALID = {"image": "shop-worker:1", "database": {"url": URL}}
REFUSED = [
    ({"minReplicas": 3, "maxReplicas": 2}, "minReplicas must not be above maxReplicas"),
    ({"image": None}, "exactly one of image and targetRef"),
    ({"targetRef": {"name": "php"}}, "exactly one of image and targetRef"),
    ({"image": None, "targetRef": {"name": "php"}, "app": "a:b"}, "with targetRef only replicas are set"),
    ({"database": {}}, "exactly one of url and urlSecretRef"),
    ({"database": {"url": "mysql://shop:hunter2@mysql/shop"}}, "must not hold a password"),
    ({"database": {"url": "mysql://me@server:a/b@mysql/shop"}}, "must not hold a password"),
    ({"database": {"url": URL, "tablePrefix": "a`b"}}, "tablePrefix"),
    ({"database": {"urlSecretRef": {"name": "../other/db", "key": "url"}}}, "urlSecretRef.name"),
    ({"queues": ["a,b"]}, "queues"),
    ({"queues": ["a", "a"]}, "named twice"),
    ({"workersPerPod": 0}, "workersPerPod"),
    ({"concurrency": 0}, "concurrency"),
    ({"concurrency": 1001}, "concurrency"),
    ({"concurrency": 1.5}, "concurrency"),
    ({"concurrency": 5, "env": settings(WORKER_CONCURRENCY=9)}, "remove that variable from env"),
    ({"staleTimeoutSeconds": 0}, "staleTimeoutSeconds"),
    ({"staleTimeoutSeconds": 5, "env": settings(STALE_TIMEOUT=9)}, "remove that variable from env"),
    ({"protectJobs": "yes"}, "protectJobs"),
    ({"protectJobs": True, "image": None, "targetRef": {"name": "php"}}, "does not go with targetRef"),
    ({"release": {"canarySeconds": -1}}, "canarySeconds"),
    ({"release": {"canarySeconds": "5m"}}, "canarySeconds"),
    ({"release": {"canarySeconds": 9}, "image": None, "targetRef": {"name": "php"}}, "a canary needs pods"),
    ({"database": {"url": URL, "maxConnections": 0}}, "maxConnections"),
    ({"database": {"url": URL, "maxConnections": 4}}, "too low for one pod"),
    ({"database": {"url": URL, "maxConnections": 16, "connectionsPerSlot": 1}, "concurrency": 10}, "too low"),
    ({"database": {"url": URL, "connectionsPerSlot": -1}}, "connectionsPerSlot"),
    ({"env": settings(CANARY="abcdef0")}, "the operator sets this variable"),
    ({"scaling": {"idleGraceSeconds": -1}}, "idleGraceSeconds"),
    ({"env": settings(DATABASE_URL=URL)}, "the operator sets this variable"),
]


def submit(namespace, spec, name="trial"):
    pool = {"apiVersion": "queuety.io/v1alpha1", "kind": "QueuetyPool", "metadata": {"name": name}}
    pool["spec"] = {key: value for key, value in spec.items() if value is not None}
    return json.loads(
        namespace.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=json.dumps(pool))
    )


def test_the_api_server_refuses_a_pool_that_makes_no_sense(site, operator):
    for change, complaint in REFUSED:
        with pytest.raises(CommandFailed, match=complaint):
            submit(site.namespace, VALID | change)
    with pytest.raises(CommandFailed, match="at most 63 characters"):
        submit(site.namespace, VALID, name="x" * 64)


def test_the_api_server_takes_concurrency_in_each_of_its_forms(site, operator):
    for change in (
        {"concurrency": 1000, "env": settings(LOG_LEVEL="debug")},
        {"env": settings(WORKER_CONCURRENCY=9)},
        {"concurrency": 5, "image": None, "targetRef": {"name": "theirs"}},
    ):
        assert submit(site.namespace, VALID | change)["spec"].get("concurrency") == change.get("concurrency")


def test_the_api_server_fills_in_the_defaults(site, operator):
    url = "mysql://shop@mysql:3306/shop"
    assert submit(site.namespace, VALID | {"database": {"url": url}})["spec"] == {
        "image": "shop-worker:1",
        "database": {"url": url, "tablePrefix": "queuety_", "migrate": True},
        "queues": ["default"],
        "minReplicas": 1,
        "maxReplicas": 10,
        "workersPerPod": 1,
        "scaling": {"intervalSeconds": 1, "targetLatencySeconds": 30},
        "drainSeconds": 300,
        "suspend": False,
    }


def test_a_template_that_kubernetes_rejects_is_reported_until_it_is_mended(pool):
    pool.create(minReplicas=1)
    pool.change(template={"spec": {"nodeSelectr": {"disk": "ssd"}}})
    until(lambda: pool.condition("Ready")["reason"] == "DeploymentRejected")
    assert "nodeSelectr" in pool.condition("Ready")["message"]

    pool.change(template={"spec": {"nodeSelectr": None}})
    pool.settle(1)


def test_a_missing_secret_is_reported_until_it_is_made(pool):
    pool.create(database={"urlSecretRef": {"name": f"{pool.name}-late", "key": "url"}})
    until(lambda: f"the Secret {pool.name}-late does not exist" in pool.condition("Ready")["message"])

    pool.namespace.secret(f"{pool.name}-late", url=pool.database.url)
    pool.settle(0)


def test_kubectl_apply_removes_a_default_and_the_pod_works_under_an_assigned_user_id(pool):
    assigned = {"runAsUser": 1000680000, "runAsGroup": "<remove>"}
    pool.create(
        template={"spec": TEST_APP["template"]["spec"] | {"securityContext": assigned}}, minReplicas=1
    )
    pool.settle(1)

    (pod,) = pool.pod_objects()
    until(lambda: "tmp" in pool.pod_objects()[0]["metadata"]["annotations"].values())  # as safe to evict
    assert "runAsGroup" not in pod["spec"]["securityContext"]
    who = "import getpass, os; print(os.getuid(), getpass.getuser(), os.path.expanduser('~'))"
    answer = pool.namespace.kubectl("exec", pod["metadata"]["name"], "--", "python", "-c", who)
    assert answer.split() == ["1000680000", "queuety", "/tmp"]
    pool.dispatch("work", 1)
    until(lambda: pool.database.count("completed") == 1)
