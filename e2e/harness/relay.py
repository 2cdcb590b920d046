"""A TCP relay to the test cluster's API server that can go silent, as a failed network does."""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from e2e.harness.processes import host_ip, run


class ApiRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__((host_ip(), 0), _Connection)
        server = urlsplit(run("kubectl", "config", "view", "--minify", "-o", "jsonpath={..cluster.server}"))
        self.upstream = (server.hostname, server.port)
        self.era = 0
        self.silent = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def go_silent(self):
        """Connections stay open and carry nothing. Those made before `resume` never recover."""
        self.silent = True

    def resume(self):
        self.era += 1
        self.silent = False

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.era = self.server.era
        with socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self._copy, args=(upstream, self.request), daemon=True).start()
            self._copy(self.request, upstream)

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self._alive():
                    sink.sendall(data)
            if self._alive():
                sink.shutdown(socket.SHUT_WR)

    def _alive(self):
        return not self.server.silent and self.era == self.server.era
