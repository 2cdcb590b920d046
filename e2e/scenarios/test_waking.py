"""What brings a pool back from zero pods, and what does not."""

import json
from contextlib import suppress
from datetime import datetime, timedelta

from e2e.harness.pools import settings
from e2e.harness.processes import ROOT, CommandFailed, run
from queuety.db import migrations
from support.waiting import throughout, until


def test_a_pod_killed_before_its_drain_ends_has_its_job_retried(pool):
    pool.create(env=settings(WORKER_LEASE=10, RETRY_BACKOFF=1)).settle(0)
    ((job, pod),) = pool.hold(1).items()

    pool.namespace.kubectl("delete", "pod", pod, "--wait=false")
    pool.settle(0)  # a terminating pod's job is no demand
    with suppress(CommandFailed):  # the shell may go down with its container
        pool.namespace.kubectl(
            "exec", pod, "--", "sh", "-c", f"kill -KILL {pool.database.runs()[0]['supervisor']}"
        )

    until(lambda: len(pool.database.runs()) == 2)
    pool.database.release(job)
    until(lambda: pool.database.job(job)["status"] == "completed")
    pool.settle(0)


def test_a_delayed_job_wakes_the_pool_only_when_it_falls_due(pool):
    pool.create().settle(0)

    job = pool.app.dispatch("work", {}, delay=3600)
    throughout(2, lambda: pool.replicas() == 0)
    pool.database.sql("UPDATE queuety_jobs SET available_at = UTC_TIMESTAMP() WHERE id = %s", job)
    pool.drained()


def test_an_unknown_handler_gets_one_look_and_a_new_image_another(pool):
    pool.create().settle(0)

    def scale_outs():
        return [event["message"] for event in pool.events() if event["reason"] == "ScaledOut"]

    pool.dispatch("send_receipt", 50, order_id=1, seconds=0)
    until(lambda: len(scale_outs()) == 2)
    pool.settle(0)
    until(lambda: pool.reason() == "No job can run (50 unknown to the image).")
    throughout(3, lambda: pool.replicas() == 0)
    assert all(message.startswith("From 0 to 1 pod.") for message in scale_outs())
    assert len(scale_outs()) == 2

    pool.change(app="shop:app", template=None, maxReplicas=1)
    pool.drained()


def test_a_schedule_wakes_the_pool_until_a_release_removes_it(pool):
    def make_due():
        pool.database.sql("UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP()")

    pool.create(env=[{"name": "SCHEDULED", "value": "yes"}]).settle(0)
    until(lambda: not pool.pod_objects())  # one that is on its way out would still tick
    make_due()
    until(lambda: pool.database.count("completed") == 1)
    assert any("A schedule is due" in event["message"] for event in pool.events())

    pool.change(env=None)
    until(lambda: len(pool.database.sql("SELECT 1 FROM queuety_catalogs")) == 2)
    pool.settle(0)
    until(lambda: not pool.pod_objects())
    make_due()
    throughout(2, lambda: pool.replicas() == 0)


def test_a_workflow_that_waits_for_a_signal_holds_no_pod(pool):
    pool.create().settle(0)
    pool.app.dispatch("ask_for_approval", {})
    until(lambda: pool.database.count("completed") == 2)
    pool.settle(0)
    assert pool.app.workflows.get(1).status == "waiting"

    pool.app.workflows.signal(1, "approved", {"by": "ada"})
    until(lambda: pool.app.workflows.get(1).state == {"steps": 2, "by": "ada"})
    pool.settle(0)


def test_a_pool_at_zero_serves_its_queue_until_it_is_deleted(pool):
    def served():
        status = run(
            *("env", f"QUEUETY_DATABASE_URL={pool.database.outside_url}"),
            *("queuety", "status", "--queue=default", "--format=json"),
        )
        return json.loads(status)["queues"][0]["served"]

    pool.create().settle(0)
    until(lambda: not pool.pod_objects())
    assert served()
    pool.delete()
    until(lambda: not served())


def test_the_cronjob_works_a_queue_off_with_no_pool(pool):
    migrations.migrate(pool.app._database, take_over=False)
    pool.dispatch("send_receipt", 3, order_id=1, seconds=0)
    pool.namespace.secret("shop-db", url=pool.database.url)
    pool.namespace.kubectl("apply", "-f", f"{ROOT}/examples/deploy/cronjob.yaml")
    pool.namespace.kubectl("create", "job", "now", "--from=cronjob/shop-flush")
    until(lambda: pool.database.count("completed") == 3)
    pool.namespace.kubectl("delete", "cronjob", "shop-flush")


def test_a_pod_is_started_ahead_of_a_delayed_job_by_the_time_that_pods_take(pool):
    pool.create(env=[{"name": "IMPORT_SECONDS", "value": "4"}], protectJobs=True)
    until(lambda: "startSeconds" in pool.status() and not pool.pod_objects() and pool.replicas() == 0)
    start = pool.status()["startSeconds"]
    assert start >= 4
    assert pool.condition("JobsProtected")["reason"] == "NodesUnreadable"

    job = pool.app.dispatch("work", {}, delay=start + 5)
    throughout(1, lambda: pool.replicas() == 0)
    (pod,) = until(pool.pod_objects)

    created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    assert pool.app.jobs.get(job).available_at - created >= timedelta(seconds=4)
    pool.drained()
