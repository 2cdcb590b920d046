"""What the chart renders for the dashboard. These need Helm and no cluster, and `e2e/run lint` runs them."""

import json
import shutil

import pytest
import yaml

from e2e.harness.processes import ROOT, CommandFailed, run

CHART = ROOT / "charts/queuety"


def ref(key):
    return {"name": "dashboard", "key": key}


LEAST = {"enabled": True, "passwordSecretRef": ref("password"), "database": {"urlSecretRef": ref("url")}}
INGRESS = {"enabled": True, "host": "jobs.example.com"}


def render(chart=CHART, **values):
    """The objects by kind and name."""
    text = run("helm", "template", "queuety", chart, "--values=-", stdin=json.dumps(values))
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def pod(objects):
    return objects["Deployment", "queuety-web"]["spec"]["template"]


def variables(objects):
    (container,) = pod(objects)["spec"]["containers"]
    return {each["name"]: each.get("value") or each["valueFrom"]["secretKeyRef"] for each in container["env"]}


def test_it_is_off_by_default_and_turning_it_on_changes_nothing_else():
    off, on = render(), render(web=LEAST)
    assert on.keys() - off.keys() == {("Deployment", "queuety-web"), ("Service", "queuety-web")}
    assert {key: on[key] for key in off} == off
    assert render(web={"ingress": INGRESS}) == off


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"passwordSecretRef": {}}, "set web.passwordSecretRef.name"),
        ({"database": {}}, "set web.database.urlSecretRef.name"),
        ({"ingress": {"enabled": True}}, "set web.ingress.host"),
        ({"env": [{"name": "QUEUETY_WEB_PASSWORD", "value": "x"}]}, "may not set QUEUETY_WEB_PASSWORD"),
        ({"passwordSecretRef": {"name": "dashboard"}}, "'key' required"),
        ({"password": "x"}, "'password' not allowed"),
    ],
)
def test_it_refuses_values_that_lack_a_secret_or_hold_one(change, message):
    with pytest.raises(CommandFailed, match=message):
        render(web=LEAST | change)


def test_logins_come_from_secrets_and_the_pod_gets_no_token():
    database = {"urlSecretRef": ref("url"), "passwordSecretRef": ref("db"), "caSecretRef": ref("ca")}
    more = {"viewerPasswordSecretRef": ref("viewer"), "env": [{"name": "TZ", "value": "UTC"}]}
    objects = render(web=LEAST | more | {"database": database | {"tablePrefix": "wp_queuety_"}})
    assert variables(objects) == {
        "QUEUETY_DATABASE_URL_FILE": "/var/run/queuety-login/url",
        "QUEUETY_DATABASE_PASSWORD_FILE": "/var/run/queuety-login/password",
        "QUEUETY_DATABASE_CA": "/var/run/queuety/ca.crt",
        "QUEUETY_TABLE_PREFIX": "wp_queuety_",
        "QUEUETY_WEB_PASSWORD": ref("password"),
        "QUEUETY_WEB_VIEWER_PASSWORD": ref("viewer"),
        "TZ": "UTC",
    }
    spec = pod(objects)["spec"]
    (login,) = (volume["projected"]["sources"] for volume in spec["volumes"] if "projected" in volume)
    assert [source["secret"] for source in login] == [
        {"name": "dashboard", "items": [{"key": "db", "path": "password"}]},
        {"name": "dashboard", "items": [{"key": "url", "path": "url"}]},
    ]
    assert spec["automountServiceAccountToken"] is False
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is True


def test_a_viewers_password_alone_is_enough():
    objects = render(web=LEAST | {"passwordSecretRef": {}, "viewerPasswordSecretRef": ref("viewer")})
    assert "QUEUETY_WEB_PASSWORD" not in variables(objects)


def test_nothing_of_the_operators_selects_its_pods_or_its_service():
    labels = {"app.kubernetes.io/name": "queuety-operator", "team": "shop"}
    objects = render(web=LEAST | {"podLabels": labels}, monitoring={"serviceMonitor": True})
    pods, service = pod(objects)["metadata"]["labels"], objects["Service", "queuety-web"]
    assert service["spec"]["selector"].items() | {("team", "shop")} <= pods.items()
    for selector in (
        objects["Deployment", "queuety"]["spec"]["selector"]["matchLabels"],
        objects["Service", "queuety"]["spec"]["selector"],
        objects["ServiceMonitor", "queuety"]["spec"]["selector"]["matchLabels"],
    ):
        assert not selector.items() <= pods.items()
        assert not selector.items() <= service["metadata"]["labels"].items()
    assert "queuety.io/pool" not in pods


def test_its_pods_are_scheduled_by_their_own_values():
    scheduling = {
        "nodeSelector": {"workload": "tools"},
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"topologyKey": "zone"}],
        "tolerations": [{"key": "spot"}],
        "priorityClassName": "low",
    }
    spec = pod(render(web=LEAST | scheduling))["spec"]
    assert {field: spec[field] for field in scheduling} == scheduling
    assert not scheduling.keys() & pod(render(web=LEAST, **scheduling))["spec"].keys()


def test_the_ingress_leads_to_the_service():
    more = {"className": "nginx", "tlsSecretName": "jobs-tls", "annotations": {"issuer": "ours"}}
    ingress = render(web=LEAST | {"ingress": INGRESS | more})["Ingress", "queuety-web"]
    assert ingress["metadata"]["annotations"] == {"issuer": "ours"}
    assert ingress["spec"]["ingressClassName"] == "nginx"
    assert ingress["spec"]["tls"] == [{"hosts": ["jobs.example.com"], "secretName": "jobs-tls"}]
    (rule,) = ingress["spec"]["rules"]
    assert rule["host"] == "jobs.example.com"
    assert rule["http"]["paths"][0]["backend"]["service"] == {"name": "queuety-web", "port": {"name": "http"}}


def test_the_longest_name_still_differs_from_the_operators():
    services = [name for kind, name in render(web=LEAST, fullnameOverride="q" * 63) if kind == "Service"]
    assert sorted(services) == [f"{'q' * 59}-web", "q" * 63]


def test_it_renders_with_the_reused_values_of_a_chart_that_had_no_dashboard(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "queuety")
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    del values["web"]
    (chart / "values.yaml").write_text(json.dumps(values))
    assert render(chart) == render()

    reused, fresh = render(chart, web=LEAST), render(web=LEAST)
    del pod(fresh)["spec"]["containers"][0]["resources"]
    assert reused == fresh
