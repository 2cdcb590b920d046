"""Every request that the operator makes to the API server, apart from kopf's watches."""

import asyncio
import hashlib
import json
import math
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.config.incluster_config import load_incluster_config

from queuety_operator.planning import manifests
from queuety_operator.planning.manifests import POOL_LABEL
from queuety_operator.planning.objects import Deployment, Node, Pod, Secret
from queuety_operator.planning.observation import Event
from queuety_operator.planning.spec import API_VERSION, KIND, PLURAL, Json, Pool, PoolName
from queuety_operator.planning.status import timestamp

COMPONENT = "queuety-operator"
TIMEOUT_SECONDS = 10.0
# aiohttp's own swallows a cancel that comes with it, as after a freeze, and a pool's task would live on.
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
_PAGE = 500
_APPLY = "application/apply-patch+yaml"
_MERGE = "application/merge-patch+json"
_AS_OWNER = {"fieldManager": COMPONENT, "force": "true"}
# Server-side apply answers 500 to a field that the schema does not have.
_REJECTED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.UNPROCESSABLE_ENTITY,
    HTTPStatus.INTERNAL_SERVER_ERROR,
)


class ApiError(Exception):
    """A request failed. `status` is None if the API server did not answer."""

    def __init__(self, request: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.request = request
        self.status = status

    @property
    def outdated(self) -> bool:
        """The object changed or went after it was read: read it again."""
        return self.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

    @property
    def is_rejection(self) -> bool:
        """The same write would fail again."""
        return self.status in _REJECTED


class NotLeading(Exception):
    """This operator's Lease has run out, so another may be writing."""


class Cluster:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self.leads_until = math.inf  # on the monotonic clock; an election lowers it

    @property
    def leads(self) -> bool:
        return time.monotonic() < self.leads_until

    def require_lead(self) -> None:
        """Called last before each write, here or to a database."""
        if not self.leads:
            raise NotLeading

    @classmethod
    @asynccontextmanager
    async def connect(cls) -> AsyncIterator["Cluster"]:
        """As the pod's ServiceAccount."""
        load_incluster_config()  # type: ignore[no-untyped-call]
        async with ApiClient() as client:
            yield cls(client)

    async def check_access(self, namespaces: Sequence[str]) -> None:
        for scope in [f"/namespaces/{namespace}" for namespace in namespaces] or [""]:
            await self._request("GET", f"/apis/{API_VERSION}{scope}/{PLURAL}", query={"limit": "1"})

    async def assigns_user_ids(self) -> bool:
        """OpenShift gives each namespace a range of ids, and refuses a pod that asks for another."""
        groups = (await self._request("GET", "/apis"))["groups"]
        return any(group["name"] == "security.openshift.io" for group in groups)

    async def pool(self, name: PoolName) -> Json | None:
        try:
            return await self._request("GET", _pool_path(name))
        except ApiError as error:
            # A pool that is taken for deleted is served no more, so a proxy's 404 is not enough.
            if error.status == HTTPStatus.NOT_FOUND and f'"{name.name}" not found' in str(error):
                return None
            raise

    async def secret(self, namespace: str, name: str) -> Secret | None:
        body = await self._find(f"/api/v1/namespaces/{namespace}/secrets/{name}")
        return Secret.parse(body) if body else None

    async def deployment(self, pool: Pool, name: str) -> Deployment | None:
        body = await self._find(_deployment_path(pool, name))
        return Deployment.parse(body) if body else None

    async def pods(self, pool: Pool) -> tuple[Pod, ...]:
        selector = {"labelSelector": f"{POOL_LABEL}={pool.id.name}"}
        found = await self._request("GET", f"/api/v1/namespaces/{pool.id.namespace}/pods", query=selector)
        # A Job that borrows the pool's label is not one of its replicas.
        replicas = (pod for pod in found["items"] if "pod-template-hash" in pod["metadata"]["labels"])
        return tuple(Pod.parse(pod, datetime.now(UTC)) for pod in replicas)

    async def autoscaler(self, pool: Pool) -> str | None:
        """The name of a HorizontalPodAutoscaler that is aimed at the pool's Deployment."""
        path = f"/apis/autoscaling/v2/namespaces/{pool.id.namespace}/horizontalpodautoscalers"
        query = {"limit": str(_PAGE)}
        while True:
            page = await self._request("GET", path, query=query)
            for autoscaler in page["items"]:
                target = autoscaler["spec"]["scaleTargetRef"]
                if (target["kind"], target["name"]) == ("Deployment", pool.deployment_name):
                    return str(autoscaler["metadata"]["name"])
            if not (rest := page["metadata"].get("continue")):
                return None
            query["continue"] = rest

    async def apply(self, pool: Pool, manifest: Json, over: Deployment | None) -> Deployment:
        if over:
            manifest = manifest | {"metadata": manifest["metadata"] | {"resourceVersion": over.version}}
        path = _deployment_path(pool, manifest["metadata"]["name"])
        return Deployment.parse(await self._write("PATCH", path, manifest, _APPLY, _AS_OWNER))

    async def scale(self, pool: Pool, deployment: Deployment, replicas: int) -> Deployment:
        patch: Json = {"spec": {"replicas": replicas}}
        if replicas < deployment.replicas:
            # Shrinking is safe only in the state that it was planned for. Growing always is.
            patch["metadata"] = {"resourceVersion": deployment.version}
        path, query = _deployment_path(pool, deployment.name), {"fieldManager": COMPONENT}
        scaled = Deployment.parse(await self._write("PATCH", path, patch, _MERGE, query))
        if scaled.replicas != replicas:
            raise ApiError(
                f"PATCH {path}", f"a webhook changed replicas from {replicas} to {scaled.replicas}"
            )
        return scaled

    async def apply_budget(self, pool: Pool, *, dry_run: bool) -> None:
        query = _AS_OWNER | ({"dryRun": "All"} if dry_run else {})
        await self._write("PATCH", _budget_path(pool), manifests.disruption_budget(pool), _APPLY, query)

    async def delete_budget(self, pool: Pool) -> None:
        try:
            await self._write("DELETE", _budget_path(pool), {})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def patch_pod(self, pool: Pool, pod: str, metadata: Json) -> Pod:
        path = f"/api/v1/namespaces/{pool.id.namespace}/pods/{pod}"
        return Pod.parse(await self._write("PATCH", path, {"metadata": metadata}, _MERGE), datetime.now(UTC))

    async def node(self, name: str) -> Node:
        return Node.parse(await self._find(f"/api/v1/nodes/{name}") or {})

    async def lease(self, path: str, *, holder_if_new: str | None) -> Json:
        """It is created if it is missing. Unlike a POST, an apply can be allowed for one name alone."""
        if found := await self._find(path):
            return found
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": path.rpartition("/")[2]},
            "spec": {"holderIdentity": holder_if_new} if holder_if_new else {},
        }
        return await self._request("PATCH", path, lease, _APPLY, {"fieldManager": COMPONENT})

    async def update_lease(self, path: str, read: Json, spec: Json) -> None:
        """It fails if anyone has changed the Lease since it was read."""
        patch = {"metadata": {"resourceVersion": read["metadata"]["resourceVersion"]}, "spec": spec}
        await self._request("PATCH", path, patch, _MERGE, {"fieldManager": COMPONENT})

    async def write_status(self, pool: Pool, status: Json) -> None:
        await self._write("PATCH", f"{_pool_path(pool.id)}/status", {"status": status}, _MERGE)

    async def post(self, pool: Pool, event: Event) -> None:
        now = datetime.now(UTC)
        identity = f"{pool.uid} {pool.generation} {event.message} {'' if event.once else now}"
        body = {
            "metadata": {"name": f"{pool.id.name}.{hashlib.sha256(identity.encode()).hexdigest()[:16]}"},
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, "uid": pool.uid, **pool.id._asdict()},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": COMPONENT},
            "count": 1,
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
        }
        try:
            await self._write("POST", f"/api/v1/namespaces/{pool.id.namespace}/events", body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    async def _find(self, path: str) -> Json | None:
        try:
            return await self._request("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _write(
        self,
        method: str,
        path: str,
        body: Json,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> Json:
        self.require_lead()
        return await self._request(method, path, body, content_type, query)

    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> Json:
        # Plain JSON: the client's generated models cost tens of megabytes, for a dozen fields.
        request = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                response = await self._client.call_api(*request, _request_timeout=_NO_TIMEOUT)
                data: bytes = await response.read()  # type: ignore[no-untyped-call]
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"the API server did not answer: {str(error) or 'timed out'}"
            raise ApiError(f"{method} {path}", cause) from error
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(f"{method} {path}", _complaint(data), response.status)
        try:
            answer: Json = json.loads(data)
        except ValueError:
            raise ApiError(f"{method} {path}", "the answer is not JSON", response.status) from None
        return answer


def _complaint(data: bytes) -> str:
    """The API server answers with a Status, but a proxy in front of it with any text."""
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return " ".join(data[:200].decode(errors="replace").split())


def _pool_path(name: PoolName) -> str:
    return f"/apis/{API_VERSION}/namespaces/{name.namespace}/{PLURAL}/{name.name}"


def _deployment_path(pool: Pool, name: str) -> str:
    return f"/apis/apps/v1/namespaces/{pool.id.namespace}/deployments/{name}"


def _budget_path(pool: Pool) -> str:
    budgets = f"/apis/policy/v1/namespaces/{pool.id.namespace}/poddisruptionbudgets"
    return f"{budgets}/{manifests.budget_name(pool)}"
