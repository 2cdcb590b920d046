"""/metrics, /healthz and /readyz. The supervisor's loop serves them, so an answer proves that it turns."""

import selectors
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus

from prometheus_client.core import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from queuety.errors import QueuetyError

_MOST_CLIENTS = 64
_MOST_REQUEST_BYTES = 16 * 1024
_CLIENT_SECONDS = 10


@dataclass(slots=True)
class _Client:
    leaves_at: float
    request: bytes = b""
    making: Iterator[bytes] | None = None
    reply: bytes = b""


class Endpoints:
    """No call here blocks, so a slow client cannot hold up the supervisor."""

    def __init__(
        self,
        port: int,
        selector: selectors.BaseSelector,
        metrics: Collector,
        unreadiness: Callable[[], list[str]],
    ) -> None:
        self._selector = selector
        self._metrics = metrics
        self._unreadiness = unreadiness
        self._clients: dict[socket.socket, _Client] = {}
        both = socket.has_dualstack_ipv6()
        try:
            self._listener = socket.create_server(
                ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
            )
        except OSError as error:
            raise QueuetyError(
                f"cannot serve metrics on port {port} ({error.strerror}); choose another"
            ) from None
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def close(self) -> None:
        for connection in (self._listener, *self._clients):
            connection.close()

    def _accept(self, listener: socket.socket) -> None:
        now = time.monotonic()
        for connection, client in list(self._clients.items()):
            if client.leaves_at < now or len(self._clients) >= _MOST_CLIENTS:
                self._drop(connection)
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        connection.setblocking(False)
        self._clients[connection] = _Client(now + _CLIENT_SECONDS)
        self._selector.register(connection, selectors.EVENT_READ, self._serve)

    def _serve(self, connection: socket.socket) -> None:
        if (client := self._clients.get(connection)) is None:
            return
        try:
            unfinished = self._write(connection, client) if client.making else self._read(connection, client)
        except BlockingIOError:
            unfinished = True
        except OSError:
            unfinished = False
        if not unfinished:
            self._drop(connection)

    def _read(self, connection: socket.socket, client: _Client) -> bool:
        client.request += (received := connection.recv(_MOST_REQUEST_BYTES))
        if b"\r\n\r\n" not in client.request:
            return bool(received) and len(client.request) < _MOST_REQUEST_BYTES
        client.making = self._reply(client.request)
        self._selector.modify(connection, selectors.EVENT_WRITE, self._serve)
        return True

    def _write(self, connection: socket.socket, client: _Client) -> bool:
        if not client.reply and client.making:
            client.reply = next(client.making)
            return True
        client.reply = client.reply[connection.send(client.reply) :]
        return bool(client.reply)

    def _reply(self, request: bytes) -> Iterator[bytes]:
        """Yields b"" while it works, which lets other clients have a turn, and then the whole reply."""
        method, _, rest = request.partition(b" ")
        path = rest.partition(b" ")[0].partition(b"?")[0]
        if path == b"/metrics":
            parts = []
            for part in _render(self._metrics):
                parts.append(part)
                yield b""
            status, body = HTTPStatus.OK, b"".join(parts)
        else:
            status, body = self._probe(path)
        yield (
            f"HTTP/1.1 {status:d} {status.phrase}\r\nContent-Type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        ).encode() + (b"" if method == b"HEAD" else body)

    def _probe(self, path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/readyz" and (causes := self._unreadiness()):
            return HTTPStatus.SERVICE_UNAVAILABLE, "".join(f"{cause}\n" for cause in causes).encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        del self._clients[connection]
        connection.close()


@dataclass(frozen=True, slots=True)
class _Part(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def _render(metrics: Collector) -> Iterator[bytes]:
    name = None
    for family in metrics.collect():
        text = generate_latest(_Part(family))
        yield text.split(b"\n", 2)[2] if family.name == name else text  # HELP and TYPE stand once
        name = family.name
