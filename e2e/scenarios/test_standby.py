"""Two operators, of which one acts. With a drain of one second, any signal to a job would show."""

import pytest

from e2e.harness.processes import run
from e2e.harness.release import Release
from e2e.scenarios.test_scale_in import two_busy_pods_one_retiring
from support.waiting import throughout, until


@pytest.mark.long
def test_the_standby_finishes_the_scale_in_of_a_leader_that_is_killed_or_frozen(own_site):
    namespace = own_site.namespace
    operator = Release.for_own_namespace(namespace).install("replicaCount=2")
    assert "kind: Lease" not in run("helm", f"--namespace={namespace.name}", "get", "manifest", "queuety")
    pool = own_site.pool("shop")
    jobs, last = two_busy_pods_one_retiring(pool)

    # Its pod goes first, or it would restart there and lead on. Frozen, it cannot resign.
    (process := operator.process_of(killed := operator.leader())).suspend()
    namespace.kubectl("delete", "pod", killed, "--wait=false")
    process.kill()
    pool.database.release(last)
    pool.settle(1)
    assert operator.leader() != killed
    operator.wait()

    (process := operator.process_of(frozen := operator.leader())).suspend()
    try:
        until(lambda: operator.leader() != frozen)
        pool.change(maxReplicas=2)
        jobs |= pool.hold(1)
        pool.settle(2)
        told = namespace.kubectl("logs", frozen)
        generation = namespace.get("deployments", pool.name)["metadata"]["generation"]
    finally:
        process.resume()  # it still knows of a maximum of one pod
    until(lambda: "has lost the lead" in namespace.kubectl("logs", frozen))
    throughout(2, lambda: namespace.get("deployments", pool.name)["metadata"]["generation"] == generation)
    assert len(namespace.kubectl("logs", frozen).removeprefix(told).splitlines()) == 1

    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()
