"""The operator, installed from the chart as a user would."""

import psutil

from e2e.harness.processes import run
from support.waiting import until


class Release:
    def __init__(self, namespace, *settings):
        self.namespace = namespace
        self._settings = ["image.tag=e2e", "image.pullPolicy=Never", *settings]
        self._writes_schema = f"writes-of-{namespace.name}"

    @classmethod
    def for_own_namespace(cls, namespace):
        """With Roles only. Many of these share a cluster, so none of them owns the CRD."""
        run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", "crds")
        until(lambda: namespace.api.get("/apis/queuety.io/v1alpha1"))
        return cls(namespace, f"watchNamespaces={{{namespace.name}}}", "crds.install=false")

    def install(self, *settings, chart="charts/queuety"):
        values = [f"--set={setting}" for setting in (*self._settings, *settings)]
        self._helm("upgrade", "--install", "queuety", chart, "--wait", *values)
        return self

    def uninstall(self):
        self._helm("uninstall", "queuety", "--wait")
        until(lambda: not self._pods())

    def stop(self):
        self.namespace.kubectl("scale", "deploy/queuety", "--replicas=0")
        until(lambda: not self._pods())

    def start(self):
        self.namespace.kubectl("scale", "deploy/queuety", "--replicas=1")
        self.wait()

    def wait(self):
        self.namespace.kubectl("rollout", "status", "deploy/queuety", "--timeout=120s")

    def pod(self):
        (pod,) = self._pods()
        return pod

    def leader(self):
        """The name of the pod that holds the Lease."""
        return self.namespace.get("leases", "queuety-leader").get("spec", {}).get("holderIdentity")

    def process_of(self, pod):
        """To signal it as no request to the cluster can."""
        (process,) = (
            each
            for each in psutil.process_iter(["cmdline", "environ"])
            if "serve" in (each.info["cmdline"] or ()) and (each.info["environ"] or {}).get("HOSTNAME") == pod
        )
        return process

    def incarnation(self):
        """Changes with any restart."""
        pod = self.pod()
        return pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]

    def log(self):
        return self.namespace.kubectl("logs", "deploy/queuety")

    def samples(self):
        return self.namespace.api.samples(self.namespace.metrics_path(self.pod()))

    def count_writes(self):
        """The API server counts requests by flow schema, so the operator's writes get one of their own."""
        account = {"namespace": self.namespace.name, "name": "*"}
        verbs = ["create", "update", "patch", "delete", "deletecollection"]
        anywhere = {"apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
        rule = {
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
            "resourceRules": [{"verbs": verbs, **anywhere}],
        }
        self.namespace.apply(
            {
                "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
                "kind": "FlowSchema",
                "metadata": {"name": self._writes_schema},
                "spec": {"priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]},
            }
        )
        return self

    def writes(self):
        """Since `count_writes`. Kubernetes has writes of its own for a while after a pod has gone."""
        return sum(
            sample.value
            for sample in self.namespace.api.samples("/metrics")
            if sample.name == "apiserver_flowcontrol_dispatched_requests_total"
            and sample.labels["flow_schema"] == self._writes_schema
        )

    def metric(self, name, pool, **labels):
        labels |= {"namespace": pool.namespace.name, "pool": pool.name}
        return next((s.value for s in self.samples() if s.name == name and s.labels == labels), None)

    def run(self, pool, *command):
        """The documented way in at zero pods."""
        name = f"{pool.namespace.name}/{pool.name}"
        return self.namespace.kubectl(
            "exec", "deploy/queuety", "--", "queuety-operator", "run", name, *command
        )

    def _pods(self):
        return self.namespace.list("pods", "labelSelector=app.kubernetes.io/name=queuety-operator")

    def _helm(self, *arguments):
        return run("helm", f"--namespace={self.namespace.name}", *arguments)
