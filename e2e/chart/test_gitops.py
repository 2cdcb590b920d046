"""The chart under other tools. These need Helm and Lua and no cluster, and `e2e/run lint` runs them."""

import json
import shutil

import pytest

from e2e.chart.test_web import CHART, render
from e2e.harness.processes import run


def lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {lua(item)}" for key, item in value.items()) + "}"
    return "{" + ", ".join(map(lua, value)) + "}" if isinstance(value, list) else json.dumps(value)


def status(generation=2, reason="Cause", **held):
    states = {"Ready": True, "Reconciling": False, "Stalled": False} | held
    conditions = [
        {"type": kind, "status": str(holds), "reason": reason, "message": kind}
        for kind, holds in states.items()
    ]
    return {"status": {"observedGeneration": generation, "reason": "Size", "conditions": conditions}}


@pytest.mark.parametrize(
    ("pool", "health"),
    [
        ({}, "Progressing"),
        ({"status": {"observedGeneration": -1}}, "Progressing"),
        (status(generation=1), "Progressing"),
        (status(), "Healthy Size"),
        (status() | {"spec": {"suspend": True}}, "Suspended"),
        (status(Reconciling=True, Ready=False), "Progressing Reconciling"),
        (status(Stalled=True), "Degraded Stalled"),
        (status(Ready=False), "Degraded Ready"),
        (status(Ready=False, reason="Starting"), "Progressing"),
    ],
)
def test_argo_cds_health_check(pool, health):
    """In Lua 5.1 and with no library but the base, as Argo CD runs it."""
    script = f"""
        local check = assert(loadfile("{CHART}/files/argocd-health.lua"))
        local obj = {lua({"metadata": {"generation": 2}, "spec": {}} | pool)}
        local health = setfenv(check, {{obj = obj, ipairs = ipairs}})()
        print(health.status .. " " .. health.message)
    """
    assert run("lua5.1", "-", stdin=script).startswith(health)


def test_a_standby_needs_no_object_that_argo_cd_leaves_out():
    assert not {kind for kind, _ in render(replicaCount=2)} & {"Lease", "Endpoints", "EndpointSlice"}


def test_a_parent_chart_turns_it_on_and_off(tmp_path):
    dependency = {"name": "queuety", "version": "*", "condition": "queuety.enabled"}
    parent = {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    shutil.copytree(CHART, tmp_path / "charts/queuety")
    assert ("Deployment", "queuety") in render(tmp_path, queuety={"enabled": True})
    assert render(tmp_path, queuety={"enabled": False}) == {}
