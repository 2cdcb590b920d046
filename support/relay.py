"""A TCP relay on loopback, in a process of its own. It can hold back each request, and change its server.

Replies pass at once, so a round trip costs one timer. Open connections stay with the server that they have.
"""

import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_CHUNK = 1 << 16


@dataclass(frozen=True, slots=True)
class Running:
    port: int
    target: Path  # a file with the server's port

    def lead_to(self, port: int) -> None:
        (draft := self.target.with_suffix(".new")).write_text(str(port))
        draft.replace(self.target)


@contextmanager
def running(port: int, delay: float = 0) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as directory:
        (relay := Running(listener.getsockname()[1], Path(directory, "port"))).lead_to(port)
        command = [sys.executable, "-I", __file__, *map(str, (listener.fileno(), relay.target, delay))]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as process:
            try:
                yield relay
            finally:
                process.kill()


class Relay:
    def __init__(self, listener: socket.socket, target: Path, delay: float) -> None:
        self._listener = listener
        self._target = target
        self._delay = delay
        self._poller = select.epoll()
        self._poller.register(listener, select.EPOLLIN)
        self._poller.register(sys.stdin, select.EPOLLIN)  # it ends when its parent does
        # By descriptor: the socket, where its bytes go, and whether they are held back.
        self._routes: dict[int, tuple[socket.socket, socket.socket, bool]] = {}
        self._held: deque[tuple[float, socket.socket, bytes]] = deque()

    def serve(self) -> None:
        held = self._held
        while True:
            # epoll rounds its timeout up to a millisecond. select, waiting on the epoll, does not.
            timeout = max(held[0][0] - time.monotonic(), 0) if held else None
            if timeout is None or select.select([self._poller], [], [], timeout)[0]:
                for descriptor, _ in self._poller.poll():
                    if descriptor in self._routes:
                        self._read(descriptor)
                    elif descriptor == self._listener.fileno():
                        self._accept()
                    elif descriptor == sys.stdin.fileno():
                        return
            while held and held[0][0] <= time.monotonic():
                _, target, data = held.popleft()
                self._deliver(target, data)

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", int(self._target.read_text())), timeout=1)
        except OSError:
            client.close()
            return
        for source, target in (client, server), (server, client):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._routes[source.fileno()] = source, target, source is client
            self._poller.register(source, select.EPOLLIN)

    def _read(self, descriptor: int) -> None:
        source, target, delayed = self._routes[descriptor]
        try:
            data = source.recv(_CHUNK)
        except OSError:
            data = b""
        if not data:
            self._poller.unregister(descriptor)
            del self._routes[descriptor]  # a socket closes once no route and no held request names it
        if delayed:
            self._held.append((time.monotonic() + self._delay, target, data))
        else:
            self._deliver(target, data)

    @staticmethod
    def _deliver(target: socket.socket, data: bytes) -> None:
        """No data means that the other side has closed."""
        with suppress(OSError):
            if data:
                target.sendall(data)
            else:
                target.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    Relay(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), float(sys.argv[3])).serve()
