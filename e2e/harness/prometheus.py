"""A real Prometheus that scrapes the pods that ask for it, through the API server's proxy."""

import json
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

from e2e.harness.processes import ROOT
from support.ports import free_port
from support.processes import running
from support.waiting import until


class Prometheus:
    def __init__(self, port, targets_file):
        self._port = port
        self._targets_file = targets_file

    @classmethod
    @contextmanager
    def start(cls, folder):
        port, targets, config = free_port(), folder / "targets.json", folder / "prometheus.json"
        targets.write_text("[]")
        job = {"job_name": "pods", "honor_labels": True, "file_sd_configs": [{"files": [str(targets)]}]}
        rules = [str(ROOT / "charts/queuety/files/alerts.yaml")]
        timing = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config.write_text(json.dumps({"global": timing, "rule_files": rules, "scrape_configs": [job]}))
        options = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data"]
        with running("prometheus", *options, f"--web.listen-address=127.0.0.1:{port}", log=folder / "log"):
            prometheus = cls(port, targets)
            until(prometheus.is_ready)
            yield prometheus

    def is_ready(self):
        """It listens a moment before it can answer, and says 503 meanwhile."""
        with suppress(OSError):
            return self.query("vector(1)")
        return False

    def discover(self, *namespaces):
        """Debian's build has no Kubernetes discovery. This gives the labels that the PodMonitor does."""
        targets = [
            {
                "targets": [namespace.api.address],
                "labels": {
                    "__metrics_path__": namespace.metrics_path(pod),
                    "namespace": namespace.name,
                    "pod": pod["metadata"]["name"],
                    "pool": pod["metadata"]["labels"].get("queuety.io/pool", ""),
                },
            }
            for namespace in namespaces
            for pod in namespace.list("pods")
            if pod["metadata"].get("annotations", {}).get("prometheus.io/scrape") == "true"
        ]
        self._targets_file.write_text(json.dumps(targets))

    def query(self, expression):
        url = f"http://127.0.0.1:{self._port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]["result"]
