"""A QueuetyPool with its database, as its owner sees it."""

import json

from e2e.harness.processes import ROOT
from queuety import Queuety
from support.waiting import until

# The example's image, with e2e/jobs.py in place of its app.
TEST_APP = {
    "image": "shop-worker:1",
    "app": "jobs:app",
    "template": {
        "spec": {
            "volumes": [{"name": "jobs", "configMap": {"name": "jobs"}}],
            "containers": [{"name": "worker", "volumeMounts": [{"name": "jobs", "mountPath": "/app"}]}],
        }
    },
}
# A worker per job and little patience, so that a scenario takes seconds.
EAGER = {"intervalSeconds": 0.5, "idleGraceSeconds": 1, "targetLatencySeconds": 0}
FALSE_AT_REST = ("Progressing", "Reconciling", "Stalled")


def publish_test_app(namespace):
    files = (f"--from-file={ROOT}/e2e/{name}.py" for name in ("jobs", "tasks"))
    namespace.kubectl("create", "configmap", "jobs", *files)


def settings(**values):
    return [{"name": f"QUEUETY_{name}", "value": str(value)} for name, value in values.items()]


class Pool:
    def __init__(self, namespace, name, database):
        self.namespace = namespace
        self.name = name
        self.database = database
        self.app = Queuety(database_url=database.outside_url)

    def create(self, **spec):
        self.namespace.apply(self.describe(**spec))
        return self

    def describe(self, **spec):
        """A pool of the test app, from zero to five pods, unless `spec` says otherwise."""
        self.namespace.secret(self.name, url=self.database.url)
        defaults = {
            "database": {"urlSecretRef": {"name": self.name, "key": "url"}},
            "minReplicas": 0,
            "maxReplicas": 5,
            **({} if "targetRef" in spec else TEST_APP),
        }
        self.manifest = {
            "apiVersion": "queuety.io/v1alpha1",
            "kind": "QueuetyPool",
            "metadata": {"name": self.name},
            "spec": defaults | spec | {"scaling": EAGER | spec.get("scaling", {})},
        }
        return self.manifest

    def change(self, **spec):
        self.namespace.kubectl("patch", "qp", self.name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def delete(self):
        self.namespace.kubectl("delete", "qp", self.name, "--ignore-not-found")

    def dispatch(self, handler, count, **payload):
        self.app.dispatch_many(handler, [payload] * count)

    def hold(self, count):
        """Starts jobs that run until they are released. Returns each one's pod, by its id."""
        jobs = {self.app.dispatch("hold", {}) for _ in range(count)}
        until(lambda: jobs <= {run["job"] for run in self.database.runs()})
        return {run["job"]: run["pod"] for run in self.database.runs() if run["job"] in jobs}

    def status(self):
        return self.namespace.get("queuetypools", self.name).get("status", {})

    def reason(self):
        return self.status().get("reason", "")

    def condition(self, kind):
        conditions = {condition["type"]: condition for condition in self.status().get("conditions", ())}
        return conditions.get(kind, {"status": "Unknown", "reason": "", "message": ""})

    def replicas(self):
        deployment = self.namespace.get("deployments", self.name)
        return deployment and deployment["spec"]["replicas"]

    def pod_objects(self):
        return self.namespace.list("pods", f"labelSelector=queuety.io/pool={self.name}")

    def pods(self):
        """The names of those that have not been told to stop."""
        every = (pod["metadata"] for pod in self.pod_objects())
        return {pod["name"] for pod in every if "deletionTimestamp" not in pod}

    def restarts(self):
        pods = self.pod_objects()
        return sum(c["restartCount"] for pod in pods for c in pod["status"].get("containerStatuses", ()))

    def events(self):
        query = f"fieldSelector=involvedObject.kind=QueuetyPool,involvedObject.name={self.name}"
        return self.namespace.list("events", query)

    def messages(self, reason):
        return [event["message"] for event in self.events() if event["reason"] == reason]

    def await_release(self, seconds=90):
        """As the manual says."""
        self.namespace.kubectl(
            "wait", f"qp/{self.name}", "--for=condition=Progressing=False", f"--timeout={seconds}s"
        )

    def settle(self, size):
        """Waits until the pool is Ready at this size and wants no other."""

        def settled():
            pool = self.namespace.get("queuetypools", self.name)
            status = pool.get("status", {})
            return (
                status.get("observedGeneration") == pool["metadata"]["generation"]
                and {status[count] for count in ("replicas", "readyReplicas", "desiredReplicas")} == {size}
                and all(c["status"] == str(c["type"] not in FALSE_AT_REST) for c in status["conditions"])
                and len(self.pods()) == size
            )

        until(settled)
        return self

    def drained(self, timeout=90):
        count = self.database.count
        until(lambda: count("pending") + count("processing") == 0, timeout=timeout)

    def assert_undisturbed(self):
        """Every job that keeps account ran once, to its end, in a pod that got no signal."""
        runs = self.database.runs()
        assert [run for run in runs if run["signalled"] or not run["finished"]] == []
        assert len(runs) == len({run["job"] for run in runs}) > 0
        assert (
            self.database.sql("SELECT id FROM queuety_jobs WHERE status != 'completed' OR attempts != 1")
            == []
        )
