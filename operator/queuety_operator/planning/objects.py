"""The few facts about Kubernetes objects that the operator decides by."""

import base64
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from queuety_operator.planning import manifests
from queuety_operator.planning.manifests import (
    CANARY_LABEL,
    CREDENTIALS_ANNOTATION,
    DELETION_COST,
    LOCAL_VOLUMES,
    POD_FIELDS_ANNOTATION,
    PROTECTED_LABEL,
    Strategy,
)
from queuety_operator.planning.spec import Json

CHEAPEST = "-1000000"  # as a pod's deletion cost

_CORDON = "node.kubernetes.io/unschedulable"
_REMOVAL_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    *("karpenter.sh/disrupted", "karpenter.sh/disruption"),
    "cloud.google.com/impending-node-termination",
)
# As `queuety work` says it. The rest of a container's message is its log, and may hold anything.
_LAST_ERROR = re.compile(r"^error: (?=cannot import the app |.*\n?\Z)(.{1,400}?)(?:\\n|$)", re.MULTILINE)
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
# Past these a pod is taken to be stuck, and no longer holds up a scale-in.
_POD_START = timedelta(minutes=2)
_PROCESS_START = timedelta(seconds=30)


@dataclass(frozen=True)
class Owner:
    kind: str
    name: str
    uid: str


@dataclass(frozen=True)
class Deployment:
    name: str
    version: str
    generation: int
    owner: Owner | None
    credentials: str | None
    replicas: int  # as asked for
    pods: int  # as they exist, without the terminating ones
    ready: int
    updated: int  # of the current template
    observed: bool  # whether those three counts are about this generation
    failure: str | None  # why pods cannot be created
    template: str | None = None  # the release key of its pod template
    strategy: Strategy = field(default_factory=Strategy)
    pod_fields: str | None = None  # those of the pool that its template was made from

    @classmethod
    def parse(cls, body: Json) -> "Deployment":
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        owners = (
            Owner(ref["kind"], ref["name"], ref["uid"])
            for ref in metadata.get("ownerReferences", ())
            if ref.get("controller")
        )
        failures = (
            condition.get("message", "")
            for condition in status.get("conditions", ())
            if condition["type"] == "ReplicaFailure" and condition["status"] == "True"
        )
        return cls(
            name=metadata["name"],
            version=metadata["resourceVersion"],
            generation=metadata["generation"],
            owner=next(owners, None),
            credentials=spec["template"]["metadata"].get("annotations", {}).get(CREDENTIALS_ANNOTATION),
            replicas=spec["replicas"],
            pods=status.get("replicas", 0),
            ready=status.get("readyReplicas", 0),
            updated=status.get("updatedReplicas", 0),
            observed=status.get("observedGeneration", 0) >= metadata["generation"],
            failure=next(failures, None),
            template=_release_key(spec["template"]),
            strategy=manifests.strategy_of(spec),
            pod_fields=metadata.get("annotations", {}).get(POD_FIELDS_ANNOTATION),
        )

    @property
    def rolling_out(self) -> bool:
        return self.updated < self.pods

    @property
    def lacks_quota(self) -> bool:
        return "exceeded quota" in (self.failure or "")

    @property
    def settled(self) -> bool:
        return self.observed and self.replicas == self.pods == self.ready == self.updated


@dataclass(frozen=True)
class Pod:
    name: str
    ready: bool = True
    starting: bool = False  # it may claim a job at any moment
    terminating: bool = False
    deletion_cost: str | None = None
    trouble: str | None = None  # why it does not start, as Kubernetes' one word for it
    error: str | None = None  # why it last ended, as far as that may be told
    ended: bool = False  # none of its processes runs, or ever will
    created: str = ""
    start_seconds: int | None = None  # from its creation until it was last Ready
    age_seconds: float = 0
    ready_seconds: float = 0  # for how long it has been Ready
    restarts: int = 0  # of its worker
    canary: str | None = None  # the key of its trial
    keeps_its_node: bool = False  # from the cluster autoscaler, by its volumes
    revision: str | None = None  # that of its ReplicaSet
    template: str | None = None
    credentials: str | None = None
    protected: bool = False
    node: str | None = None
    tolerated: frozenset[str | None] = frozenset()  # the keys of taints; None for all

    @classmethod
    def parse(cls, body: Json, now: datetime) -> "Pod":
        metadata, status = body["metadata"], body.get("status", {})
        conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
        ready = conditions.get("Ready", {}).get("status") == "True"
        trouble = None if ready else _trouble(status, conditions)
        ended = status.get("phase") in ("Failed", "Succeeded")
        labels, annotations, spec = (
            metadata.get("labels", {}),
            metadata.get("annotations", {}),
            body.get("spec", {}),
        )
        return cls(
            name=metadata["name"],
            ready=ready,
            starting=not ready and _is_starting(body, trouble, now),
            terminating="deletionTimestamp" in metadata or ended,  # an evicted pod lingers, and is no replica
            deletion_cost=annotations.get(DELETION_COST),
            trouble=trouble,
            error=_last_error(status),
            ended=ended,
            created=metadata["creationTimestamp"],
            start_seconds=_start_seconds(metadata, status, conditions["Ready"]) if ready else None,
            age_seconds=_seconds_since(metadata["creationTimestamp"], now),
            ready_seconds=_seconds_since(conditions["Ready"]["lastTransitionTime"], now) if ready else 0,
            restarts=sum(
                each.get("restartCount", 0)
                for each in status.get("containerStatuses", ())
                if each.get("name") == manifests.CONTAINER
            ),
            canary=labels.get(CANARY_LABEL),
            keeps_its_node=LOCAL_VOLUMES not in annotations,
            revision=labels.get("pod-template-hash"),
            template=_release_key(body),
            credentials=annotations.get(CREDENTIALS_ANNOTATION),
            protected=PROTECTED_LABEL in labels,
            node=spec.get("nodeName"),
            tolerated=frozenset(
                each.get("key") or None
                for each in spec.get("tolerations", ())
                if each.get("effect") in (None, "", "NoSchedule")
            ),
        )

    def tolerates(self, taint: str) -> bool:
        return not self.tolerated.isdisjoint((taint, None))


@dataclass(frozen=True)
class Node:
    removal_taints: frozenset[str] = frozenset()  # a cordon is one

    @classmethod
    def parse(cls, body: Json) -> "Node":
        spec = body.get("spec", {})
        taints = {taint["key"] for taint in spec.get("taints", ())}.intersection(_REMOVAL_TAINTS)
        return cls(frozenset(taints | {_CORDON} if spec.get("unschedulable") else taints))


def _release_key(pod: Json) -> str | None:
    containers = pod.get("spec", {}).get("containers", ())
    env = {each["name"]: each.get("value") for container in containers for each in container.get("env", ())}
    template = env.get(manifests.TEMPLATE_VARIABLE)
    return (
        manifests.release_key(template, protects=manifests.PROTECTION_VARIABLE in env) if template else None
    )


def _start_seconds(metadata: Json, status: Json, ready: Json) -> int | None:
    if any(container.get("restartCount") for container in status.get("containerStatuses", ())):
        return None
    created, became_ready = map(
        datetime.fromisoformat, (metadata["creationTimestamp"], ready["lastTransitionTime"])
    )
    return int((became_ready - created).total_seconds())


def _seconds_since(timestamp: str, now: datetime) -> float:
    return (now - datetime.fromisoformat(timestamp)).total_seconds()


def _last_error(status: Json) -> str | None:
    for container in status.get("containerStatuses", ()):
        for state in (container.get("state", {}), container.get("lastState", {})):
            if (end := state.get("terminated", {})).get("reason") == "OOMKilled":
                return "it ran out of memory"
            if found := _LAST_ERROR.search(end.get("message", "")):
                return found[1]
    return None


def _is_starting(body: Json, trouble: str | None, now: datetime) -> bool:
    """A status lags behind its pod: a container that is said to be waiting may be running already."""
    if not trouble and now - datetime.fromisoformat(body["metadata"]["creationTimestamp"]) < _POD_START:
        return True
    states = (container.get("state", {}) for container in body.get("status", {}).get("containerStatuses", ()))
    starts = (state["running"]["startedAt"] for state in states if "running" in state)
    return any(now - datetime.fromisoformat(start) < _PROCESS_START for start in starts)


def _trouble(status: Json, conditions: dict[str, Json]) -> str | None:
    if conditions.get("PodScheduled", {}).get("reason") == "Unschedulable":
        return "Unschedulable"
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        # A crashing container passes through several states. One word for all keeps the status still.
        if container.get("restartCount") and not container.get("ready"):
            return "CrashLoopBackOff"
        reason: str | None = container.get("state", {}).get("waiting", {}).get("reason")
        if reason and reason not in _ORDINARY_WAITS:
            return "ImagePullBackOff" if reason == "ErrImagePull" else reason
    return None


@dataclass(frozen=True)
class Secret:
    uid: str
    data: dict[str, bytes] = field(repr=False)
    version: str = ""

    @classmethod
    def parse(cls, body: Json) -> "Secret":
        data = {key: base64.b64decode(value) for key, value in body.get("data", {}).items()}
        return cls(body["metadata"]["uid"], data, body["metadata"]["resourceVersion"])
