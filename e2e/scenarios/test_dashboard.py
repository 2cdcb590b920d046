"""The dashboard as the chart runs it."""

import secrets

import pytest

from e2e.harness.dashboard import Visitor
from support.waiting import until

SERVICE = "services/queuety-web:http"
PASSWORD = secrets.token_hex(12)


@pytest.fixture
def replicas(site, operator, pool):
    pool.create(minReplicas=1)
    site.namespace.secret("dashboard", url=pool.database.url, ca=site.server.ca, password=PASSWORD)
    refs = {"passwordSecretRef": "password", "database.urlSecretRef": "url", "database.caSecretRef": "ca"}
    operator.install(
        "web.enabled=true,web.replicaCount=2",
        *(f"web.{ref}.name=dashboard,web.{ref}.key={key}" for ref, key in refs.items()),
    )
    pods = site.namespace.list("pods", "labelSelector=app.kubernetes.io/name=queuety-web")
    yield [f"pods/{pod['metadata']['name']}:8080" for pod in pods]
    operator.install()


def test_a_session_holds_on_every_replica_shows_a_pool_and_outlasts_a_rotation(site, pool, replicas):
    (one, other), visitor = replicas, Visitor(site.namespace)
    refusal = visitor.get(SERVICE, "/workers")
    assert (refusal.status, "/login" in refusal.location, pool.name in refusal.text) == (303, True, False)

    assert visitor.sign_in(one, PASSWORD).status == 303
    (pod,) = pool.settle(1).pods()
    until(lambda: pool.reason() == "No job is ready, and minReplicas is 1.")
    until(lambda: pool.reason() in visitor.get(other, "/workers").text)
    page = visitor.get(other, "/workers").text
    assert f"{site.namespace.name}/{pool.name}" in page
    assert pod in page

    database, old_user = pool.database, pool.database.user
    database.use_new_login(f"{old_user}_2")
    site.namespace.secret("dashboard", url=database.url, ca=site.server.ca, password=PASSWORD)
    # A change to a pod has the kubelet renew its files now, and not within a minute.
    site.namespace.kubectl("annotate", other.partition(":")[0], "touched=yes")
    database.server.sql("DROP USER %s", old_user)
    database.server.sql("KILL USER %s", old_user)
    until(lambda: visitor.get(other, "/queues").status == 200)
