"""The cluster, as its administrator sees it."""

import json
import urllib.error
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.processes import host_ip, run
from support.ports import free_port, listens
from support.processes import running
from support.waiting import until

GROUPS = {
    "deployments": "/apis/apps/v1",
    "horizontalpodautoscalers": "/apis/autoscaling/v2",
    "leases": "/apis/coordination.k8s.io/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "queuetypools": "/apis/queuety.io/v1alpha1",
}


class Api:
    """Reads go through one `kubectl proxy`: a kubectl for each poll would starve the pods of CPU."""

    def __init__(self, address):
        self.address = address

    @classmethod
    @contextmanager
    def connect(cls, folder):
        host_ip()  # refuses to go on with whatever cluster the caller's own kubeconfig names
        port = free_port()
        with running("kubectl", "proxy", f"--port={port}", log=folder / "proxy.log"):
            until(lambda: listens(port))
            yield cls(f"127.0.0.1:{port}")

    def text(self, path):
        with urllib.request.urlopen(f"http://{self.address}{path}", timeout=30) as response:
            return response.read().decode()

    def get(self, path):
        try:
            return json.loads(self.text(path))
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise

    def samples(self, path):
        return [
            sample for family in text_string_to_metric_families(self.text(path)) for sample in family.samples
        ]


class Namespace:
    def __init__(self, api, name):
        self.api = api
        self.name = name

    @classmethod
    def create(cls, api, name):
        """Every pod of the suite, the operator's too, has to meet the restricted level."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = cls(api, name)
        namespace.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )
        return namespace

    def delete(self):
        self.kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", f"--namespace={self.name}", *arguments, stdin=stdin)

    def apply(self, *manifests):
        self.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        )

    def secret(self, name, **data):
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})

    def get(self, plural, name):
        return self.api.get(f"{self._path(plural)}/{name}")

    def list(self, plural, query=""):
        return self.api.get(f"{self._path(plural)}?{query}")["items"]

    def metrics_path(self, pod):
        port = pod["metadata"]["annotations"]["prometheus.io/port"]
        return f"{self._path('pods')}/{pod['metadata']['name']}:{port}/proxy/metrics"

    def _path(self, plural):
        return f"{GROUPS.get(plural, '/api/v1')}/namespaces/{self.name}/{plural}"
