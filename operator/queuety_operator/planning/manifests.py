"""The objects of a pool, and the marks on its pods. The same pool always gives the same manifests."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from queuety_operator.planning.spec import API_VERSION, GROUP, KIND, Json, Pool, SecretKey, pod_fields

POOL_LABEL = f"{GROUP}/pool"
CREDENTIALS_ANNOTATION = f"{GROUP}/credentials"
PROTECTED_LABEL = f"{GROUP}/protected"
CANARY_LABEL = f"{GROUP}/canary"
POD_FIELDS_ANNOTATION = f"{GROUP}/pods"
LOCAL_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
TEMPLATE_VARIABLE = "QUEUETY_POD_TEMPLATE"
PROTECTION_VARIABLE = "QUEUETY_PROTECT_JOBS"
CONTAINER = "worker"
METRICS_PORT = 9464
# Fixed, so that an image whose USER is root or a name meets runAsNonRoot.
USER_ID = 65532
# In a pool's template this does what null does. Most tools strip a null before it reaches the operator.
REMOVE = "<remove>"
CA_FOLDER = "/var/run/queuety"
CA_FILE = "ca.crt"
# After the drain, the supervisor still has to stop its jobs and hand them back.
HAND_BACK_SECONDS = 15

_AUTOSCALERS_MARKS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# More than any pool has, so that the budget allows no eviction, whatever else its Deployment does.
_ALL_PODS = 1_000_000
_NO_DEADLINE = 2**31 - 1
_NEVER = 10**9


@dataclass(frozen=True)
class Strategy:
    """By default no old pod goes before a new one is Ready, so a broken release replaces nothing."""

    max_surge: int | str = "25%"
    max_unavailable: int = 0
    is_paced: bool = False  # no new pod counts as available, so Kubernetes takes no step by itself
    is_paused: bool = False


@dataclass(frozen=True)
class Rollout:
    """What a Deployment is to have, beside the pool's spec."""

    credentials: str = field(repr=False)  # a digest of the pods' Secrets: a new one rolls the pods
    protects: bool = False
    strategy: Strategy = Strategy()
    canary: str | None = None  # the key of the trial, for the canary's Deployment


def deployment(pool: Pool, rollout: Rollout, *, replicas: int, user_id: int | None = USER_ID) -> Json:
    template = _pod_template(pool, user_id)
    env = [_value(TEMPLATE_VARIABLE, template_key(pool))]
    marks: Json = {"annotations": {CREDENTIALS_ANNOTATION: rollout.credentials}}
    if rollout.protects:
        env.append(_value(PROTECTION_VARIABLE, "true"))
        template["metadata"] = overlay(evictable_volumes(), template["metadata"])
    selector: Json = {"matchLabels": {POOL_LABEL: pool.id.name}}
    if rollout.canary:
        env.append(_value("QUEUETY_CANARY", rollout.canary))
        marks = overlay(marks, {"labels": {CANARY_LABEL: rollout.canary}})
        selector["matchExpressions"] = [{"key": CANARY_LABEL, "operator": "Exists"}]
        metadata: Json = {"name": pool.canary_name}
        updates: Json = {"revisionHistoryLimit": 0, "strategy": {"type": "Recreate"}}
    else:
        metadata = {"annotations": {POD_FIELDS_ANNOTATION: pod_fields(pool)}}
        updates = _updates(rollout.strategy)
    ours = {"metadata": marks, "spec": {"containers": [{"name": CONTAINER, "env": env}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(pool) | metadata,
        "spec": {"replicas": replicas, "selector": selector, "template": overlay(template, ours), **updates},
    }


def _updates(strategy: Strategy) -> Json:
    bounds = {"maxUnavailable": strategy.max_unavailable, "maxSurge": strategy.max_surge}
    updates: Json = {
        "revisionHistoryLimit": 2,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": bounds},
    }
    if strategy.is_paced:
        updates |= {"minReadySeconds": _NEVER, "progressDeadlineSeconds": _NO_DEADLINE}
    return updates | ({"paused": True} if strategy.is_paused else {})


def strategy_of(spec: Json) -> Strategy:
    """That of a Deployment as the API server has it."""
    bounds = spec.get("strategy", {}).get("rollingUpdate", {})
    unavailable, is_paced = bounds.get("maxUnavailable"), spec.get("minReadySeconds") == _NEVER
    surge = bounds.get("maxSurge")
    return Strategy(
        surge if isinstance(surge, int) else int(is_paced) or Strategy.max_surge,
        unavailable if isinstance(unavailable, int) else 0,
        is_paced,
        is_paced and spec.get("paused", False),
    )


def evictable_volumes() -> Json:
    """A patch of a pod's metadata. Without it the cluster autoscaler keeps a node for the sake of a /tmp.

    As part of every template, it would replace the pods of each pool when the operator is upgraded.
    """
    return {"annotations": {LOCAL_VOLUMES: "tmp"}}


def disruption_budget(pool: Pool) -> Json:
    selector = {"matchLabels": {POOL_LABEL: pool.id.name, PROTECTED_LABEL: "true"}}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _metadata(pool) | {"name": budget_name(pool)},
        "spec": {"minAvailable": _ALL_PODS, "selector": selector},
    }


def budget_name(pool: Pool) -> str:
    return f"{pool.id.name}-queuety-jobs"


def protection(pool: Pool, *, on: bool) -> Json:
    """A patch of a pod's metadata. A mark that the pool's own template sets comes back as that has it."""
    own = _pod_template(pool, USER_ID)["metadata"].get("annotations", {})
    marks = {name: value if on else own.get(name) for name, value in _AUTOSCALERS_MARKS.items()}
    return {"labels": {PROTECTED_LABEL: "true" if on else None}, "annotations": marks}


def deletion_cost(cost: str | None) -> Json:
    """A patch of a pod's metadata."""
    return {"annotations": {DELETION_COST: cost}}


@lru_cache(maxsize=4096)
def template_key(pool: Pool) -> str:
    """The key under which this pool's current pods publish their catalog."""
    text = json.dumps([pool.uid, _pod_template(pool, USER_ID)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def release_key(template: str, *, protects: bool) -> str:
    """What tells the pods of one release from those of another, their login aside."""
    return f"{template} protected" if protects else template


def overlay(base: Any, over: Any) -> Any:
    """Maps recurse, lists of named items merge by name, null and REMOVE remove, and all else replaces."""
    if over == REMOVE:
        return None
    if isinstance(over, dict):
        below = base if isinstance(base, dict) else {}
        merged = below | {key: overlay(below.get(key), value) for key, value in over.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if _is_named_list(base) and _is_named_list(over):
        return list(overlay(_by_name(base), _by_name(over)).values())
    return over


def _is_named_list(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in value)


def _by_name(items: list[Json]) -> dict[tuple[str, str], Json]:
    # One volume may be mounted twice, so a mount is told apart by its path as well.
    return {(item["name"], str(item.get("mountPath"))): item for item in items}


def _metadata(pool: Pool) -> Json:
    owner = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "name": pool.id.name,
        "uid": pool.uid,
        "controller": True,
    }
    return {
        "name": pool.id.name,
        "namespace": pool.id.namespace,
        "labels": _labels(pool),
        "ownerReferences": [owner],
    }


def _labels(pool: Pool) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": "queuety-worker",
        "app.kubernetes.io/instance": pool.id.name,
        "app.kubernetes.io/managed-by": "queuety-operator",
        POOL_LABEL: pool.id.name,
    }


def _pod_template(pool: Pool, user_id: int | None) -> Json:
    spec = pool.spec
    volumes: list[Json] = [{"name": "tmp", "emptyDir": {}}]
    if ca := spec.database.ca_secret_ref:
        items = [{"key": ca.key, "path": CA_FILE}]
        volumes.append({"name": "database-ca", "secret": {"secretName": ca.name, "items": items}})
    generated = {
        "metadata": {
            "labels": _labels(pool),
            "annotations": {
                "prometheus.io/scrape": "true",
                "prometheus.io/port": str(METRICS_PORT),
                "kubectl.kubernetes.io/default-container": CONTAINER,
            },
        },
        "spec": {
            "containers": [_container(pool)],
            "volumes": volumes,
            "terminationGracePeriodSeconds": spec.drain_seconds + HAND_BACK_SECONDS,
            "serviceAccountName": spec.service_account_name,
            "automountServiceAccountToken": None if spec.service_account_name else False,
            # The kernel drops a signal to PID 1 until it has a handler, so a pod that was deleted while it
            # started would go on to claim jobs, and be killed in the middle of one.
            "shareProcessNamespace": True,
            # A Service named queuety would otherwise inject variables that look like settings.
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": secret.name} for secret in spec.image_pull_secrets] or None,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user_id,
                "runAsGroup": user_id,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }
    selected = {"metadata": {"labels": {POOL_LABEL: pool.id.name}}}
    template: Json = overlay(overlay(overlay({}, generated), spec.template), selected)
    return template


def _container(pool: Pool) -> Json:
    spec = pool.spec
    args = [
        "work",
        f"--queue={_literal(','.join(spec.queues))}",
        f"--workers={spec.workers_per_pod}",
        f"--metrics-port={METRICS_PORT}",
        *(["--migrate"] if spec.database.migrate else []),
    ]
    mounts: list[Json] = [{"name": "tmp", "mountPath": "/tmp"}]
    if spec.database.ca_secret_ref:
        mounts.append({"name": "database-ca", "mountPath": CA_FOLDER, "readOnly": True})
    container = {
        "name": CONTAINER,
        "image": spec.image,
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["queuety"],
        "args": args,
        "env": list((_by_name(_environment(pool)) | _by_name(list(spec.env))).values()),
        "envFrom": list(spec.env_from),
        "resources": spec.resources,
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT, "protocol": "TCP"}],
        "volumeMounts": mounts,
        # A large app may take minutes to import.
        "startupProbe": _probe("/healthz", period=1, failures=300),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=2, failures=5),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {key: value for key, value in container.items() if value}


def _environment(pool: Pool) -> list[Json]:
    spec, database = pool.spec, pool.spec.database
    env = [
        _value("QUEUETY_POOL", str(pool.id)),
        {"name": "QUEUETY_POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        _value("QUEUETY_TABLE_PREFIX", database.table_prefix),
        _value("QUEUETY_WORKER_SHUTDOWN_TIMEOUT", str(spec.drain_seconds)),
    ]
    if spec.app:
        env.append(_value("QUEUETY_APP", spec.app))
    if spec.concurrency:
        # Not a flag: an image from before this setting would refuse to start.
        env.append(_value("QUEUETY_WORKER_CONCURRENCY", str(spec.concurrency)))
    if spec.stale_timeout_seconds:
        env.append(_value("QUEUETY_STALE_TIMEOUT", str(spec.stale_timeout_seconds)))
    if database.url:
        env.append(_value("QUEUETY_DATABASE_URL", database.url))
    if database.url_secret_ref:
        env.append(_secret("QUEUETY_DATABASE_URL", database.url_secret_ref))
    if database.password_secret_ref:
        env.append(_secret("QUEUETY_DATABASE_PASSWORD", database.password_secret_ref))
    if database.ca_secret_ref:
        env.append(_value("QUEUETY_DATABASE_CA", f"{CA_FOLDER}/{CA_FILE}"))
    return env


def _value(name: str, value: str) -> Json:
    return {"name": name, "value": _literal(value)}


def _secret(name: str, ref: SecretKey) -> Json:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": ref.name, "key": ref.key}}}


def _literal(text: str) -> str:
    """The kubelet expands $(NAME) in arguments and values, and reads $$ as one $."""
    return text.replace("$", "$$")


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
