import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def new_receiver():
    """A receiver on loopback. Its `answers` are statuses, used in turn; None never answers."""
    servers, closing = [], threading.Event()

    def start(*answers, seconds=0):
        receiver = SimpleNamespace(answers=list(answers), requests=[])

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["Content-Length"]))
                request = SimpleNamespace(path=self.path, headers=self.headers, raw=raw, body=json.loads(raw))
                receiver.requests.append(request)
                if (status := receiver.answers.pop(0) if receiver.answers else 204) is None:
                    closing.wait()
                    return
                closing.wait(seconds)
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        return receiver

    yield start
    closing.set()
    for server in servers:
        server.shutdown()
        server.server_close()
