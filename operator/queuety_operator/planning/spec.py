"""A QueuetyPool as the API server hands it over: validated, and with the CRD's defaults filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

GROUP = "queuety.io"
API_VERSION = f"{GROUP}/v1alpha1"
KIND = "QueuetyPool"
PLURAL = "queuetypools"

Json = dict[str, Any]

# What a release consists of. The other fields apply at once, also to the pods of the release before.
_POD_FIELDS = (
    *("image", "imagePullPolicy", "imagePullSecrets", "serviceAccountName", "app", "queues", "workersPerPod"),
    *("concurrency", "staleTimeoutSeconds", "drainSeconds", "resources", "env", "envFrom", "template"),
)


class Shape(msgspec.Struct, frozen=True, rename="camel"):
    """Part of a Kubernetes object. Fields that it does not name are ignored."""


class Reference(Shape, frozen=True):
    name: str


class SecretKey(Shape, frozen=True):
    name: str
    key: str


class DatabaseSpec(Shape, frozen=True):
    table_prefix: str
    migrate: bool
    url: str | None = None
    url_secret_ref: SecretKey | None = None
    password_secret_ref: SecretKey | None = None
    ca_secret_ref: SecretKey | None = None
    operator_url_secret_ref: SecretKey | None = None
    max_connections: int | None = None
    connections_per_slot: int | None = None


class ReleaseSpec(Shape, frozen=True):
    canary_seconds: int | None = None


class ScalingSpec(Shape, frozen=True):
    interval_seconds: float
    target_latency_seconds: float
    idle_grace_seconds: float | None = None


class PoolSpec(Shape, frozen=True):
    database: DatabaseSpec
    queues: tuple[str, ...]
    min_replicas: int
    max_replicas: int
    workers_per_pod: int
    scaling: ScalingSpec
    drain_seconds: int
    suspend: bool
    protect_jobs: bool = False
    release: ReleaseSpec = ReleaseSpec()
    concurrency: int | None = None
    stale_timeout_seconds: int | None = None
    target_ref: Reference | None = None
    image: str | None = None
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[Reference, ...] = ()
    service_account_name: str | None = None
    app: str | None = None
    resources: Json = {}
    env: tuple[Json, ...] = ()
    env_from: tuple[Json, ...] = ()
    template: Json = {}

    def variable(self, name: str) -> str | None:
        """Its value, if `env` gives it directly."""
        return {each["name"]: each.get("value") for each in self.env}.get(name)

    @property
    def given_concurrency(self) -> int | None:
        """None where only a pod can tell, since its app or a Secret may set it."""
        in_env = (self.variable("QUEUETY_WORKER_CONCURRENCY") or "").strip()
        return int(in_env) if re.fullmatch("[1-9][0-9]{0,3}", in_env) else self.concurrency


class PoolName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Pool:
    id: PoolName
    uid: str
    generation: int
    created: str
    spec: PoolSpec

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> "Pool":
        metadata = body["metadata"]
        return cls(
            id=PoolName(metadata["namespace"], metadata["name"]),
            uid=metadata["uid"],
            generation=metadata["generation"],
            created=metadata["creationTimestamp"],
            spec=msgspec.convert(body["spec"], PoolSpec),
        )

    def __hash__(self) -> int:
        return hash((self.uid, self.generation))

    @property
    def rank(self) -> tuple[str, str]:
        """The oldest comes first."""
        return self.created, str(self.id)

    @property
    def owns_pods(self) -> bool:
        return self.spec.target_ref is None

    @property
    def deployment_name(self) -> str:
        return self.spec.target_ref.name if self.spec.target_ref else self.id.name

    @property
    def canary_name(self) -> str:
        return f"{self.id.name}-queuety-canary"


def pod_fields(pool: Pool) -> str:
    fields = msgspec.to_builtins(pool.spec)
    return msgspec.json.encode({name: fields[name] for name in _POD_FIELDS}, order="sorted").decode()


@lru_cache(maxsize=1024)
def with_pods(pool: Pool, stored: str) -> Pool:
    """With the pods that `pod_fields` has described. If somebody has spoilt that text, as it is."""
    try:
        found = msgspec.json.decode(stored, type=Json)
        fields = msgspec.to_builtins(pool.spec) | {name: found[name] for name in _POD_FIELDS if name in found}
        return replace(pool, spec=msgspec.convert(fields, PoolSpec))
    except msgspec.DecodeError:
        return pool
