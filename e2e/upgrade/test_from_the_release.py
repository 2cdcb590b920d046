"""From the released chart, operator and worker to today's, under load. The schema goes first."""

import os

from e2e.harness.kube import Namespace
from e2e.harness.processes import run
from e2e.harness.release import Release
from queuety.db import migrations
from support.waiting import until


def test_upgrading_the_chart_interrupts_no_job_and_touches_no_pod(site):
    operator = Release(Namespace.create(site.namespace.api, "queuety"))
    operator.install("image.tag=released", chart=f"{os.environ['E2E_STATE']}/released/charts/queuety")
    pool = site.pool("released").create(
        image="queuety-operator:released", minReplicas=2, maxReplicas=3, drainSeconds=1
    )
    pool.settle(2).change(maxReplicas=2)
    # As the release's app would. Today's needs today's tables.
    insert = "INSERT INTO queuety_jobs (handler, payload, available_at) VALUES (%s, %s, UTC_TIMESTAMP())"
    pool.database.sql(insert, "hold", "{}")
    jobs = until(lambda: [each["job"] for each in pool.database.runs()])
    for _ in range(40):
        pool.database.sql(insert, "work", '{"seconds": 0.3}')
    pods, template = pool.pods(), pool.namespace.get("deployments", pool.name)["spec"]["template"]

    run("env", f"QUEUETY_DATABASE_URL={pool.database.outside_url}", "queuety", "migrate")
    operator.install("replicaCount=2")
    until(lambda: pool.condition("Progressing")["reason"] == "Finished")
    assert (pool.pods(), pool.namespace.get("deployments", pool.name)["spec"]["template"]) == (pods, template)
    applied = pool.database.sql("SELECT MAX(version) AS version FROM queuety_migrations")
    assert applied == [{"version": migrations.VERSION}]

    pool.change(minReplicas=0)
    pool.settle(1)
    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()

    pool.delete()
    operator.uninstall()
    run("kubectl", "delete", "crd", "queuetypools.queuety.io")
