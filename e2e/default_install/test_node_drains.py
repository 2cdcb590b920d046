"""protectJobs. With a drain of one second, any eviction of a busy pod would show."""

from e2e.harness.drains import drain_under_a_job, draining
from support.waiting import throughout, until

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def test_a_drain_waits_for_the_running_job_alone_and_never_for_an_idle_pod(pool):
    def marks(pod):
        annotations = pool.namespace.get("pods", pod)["metadata"]["annotations"]
        return {name: value for name, value in annotations.items() if name in MARKS}

    def meanwhile(pod):
        assert marks(pod) == MARKS
        assert pool.namespace.list("poddisruptionbudgets")
        until(lambda: pool.database.sql("SELECT 1 FROM queuety_workers WHERE retiring_until IS NOT NULL"))
        throughout(2, lambda: pod in pool.pods())  # more than a heartbeat, so it has seen the mark
        late = pool.app.dispatch("work", {})
        throughout(2, lambda: pool.database.job(late)["status"] == "pending")

    pool.create(minReplicas=1, maxReplicas=1, workersPerPod=2, drainSeconds=1, protectJobs=True)
    drain_under_a_job(pool, meanwhile)
    pool.drained()
    pool.assert_undisturbed()

    (idle,) = pool.settle(1).pods()
    until(lambda: not (marks(idle) or pool.namespace.list("poddisruptionbudgets")))
    with draining(pool) as drain:
        drain.result()
    assert pool.settle(1).pods() != {idle}
