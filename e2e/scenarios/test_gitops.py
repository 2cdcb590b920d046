"""A pool as tools see it that wait for health. Helm 4 asks kstatus, the library that Flux asks."""

import json

import pytest

from e2e.harness.flows import repeating
from e2e.harness.processes import CommandFailed, run
from support.waiting import until


def test_kstatus_waits_for_a_release_and_does_not_pass_one_that_is_stalled(pool, tmp_path):
    def ship(timeout, **spec):
        manifest = pool.describe(minReplicas=1, **spec)
        (tmp_path / "templates/pool.yaml").write_text(json.dumps(manifest))
        helm = ("helm", f"--namespace={pool.namespace.name}", "upgrade", "--install", pool.name, tmp_path)
        run(*helm, "--wait=watcher", f"--timeout={timeout}s")

    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    ship(90)
    assert pool.status()["pods"] == "1/1"
    (old,) = pool.pods()

    ship(90, env=[{"name": "IMPORT_SECONDS", "value": "2"}])
    assert old not in pool.pods()

    with pytest.raises(CommandFailed, match="Failed"):
        ship(10, image="missing:1", imagePullPolicy="Never")
    assert "ErrImageNeverPull" in pool.condition("Stalled")["message"]


def test_a_pool_stays_ready_while_it_wakes_from_zero(pool):
    def state():
        return tuple(pool.condition(kind)["status"] for kind in ("Ready", "Reconciling", "Stalled"))

    since = pool.create().settle(0).condition("Ready")["lastTransitionTime"]
    until(lambda: not pool.pod_objects())
    with repeating(state, 0.1) as states:
        pool.dispatch("work", 1)
        pool.drained()
        pool.settle(0)
    assert (set(states), pool.condition("Ready")["lastTransitionTime"]) == (
        {("True", "False", "False")},
        since,
    )
