"""Requests to an API server that never answers."""

import asyncio
import socket
import time

import pytest
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from queuety_operator.kube import cluster
from queuety_operator.kube.cluster import ApiError, Cluster

TIMEOUT = 0.3


@pytest.fixture
def asking(monkeypatch):
    """Runs `scene` with the task of a request that the server has received."""
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", TIMEOUT)

    async def ask(scene):
        loop = asyncio.get_running_loop()
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.setblocking(False)
            async with ApiClient(Configuration(host=f"http://127.0.0.1:{server.getsockname()[1]}")) as client:
                request = asyncio.create_task(Cluster(client).node("node"))
                with (await loop.sock_accept(server))[0] as connection:
                    await loop.sock_recv(connection, 1)
                    scene(request)
                    await asyncio.wait([request])
                    return request

    return lambda scene: asyncio.run(ask(scene))


def test_a_request_times_out(asking):
    with pytest.raises(ApiError, match="did not answer: timed out"):
        asking(lambda request: None).result()


def test_a_cancel_is_not_lost_in_the_timeout_of_a_process_that_was_frozen(asking):
    def freeze(request):
        request.get_loop().call_later(TIMEOUT, request.cancel)
        time.sleep(TIMEOUT)

    assert asking(freeze).cancelled()
