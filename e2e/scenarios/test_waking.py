"""What brings a pool back from zero pods, and what does not."""

from contextlib import suppress

from e2e.harness.pools import settings
from e2e.harness.processes import CommandFailed
from e2e.harness.waiting import throughout, until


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
