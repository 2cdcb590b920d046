"""The running operator: kopf's watches, which feed the pools' tasks, and the HTTP endpoints."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

import kopf
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from queuety_operator.controller.election import Election
from queuety_operator.controller.failures import Pauses
from queuety_operator.controller.tasks import PoolTasks
from queuety_operator.kube.cluster import COMPONENT, Cluster
from queuety_operator.metrics import PoolCollector
from queuety_operator.planning.manifests import POOL_LABEL, USER_ID
from queuety_operator.planning.spec import API_VERSION, PLURAL


async def serve(
    namespaces: Sequence[str], port: int, *, lease: tuple[str, str] | None, reads_nodes: bool
) -> None:
    """Runs until SIGTERM. With no namespaces, it serves all. With a `lease`, it acts only as its holder."""
    async with Cluster.connect() as cluster:
        # Without its definition or its Role, kopf would watch nothing and look healthy.
        await cluster.check_access(namespaces)
        election = Election(cluster, *lease, socket.gethostname()) if lease else None
        tasks = PoolTasks(
            cluster, None if await cluster.assigns_user_ids() else USER_ID, reads_nodes=reads_nodes
        )
        async with _endpoints(tasks, election, port), _leading(tasks, election):
            await kopf.operator(
                registry=_handlers(tasks),
                settings=_settings(),
                namespaces=namespaces,
                clusterwide=not namespaces,
                standalone=True,
                # Or kopf looks up the user's name, and an assigned user id has none.
                identity=cast(Any, COMPONENT),
            )


@asynccontextmanager
async def _leading(tasks: PoolTasks, election: Election | None) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as group:  # so that a fault in the election ends the process
        running = group.create_task(election.run(tasks.set_lead)) if election else None
        yield
        if election and running:
            running.cancel()
            await election.resign()


def _handlers(tasks: PoolTasks) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)

    @kopf.on.event(API_VERSION, PLURAL, registry=registry)
    async def pool_event(event: kopf.RawEvent, **_: Any) -> None:
        tasks.seen(event["object"], deleted=event["type"] == "DELETED")

    @kopf.on.event("apps/v1", "deployments", registry=registry)
    async def deployment_event(event: kopf.RawEvent, **_: Any) -> None:
        metadata = event["object"]["metadata"]
        tasks.deployment_changed(metadata["namespace"], metadata["name"])

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        tasks.set_lead(False)

    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would watch namespaces and CRDs, which takes a ClusterRole
    settings.posting.enabled = False
    # The API server filters, so that the operator's memory does not grow with others' Deployments.
    settings.watching.label_selectors["apps/v1", "deployments"] = POOL_LABEL
    settings.watching.reconnect_backoff = 1
    # kopf gives up, and ends the process, when these run out.
    settings.networking.error_backoffs = Pauses()
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 10
    return settings


@asynccontextmanager
async def _endpoints(tasks: PoolTasks, election: Election | None, port: int) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(PoolCollector(tasks))
    Gauge(
        "queuety_operator_leader", "Whether this operator is the one that acts.", registry=registry
    ).set_function(lambda: tasks.leads)
    ProcessCollector(registry=registry)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": "text/plain; version=0.0.4"}
        )

    async def health(_: web.Request) -> web.Response:
        """Passes while the API server or a database is away: a restart would not bring them back."""
        stuck = [str(task.pool.id) for task in tasks if not task.alive]
        return (
            web.Response(status=503, text=f"stuck: {', '.join(stuck)}") if stuck else web.Response(text="ok")
        )

    async def readiness(request: web.Request) -> web.Response:
        if election and election.trouble:
            return web.Response(status=503, text=f"it cannot take part in the election: {election.trouble}")
        return await health(request)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", readiness)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, port=port).start()
        yield
    finally:
        await runner.cleanup()
