"""The few facts about Kubernetes objects that the operator decides by."""

import base64
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from queuety_operator.manifests import CREDENTIALS_ANNOTATION
from queuety_operator.spec import Json

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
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
        )

    @property
    def rolling_out(self) -> bool:
        return self.updated < self.pods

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

    @classmethod
    def parse(cls, body: Json, now: datetime) -> "Pod":
        metadata, status = body["metadata"], body.get("status", {})
        conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
        ready = conditions.get("Ready", {}).get("status") == "True"
        trouble = None if ready else _trouble(status, conditions)
        return cls(
            name=metadata["name"],
            ready=ready,
            starting=not ready and _is_starting(body, trouble, now),
            # An evicted pod lingers as Failed, and is no replica either.
            terminating="deletionTimestamp" in metadata or status.get("phase") in ("Failed", "Succeeded"),
            deletion_cost=metadata.get("annotations", {}).get(DELETION_COST),
            trouble=trouble,
        )


def _is_starting(body: Json, trouble: str | None, now: datetime) -> bool:
    """A status lags behind its pod: a container that is said to be waiting may be running already."""
    if not trouble and now - datetime.fromisoformat(body["metadata"]["creationTimestamp"]) < _POD_START:
        return True
    states = (container.get("state", {}) for container in body.get("status", {}).get("containerStatuses", ()))
    starts = (state["running"]["startedAt"] for state in states if "running" in state)
    return any(now - datetime.fromisoformat(start) < _PROCESS_START for start in starts)


def _trouble(status: Json, conditions: dict[str, Json]) -> str | None:
    """Never a container's message: that is its log, and may hold anything."""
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

    @classmethod
    def parse(cls, body: Json) -> "Secret":
        data = {key: base64.b64decode(value) for key, value in body.get("data", {}).items()}
        return cls(body["metadata"]["uid"], data)
