"""The operator's process, on a real database and a stand-in for the API server."""

import base64
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from queuety import current_job
from queuety.admin.pools import Pools
from queuety.models import Catalog, Handler
from queuety.scaling.sql import catalogs
from queuety_operator.controller import election
from support.ports import free_port
from support.waiting import eventually, throughout
from tests.cli.test_status import run_on
from tests.kubernetes_operator.api_server import TOKEN, ApiServer
from tests.kubernetes_operator.builders import SCHEMA, with_defaults
from tests.kubernetes_operator.test_grants import login


class Cluster:
    def __init__(self, folder, *options):
        self.api = ApiServer(folder, groups=["security.openshift.io/v1"])
        self._log = folder / "log"
        (folder / "token").write_text(TOKEN)
        self._port = port = free_port()
        host, api_port = self.api.server_address
        with self._log.open("w") as log:
            self.operator = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    Path(__file__).with_name("in_a_pod.py"),
                    "serve",
                    f"--port={port}",
                    *options,
                ],
                env={"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": str(api_port)},
                cwd=folder,
                stderr=log,
            )

    def log(self):
        return self._log.read_text()

    def metrics(self):
        return self.get("/metrics")

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def create(self, name, url, **spec):
        secret = {"metadata": {"name": name}, "data": {"url": base64.b64encode(url.encode()).decode()}}
        self.api.put("secrets", secret)
        spec |= {"database": {"urlSecretRef": {"name": name, "key": "url"}}, "queues": [name]}
        spec |= {"scaling": {"intervalSeconds": 0.25, "idleGraceSeconds": 0}}
        spec |= {} if "targetRef" in spec else {"image": "shop:1"}
        self.api.put(
            "queuetypools", {"metadata": {"name": name}, "spec": with_defaults(spec, SCHEMA["spec"])}
        )

    def deploy(self, name, replicas):
        spec = {"replicas": replicas, "template": {"metadata": {}}}
        self.api.put("deployments", {"metadata": {"name": name}, "spec": spec})

    def deployment(self, name):
        return self.api.objects["deployments"].get(name, {}).get("spec", {})

    def status(self, name):
        return self.api.objects["queuetypools"][name].get("status", {})

    def ready(self, name):
        return next(iter(self.status(name).get("conditions", ())), {"reason": None})


def reported(sql, name):
    return next((pool for pool in Pools(lambda: sql.database).list() if pool.name == f"store/{name}"), None)


@contextmanager
def started(folder, *options):
    cluster = Cluster(folder, *options)
    try:
        # On a fresh install it first has to compile the Kubernetes client.
        eventually(lambda: len(cluster.api.watches) == 2 or cluster.operator.poll() is not None, timeout=90)
        assert cluster.operator.poll() is None, cluster.log()
        yield cluster
    finally:
        cluster.operator.kill()
        cluster.operator.wait()
        cluster.api.close()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with started(tmp_path_factory.mktemp("operator"), "--read-nodes") as cluster:
        yield cluster


@pytest.fixture
def cluster(running, sql, empty_schema):
    """The operator outlives the test, so no later test may get this database."""
    yield running
    print(running.log())
    running.api.answers.clear()
    for name in list(running.api.objects["queuetypools"]):
        running.api.delete("queuetypools", name)


def test_on_openshift_pods_leave_their_user_id_to_the_cluster(cluster, sql):
    cluster.create("assigned", sql.url)
    pod = eventually(lambda: cluster.deployment("assigned"))["template"]["spec"]
    assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def test_a_pool_whose_disruption_budget_is_refused_says_so_and_scales(cluster, sql):
    def reasons():
        conditions = cluster.api.objects["queuetypools"]["bare"].get("status", {}).get("conditions", ())
        return {each["type"]: each["reason"] for each in conditions}

    cluster.api.answers["PATCH .*/poddisruptionbudgets/.*"] = 403
    cluster.create("bare", sql.url, protectJobs=True)
    eventually(lambda: reasons().get("JobsProtected") == "BudgetRejected")
    assert cluster.deployment("bare")["replicas"] == 1


def test_others_deployments_are_never_sent_and_yet_a_target_is_followed(cluster, sql):
    cluster.deploy("unrelated", 1)
    cluster.deploy("theirs", 0)
    cluster.create("aimed", sql.url, targetRef={"name": "theirs"}, minReplicas=2)
    eventually(lambda: cluster.deployment("theirs")["replicas"] == 2)

    cluster.deploy("theirs", 0)
    eventually(lambda: cluster.deployment("theirs")["replicas"] == 2, timeout=15)  # before the resync
    assert not {"unrelated", "theirs"} & cluster.api.sent


def test_status_says_that_a_deleted_pools_queue_is_unserved(cluster, sql):
    cluster.create("leaving", sql.url, minReplicas=0)
    (container,) = eventually(lambda: cluster.deployment("leaving"))["template"]["spec"]["containers"]
    template = {each["name"]: each.get("value") for each in container["env"]}["QUEUETY_POD_TEMPLATE"]
    catalog = Catalog({"job": Handler("job")}, queues=("leaving",))
    sql.database.run(lambda db: catalogs.publish(db, template, "store/leaving", catalog))
    sql.insert(handler="job", queue="leaving")
    eventually(lambda: sql.rows("SELECT 1 FROM queuety_catalogs WHERE served_until > UTC_TIMESTAMP()"))
    assert "no worker serves it" not in run_on(sql.url, "status")

    cluster.api.delete("queuetypools", "leaving")
    eventually(lambda: "leaving: no worker serves it" in run_on(sql.url, "status"))


def test_a_waiting_job_is_counted_and_needs_no_pod_until_its_signal(cluster, sql, app):
    job_id = app.job(lambda: current_job().wait_for("go"), name="job", queue="signalled").dispatch()
    app.worker().flush("signalled")
    cluster.create("signalled", sql.url, minReplicas=0)
    (container,) = eventually(lambda: cluster.deployment("signalled"))["template"]["spec"]["containers"]
    template = {each["name"]: each.get("value") for each in container["env"]}["QUEUETY_POD_TEMPLATE"]
    sql.database.run(lambda db: catalogs.publish(db, template, "store/signalled", app._catalog()))
    eventually(lambda: cluster.deployment("signalled")["replicas"] == 0)
    eventually(
        lambda: 'queuety_pool_waiting_jobs{namespace="store",pool="signalled"} 1.0' in cluster.metrics()
    )

    app.jobs.signal(job_id, "go")
    eventually(lambda: cluster.deployment("signalled")["replicas"] == 1)


def test_each_pool_of_a_database_counts_its_own_blocked_order_keys(cluster, sql, app):
    job = app.job(lambda: 1 / 0, name="job", max_attempts=1)
    for pool, keys in (blocked := {"one": 1, "two": 2}).items():
        for key in [*range(keys)] * 2:
            job.options(queue=pool, order_key=f"{pool}:{key}").dispatch()
        app.worker().flush(pool)
        cluster.create(pool, sql.url, minReplicas=0)
    lines = {
        f'queuety_pool_blocked_order_keys{{namespace="store",pool="{pool}"}} {keys:.1f}'
        for pool, keys in blocked.items()
    }
    eventually(lambda: lines.issubset(cluster.metrics().splitlines()))


def test_the_verdict_on_health_is_in_the_metrics(cluster, app, sql, flush):
    app.dispatch_many(app.job(lambda: 1 / 0, name="charge", backoff=[600]), [{}] * 5)
    flush()
    cluster.create("judged", login(sql, "operator"), minReplicas=0)
    labels = 'handler="{}",namespace="store",pool="judged",severity="problem"'
    lines = {
        f'queuety_pool_concerns{{cause="failing",{labels.format("charge")}}} 1.0',
        f'queuety_pool_concerns{{cause="unserved",{labels.format("")}}} 0.0',
    }
    eventually(lambda: lines.issubset(cluster.metrics().splitlines()))


def test_a_pool_is_reported_at_zero_and_as_it_grows_until_it_is_deleted(cluster, sql):
    cluster.deploy("php", 0)
    cluster.create("told", login(sql, "operator"), targetRef={"name": "php"}, minReplicas=0)
    idle = eventually(lambda: reported(sql, "told"))
    assert (idle.queues, idle.size, idle.wanted, idle.problem) == (("told",), 0, 0, None)
    assert idle.reason == cluster.status("told")["reason"] == "No job is ready."

    sql.insert(handler="job", queue="told")
    eventually(lambda: reported(sql, "told").size == 1)
    assert reported(sql, "told").reason == "0 running and 1 ready jobs need 1 worker."

    cluster.api.delete("queuetypools", "told")
    eventually(lambda: not sql.rows("SELECT 1 FROM queuety_pool_reports"))


def test_a_pool_that_the_operator_cannot_follow_is_reported_with_the_cause(cluster, sql):
    cluster.api.answers["PATCH .*/(deployments/stuck|queuetypools/stuck/status)"] = 404
    cluster.create("stuck", sql.url)
    assert "/stuck failed with 404" in eventually(lambda: reported(sql, "stuck")).problem


def test_a_pool_scales_without_the_grant_for_its_report(cluster, sql):
    url = login(sql, "operator")
    sql.rows(f"REVOKE ALL ON queuety_pool_reports FROM operator_{sql.name}")
    cluster.deploy("denied", 0)
    cluster.create("quiet", url, targetRef={"name": "denied"}, minReplicas=0)
    eventually(lambda: "store/quiet: the dashboard will not say" in cluster.log())

    sql.insert(handler="job", queue="quiet")
    eventually(lambda: cluster.deployment("denied")["replicas"] == 1)
    assert cluster.ready("quiet")["reason"] == "Ready"


def test_answers_that_never_end_are_backed_off_from_and_told_until_they_do(cluster, sql):
    api = cluster.api
    stopping = {
        "conflict": ("PATCH .*/deployments/conflict", 409),
        "missing": ("PATCH .*/deployments/missing", 404),
        "unrouted": ("GET .*/queuetypools/unrouted", 404),
        "forbidden": ("GET .*/secrets/forbidden", 403),
        "throttled": ("GET .*/deployments/throttled", 429),
    }
    mute = "PATCH .*/queuetypools/mute/status"
    api.answers |= dict(stopping.values()) | {mute: 404, "POST .*/events": 403}
    for name in (*stopping, "mute"):
        cluster.create(name, sql.url)

    for name, (request, status) in stopping.items():
        eventually(lambda name=name: cluster.ready(name)["reason"] == "ApiFailing")
        assert f"/{name} failed with {status}: it will not do" in cluster.ready(name)["message"]
        assert cluster.log().count(f"store/{name}: Scaling fails") == 1
        assert api.count(request) <= 8  # ten a second without a pause

    eventually(lambda: "store/mute: Writing the status fails" in cluster.log())
    assert "store/mute: Posting Events fails" in cluster.log()
    assert cluster.deployment("mute")["replicas"] == 1
    assert api.count(mute) <= 8

    api.answers.clear()
    eventually(lambda: {cluster.ready(name)["reason"] for name in (*stopping, "mute")} == {"Ready"})


@pytest.mark.long
def test_a_standby_and_a_leader_that_was_frozen_past_its_lease_write_nothing(tmp_path, sql):
    def hold(holder):
        api.put("leases", {"metadata": {"name": "queuety"}, "spec": {"holderIdentity": holder}})

    def writes():
        rows = [sql.rows(f"SELECT * FROM queuety_{table}") for table in ("witness", "pool_reports")]
        return api.count("(PATCH|POST) .*"), *rows

    with started(tmp_path, "--lease=store/queuety") as cluster:
        api = cluster.api
        eventually(lambda: api.objects["leases"].get("queuety", {}).get("spec", {}).get("holderIdentity"))
        hold("another")
        eventually(lambda: "has lost the lead" in cluster.log())
        api.requests.clear()
        cluster.create("shop", sql.url, minReplicas=1)
        eventually(lambda: api.count("GET .*/leases/queuety") >= 3)
        assert writes() == (0, [], [])

        hold(None)
        eventually(lambda: cluster.deployment("shop") and all(writes()))
        cluster.operator.send_signal(signal.SIGSTOP)
        time.sleep(election.LEAD_SECONDS)
        hold("another")
        api.delete("deployments", "shop")
        before = writes()
        cluster.operator.send_signal(signal.SIGCONT)

        eventually(lambda: cluster.log().count("has lost the lead") == 2)
        throughout(1.5, lambda: writes() == before)

        api.answers["PATCH .*/leases/queuety"] = 403
        api.delete("leases", "queuety")
        eventually(lambda: "it cannot take part in the election" in cluster.get("/readyz"))
        assert cluster.get("/healthz") == "ok"
        api.answers.clear()
        eventually(lambda: cluster.get("/readyz") == "ok")
        assert api.objects["leases"]["queuety"]["spec"]["holderIdentity"] == "another"

        hold(None)
        eventually(lambda: cluster.deployment("shop"))
        cluster.operator.terminate()
        assert cluster.operator.wait(30) == 0
        assert api.objects["leases"]["queuety"]["spec"]["holderIdentity"] is None
