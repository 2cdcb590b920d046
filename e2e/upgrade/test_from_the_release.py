"""From the released chart, operator and worker to today's, back and forth again, under load."""

import os

from e2e.harness.flows import repeating
from e2e.harness.kube import Namespace
from e2e.harness.processes import run
from e2e.harness.release import Release
from queuety.db import migrations
from support.waiting import until

RELEASED = f"{os.environ.get('E2E_STATE')}/released/charts/queuety"


def insert(pool, handler, payload="{}"):
    """As the release's app would. Today's needs today's tables."""
    statement = "INSERT INTO queuety_jobs (handler, payload, available_at) VALUES (%s, %s, UTC_TIMESTAMP())"
    pool.database.sql(statement, handler, payload)


def wakes(pool):
    until(lambda: pool.replicas() == 0)
    insert(pool, "work")
    pool.drained()


def pods_and_template(pool):
    return pool.pods(), pool.namespace.get("deployments", pool.name)["spec"]["template"]


def is_served_by(pool, *, todays):
    return ("Stalled" in {each["type"] for each in pool.status()["conditions"]}) == todays


def test_upgrading_and_going_back_interrupt_no_job_touch_no_pod_and_lose_no_field(site):
    operator = Release(Namespace.create(site.namespace.api, "queuety"))
    operator.install("image.tag=released", "replicaCount=2", chart=RELEASED)
    busy, idle = (site.pool(name) for name in ("released", "asleep"))
    # With a drain of one second, any signal to a pod would show.
    busy.create(image="queuety-operator:released", minReplicas=2, maxReplicas=2, drainSeconds=1).settle(2)
    idle.create(image="queuety-operator:released").settle(0)
    insert(busy, "hold")
    jobs = until(lambda: [each["job"] for each in busy.database.runs()])
    before = pods_and_template(busy)

    with repeating(lambda: insert(busy, "work", '{"seconds": 0.2}'), 0.5):
        for pool in (busy, idle):
            run("env", f"QUEUETY_DATABASE_URL={pool.database.outside_url}", "queuety", "migrate")
        applied = busy.database.sql("SELECT MAX(version) AS version FROM queuety_migrations")
        assert applied == [{"version": migrations.VERSION}]
        operator.install("replicaCount=2")
        until(lambda: is_served_by(busy, todays=True))
        wakes(idle)

        newer = {"release": {"canarySeconds": 1}, "database": {"maxConnections": 50}}
        busy.change(**newer)
        idle.change(image="shop-worker:1")
        idle.settle(0)
        spec = busy.settle(2).namespace.get("queuetypools", busy.name)["spec"]

        operator.install("image.tag=released", "replicaCount=2", "crds.install=false", chart=RELEASED)
        until(lambda: is_served_by(busy, todays=False))
        wakes(idle)

        operator.install("replicaCount=2")
        until(lambda: is_served_by(busy, todays=True))
        assert busy.settle(2).namespace.get("queuetypools", busy.name)["spec"] == spec
        assert pods_and_template(busy) == before

    busy.change(minReplicas=0)
    busy.settle(1)
    busy.database.release(*jobs)
    busy.drained()
    for pool in (busy, idle):
        pool.assert_undisturbed()
        pool.delete()
    operator.uninstall()
    run("kubectl", "delete", "crd", "queuetypools.queuety.io")
