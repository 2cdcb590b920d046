"""As much of an API server as the operator uses, for answers that a real one gives only when it is broken."""

import json
import queue
import re
import ssl
import subprocess
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KINDS = {
    "/api/v1": ("namespaces", "Namespace"),
    "/apis/apiextensions.k8s.io/v1": ("customresourcedefinitions", "CustomResourceDefinition"),
    "/apis/apps/v1": ("deployments", "Deployment"),
    "/apis/queuety.io/v1alpha1": ("queuetypools", "QueuetyPool"),
}
TOKEN = "the-token"
_PATH = re.compile(r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/[^/]+)?/(\w+)(?:/([^/]+))?(?:/status)?")


class ApiServer(ThreadingHTTPServer):
    """Names are unique across namespaces. A Deployment's pods are Ready at once."""

    def __init__(self, folder, *, groups=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.groups = (*(path.removeprefix("/apis/") for path in KINDS if "/apis/" in path), *groups)
        self.objects = defaultdict(dict)
        self.requests = []
        self.answers = {}  # the status to give, by a pattern for "METHOD path"
        self.sent = set()  # the names of all objects that were listed or watched
        self.watches = []
        self.lock = threading.RLock()
        self.certificate = folder / "ca.crt"
        subprocess.run(
            [
                *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=api"),
                *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", self.certificate),
            ],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, folder / "key")
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for *_, events in self.watches:
            events.put(None)

    def put(self, plural, body):
        with self.lock:
            name = body["metadata"]["name"]
            old = self.objects[plural].get(name, {"metadata": {"generation": 0, "resourceVersion": "0"}})
            metadata = {"namespace": "store", "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"}
            metadata |= body["metadata"]
            metadata["generation"] = old["metadata"]["generation"] + (old.get("spec") != body.get("spec"))
            metadata["resourceVersion"] = str(int(old["metadata"]["resourceVersion"]) + 1)
            body = self.objects[plural][name] = body | {"metadata": metadata}
            if plural == "deployments":
                pods = dict.fromkeys(
                    ("replicas", "readyReplicas", "updatedReplicas"), body["spec"]["replicas"]
                )
                body["status"] = pods | {"observedGeneration": metadata["generation"]}
            self._notify(plural, "MODIFIED", body)
            return body

    def delete(self, plural, name):
        with self.lock:
            self._notify(plural, "DELETED", self.objects[plural].pop(name))

    def count(self, pattern):
        return sum(bool(re.fullmatch(pattern, request)) for request in tuple(self.requests))

    def answer(self, method, path, query, body):
        self.requests.append(request := f"{method} {path}")
        for pattern, status in tuple(self.answers.items()):
            if re.fullmatch(pattern, request):
                return status, {"kind": "Status", "code": status, "message": "it will not do"}
        if found := self._discovery(path):
            return 200, found
        plural, name = _PATH.fullmatch(path).groups()
        old, label = self.objects[plural].get(name), query.get("labelSelector")
        if method == "POST":
            return 201, self.put(plural, body)
        if not name:
            items = [item for item in self.objects[plural].values() if self._selects(label, item)]
            if "watch" not in query:
                return 200, {"metadata": {"resourceVersion": "1"}, "items": items}
            self.watches.append((plural, label, events := queue.Queue()))
            for item in items:
                events.put({"type": "ADDED", "object": item})
            return 200, events
        if "dryRun" in query:
            return 200, body
        if body and "kind" in body:  # an apply
            return 200, self.put(plural, body)
        if not old:
            return 404, {"kind": "Status", "code": 404, "message": f'{plural} "{name}" not found'}
        if method == "DELETE":
            self.delete(plural, name)
        if method == "PATCH":
            return 200, self.put(plural, old | {key: old.get(key, {}) | body[key] for key in body})
        return 200, old

    def _discovery(self, path):
        if path == "/apis":
            versions = (group.split("/") for group in self.groups)
            return {
                "groups": [
                    {"name": name, "versions": [{"version": v}], "preferredVersion": {"version": v}}
                    for name, v in versions
                ]
            }
        if names := KINDS.get(path):
            resource = {"name": names[0], "singularName": "", "kind": names[1], "namespaced": True}
            return {"resources": [resource | {"verbs": ["list", "watch", "patch"]}]}
        return {"versions": ["v1"]} if path == "/api" else None

    def _notify(self, plural, change, body):
        for watched, label, events in self.watches:
            if watched == plural and self._selects(label, body):
                events.put({"type": change, "object": body})

    def _selects(self, label, body):
        if selected := not label or label in body["metadata"].get("labels", ()):
            self.sent.add(body["metadata"]["name"])
        return selected


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # the operator has gone
            super().handle()

    def do_GET(self):
        if self.headers.get("Authorization", "").lower() != f"bearer {TOKEN}":
            return self.send_error(401)
        url, text = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, answer = self.server.answer(
                self.command, url.path, dict(parse_qsl(url.query)), json.loads(text or "null")
            )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        for item in iter(answer.get, None) if isinstance(answer, queue.Queue) else [answer]:
            self.wfile.write(f"{json.dumps(item)}\n".encode())
        return None

    do_DELETE = do_PATCH = do_POST = do_GET

    def log_message(self, *_):
        pass
