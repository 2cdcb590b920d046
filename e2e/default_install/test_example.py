"""The path of the README: the chart with its defaults, the example's image, the example's pool."""

import json
import re

import pytest

from e2e.harness.processes import ROOT, CommandFailed
from e2e.harness.prometheus import Prometheus
from queuety_operator.controller.publisher import FIGURES_SECONDS
from support.waiting import throughout, until


@pytest.fixture(scope="module")
def shop(site, operator):
    pool = site.example_pool().settle(0)
    yield pool
    pool.delete()


def test_a_burst_takes_the_pool_from_zero_to_its_maximum_and_back(shop, operator):
    before = shop.database.count("completed")
    shop.app.dispatch_many("send_receipt", ({"order_id": order} for order in range(2000)))

    until(lambda: operator.metric("queuety_pool_ready_jobs", shop) > 1000)
    until(lambda: shop.status()["readyReplicas"] == 5)
    assert operator.metric("queuety_pool_desired_replicas", shop) == 5
    shop.namespace.kubectl("exec", "deploy/shop", "--", "queuety", "recover")
    header, row = shop.namespace.kubectl("get", "qp", "shop").splitlines()
    assert header.split() == ["NAME", "READY", "PODS", "DESIRED", "BACKLOG", "RUNNING", "AGE", "REASON"]
    assert row.split()[:4] == ["shop", "True", "5/5", "5"]

    shop.drained(timeout=180)
    shop.settle(0)
    assert shop.database.count("completed") == before + 2000
    assert shop.database.sql("SELECT id FROM queuety_jobs WHERE attempts != 1") == []
    assert {event["reason"] for event in shop.events()} == {"ScaledOut", "ScaledIn"}


def test_an_idle_pool_causes_no_write_and_no_warning(shop, operator):
    shop.settle(0)
    until(lambda: shop.reason() == "No job is ready." and not shop.pod_objects())

    def passes_without_a_write(count):
        writes, goal = operator.writes(), operator.metric("queuety_pool_reconciles_total", shop) + count
        until(lambda: operator.metric("queuety_pool_reconciles_total", shop) >= goal)
        return operator.writes() == writes

    assert operator.writes() > 0
    until(lambda: passes_without_a_write(FIGURES_SECONDS + 1))  # the status has its last figures
    assert passes_without_a_write(10)
    assert set(shop.status()) == {
        *("replicas", "readyReplicas", "pods", "desiredReplicas", "backlog", "running"),
        *("reason", "observedGeneration", "conditions", "updatedReplicas", "startSeconds", "secretVersions"),
    }
    pool = shop.namespace.get("queuetypools", "shop")
    assert pool["metadata"]["generation"] == 1
    assert "finalizers" not in pool["metadata"]
    assert not re.search("WARNING|ERROR", operator.log())


def test_commands_reach_a_pool_that_has_no_pods(shop, operator):
    shop.settle(0)
    operator.run(shop, "pause", "default")
    operator.run(shop, "dispatch", "send_receipt", '--payload={"order_id": 1}')
    until(lambda: shop.reason() == "No job can run (1 paused).")
    operator.run(shop, "recover")
    assert "paused" in operator.run(shop, "status")
    throughout(2, lambda: shop.replicas() == 0)

    operator.run(shop, "resume", "default")
    shop.drained()
    with pytest.raises(CommandFailed, match="there is no pool default/shop"):
        operator.namespace.kubectl(
            "exec", "deploy/queuety", "--", "queuety-operator", "run", "default/shop", "status"
        )


def test_every_dashboard_query_and_the_alerts_find_their_data(pool, operator, tmp_path):
    pool.create(minReplicas=1, maxReplicas=1).settle(1)
    dashboard = json.loads((ROOT / "charts/queuety/files/dashboard.json").read_text())
    variables = {"$namespace": pool.namespace.name, "$pool": pool.name, "$__rate_interval": "1m"}
    queries = {
        re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
    counted = {"handler": "fail", "outcome": "buried"}
    until(lambda: operator.metric("queuety_pool_attempts_total", pool, **counted) == 0)
    pool.app.dispatch("fail", {}, max_attempts=1)
    pool.app.dispatch("not_in_the_image", {})
    pool.app.dispatch("nap", {}, queue="misspelt")
    pool.app.dispatch("put_off", {})

    with Prometheus.start(tmp_path) as prometheus:
        prometheus.discover(pool.namespace, operator.namespace)

        def all_answered():
            pool.app.dispatch("nap", {})
            for query in tuple(queries):
                if any(series["value"][1] != "NaN" for series in prometheus.query(query)):
                    queries.remove(query)
            print(queries)
            return not queries

        def alerts():
            return {s["metric"]["alertname"] for s in prometheus.query(f'ALERTS{{pool="{pool.name}"}}')}

        until(all_answered)
        until(lambda: alerts() == {"QueuetyJobsBuried", "QueuetyUnknownHandler", "QueuetyQueueUnserved"})
        failures = f'queuety_pool_attempts_total{{pool="{pool.name}",handler="fail",outcome="buried"}}'
        until(lambda: [series["value"][1] for series in prometheus.query(failures)] == ["1"])
        rules = (ROOT / "charts/queuety/files/alerts.yaml").read_text()
        assert [name for name in re.findall(r"queuety_\w+", rules) if not prometheus.query(name)] == []
