import msgspec
import pytest

from queuety.settings import Settings, misspelt
from queuety_operator.planning import manifests
from queuety_operator.planning.manifests import Rollout
from queuety_operator.planning.spec import DatabaseSpec, PoolSpec, ReleaseSpec, ScalingSpec
from tests.kubernetes_operator.builders import SCHEMA, pool


def template(**spec):
    return manifests.deployment(pool(**spec), Rollout("digest"), replicas=1)["spec"]["template"]


def container(**spec):
    return template(**spec)["spec"]["containers"][0]


def environment(**spec):
    return {
        variable["name"]: variable.get("value", "from elsewhere") for variable in container(**spec)["env"]
    }


def test_the_operator_reads_every_field_of_the_crd_and_no_other():
    spec = SCHEMA["spec"]["properties"]
    for shape, fields in (
        (PoolSpec, spec),
        (DatabaseSpec, spec["database"]["properties"]),
        (ReleaseSpec, spec["release"]["properties"]),
        (ScalingSpec, spec["scaling"]["properties"]),
    ):
        assert {field.encode_name for field in msgspec.structs.fields(shape)} == set(fields)


def test_kubectl_explain_describes_every_field():
    def undescribed(schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from undescribed(field) if field.get("description") else [name]

    assert [*undescribed(SCHEMA["spec"]), *undescribed(SCHEMA["status"])] == []


def test_the_worker_understands_every_variable_that_it_is_given():
    secret = {"name": "db", "key": "key"}
    database = {
        "urlSecretRef": secret,
        "passwordSecretRef": secret,
        "caSecretRef": secret,
        "tablePrefix": "wp_",
    }
    variables = environment(app="shop:app", drainSeconds=40, database=database)

    settings = Settings.load(variables)
    assert list(misspelt(variables)) == []
    assert (settings.app, settings.table_prefix, settings.pool) == ("shop:app", "wp_", "store/shop")
    assert settings.pod_template == manifests.template_key(
        pool(app="shop:app", drainSeconds=40, database=database)
    )
    assert (
        settings.worker_shutdown_timeout
        == 40
        < template(drainSeconds=40)["spec"]["terminationGracePeriodSeconds"]
    )


def test_names_are_not_expanded_by_the_kubelet():
    assert "--queue=$$(QUEUETY_DATABASE_URL),b" in container(queues=["$(QUEUETY_DATABASE_URL)", "b"])["args"]


def test_sizes_change_no_pod_and_a_new_image_is_a_new_catalog():
    assert template(minReplicas=3, maxReplicas=7, suspend=True, scaling={"intervalSeconds": 5}) == template()
    keys = {manifests.template_key(other) for other in (pool(), pool(image="shop:2"), pool("other"))}
    assert len(keys) == 3


def test_a_template_adds_to_the_pod_and_cannot_take_it_out_of_the_pool():
    pod = template(
        template={
            "metadata": {"labels": {"team": "shop", manifests.POOL_LABEL: "other"}},
            "spec": {
                "securityContext": {"runAsUser": None},
                "containers": [
                    {"name": "proxy", "image": "proxy:1"},
                    {"name": "worker", "volumeMounts": [{"name": "tmp", "mountPath": "/var/cache"}]},
                ],
            },
        }
    )

    worker, proxy = pod["spec"]["containers"]
    assert (worker["image"], proxy["image"]) == ("shop:1", "proxy:1")
    assert [mount["mountPath"] for mount in worker["volumeMounts"]] == ["/tmp", "/var/cache"]
    assert {"team": "shop", manifests.POOL_LABEL: "shop"}.items() <= pod["metadata"]["labels"].items()
    assert "runAsUser" not in pod["spec"]["securityContext"]
    assert pod["spec"]["securityContext"]["runAsNonRoot"]


def test_a_default_is_removed_without_a_null_which_kubectl_apply_would_strip():
    worker = {"name": "worker", "livenessProbe": "<remove>"}
    pod = template(template={"spec": {"shareProcessNamespace": "<remove>", "containers": [worker]}})["spec"]
    assert template()["spec"].keys() - pod.keys() == {"shareProcessNamespace"}
    assert container().keys() - pod["containers"][0].keys() == {"livenessProbe"}


def test_a_user_id_in_the_template_holds_where_the_cluster_would_assign_one():
    shop = pool(template={"spec": {"securityContext": {"runAsUser": 1000}}})
    pod = manifests.deployment(shop, Rollout(""), replicas=1, user_id=None)["spec"]["template"]["spec"]
    assert pod["securityContext"]["runAsUser"] == 1000


@pytest.mark.parametrize(
    ("base", "over", "merged"),
    [
        ({"args": ["a"]}, {"args": ["b"]}, {"args": ["b"]}),
        ([{"key": "a"}], [{"key": "b"}], [{"key": "b"}]),
        ([{"name": "a", "x": 1}], [{"name": "a", "y": 2}], [{"name": "a", "x": 1, "y": 2}]),
        ([{"name": "a"}], [], [{"name": "a"}]),
        ({"a": 1}, "text", "text"),
    ],
)
def test_only_maps_and_named_lists_merge(base, over, merged):
    assert manifests.overlay(base, over) == merged


def test_pods_get_an_api_token_only_with_a_service_account_of_their_own():
    assert template()["spec"]["automountServiceAccountToken"] is False
    assert "automountServiceAccountToken" not in template(serviceAccountName="shop")["spec"]


def test_concurrency_reaches_the_workers_as_a_setting():
    assert environment(concurrency=50)["QUEUETY_WORKER_CONCURRENCY"] == "50"
    assert container(concurrency=50)["args"] == container()["args"]


def test_so_does_the_stale_timeout():
    assert Settings.load(environment(staleTimeoutSeconds=3600)).stale_timeout == 3600


def test_a_pool_that_uses_no_new_field_keeps_its_released_pod_template():
    """Another template would roll every pool's pods when the operator is upgraded."""
    assert manifests.template_key(pool()) == "90b942b2ee73dd2470e5e0402458bcbf"
    assert template()["spec"]["securityContext"]["runAsUser"] == 65532  # for an image whose USER is root
