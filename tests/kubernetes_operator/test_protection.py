from dataclasses import replace

import pytest

from queuety.db.server_status import Connections
from queuety.models import Catalog
from queuety.scaling.sql import workers
from queuety_operator.planning import manifests
from queuety_operator.planning.objects import Node
from support.waiting import eventually, throughout
from tests.kubernetes_operator.builders import observation, pod, pool, reading, turn, worker

SHOP = pool(protectJobs=True, minReplicas=1, maxReplicas=1)
NODES = {"cordoned": Node.parse({"spec": {"unschedulable": True}}), "fine": Node()}


def plan(found, *pods, spec=SHOP, reads_nodes=True):
    seen = observation(spec, found, len(pods), pods=pods)
    return turn(replace(seen, nodes=NODES, reads_nodes=reads_nodes))


def asking(name, wants, **fields):
    return replace(worker(name, **fields), wants_protection=wants)


def test_a_pod_has_the_marks_only_while_its_worker_wants_them():
    made = plan(reading(asking("a", True), asking("b", False, busy=1)), pod(SHOP, "a"), pod(SHOP, "b"))
    assert (made.protection.pods, made.protection.granted) == ({"a"}, {"worker of a"})


def test_without_the_right_to_read_nodes_nothing_is_protected_or_asked_of_workers():
    made = plan(reading(asking("a", True)), pod(SHOP, "a"), reads_nodes=False)
    assert (made.protection.pods, made.rollout.protects) == (set(), False)


@pytest.mark.parametrize(("limit", "protected"), [(300, set()), (301, {"a"}), (None, {"a"})])
def test_a_pod_that_does_not_ask_is_protected_while_it_runs_any_job_that_may_be_long(limit, protected):
    busy = worker("a", busy=1)
    busy = replace(busy, identity=replace(busy.identity, name="a:1234"))
    found = reading(busy, worker("b"), catalog=Catalog({}, longest_time_limit=limit))
    assert plan(found, pod(SHOP, "a"), pod(SHOP, "b")).protection.pods == protected


def test_a_pod_on_a_node_that_goes_is_retired_replaced_and_then_removed():
    old, new = pod(SHOP, "old", node="cordoned"), pod(SHOP, "new", node="fine")
    busy, idle = worker("old", busy=1, retiring=True), worker("old", retired=True)

    def step(found, *pods):
        made = plan(found, *pods).step
        return made.replicas, made.retiring, made.leaving

    assert step(reading(worker("old", busy=1)), old) == (2, {"old"}, set())
    assert step(reading(idle), old) == (2, {"old"}, set())
    assert step(reading(busy, worker("new")), old, new) == (2, {"old"}, set())
    # Kubernetes would take the one that is not Ready.
    assert step(reading(idle), old, replace(new, ready=False, trouble="Unschedulable")) == (2, {"old"}, set())
    assert step(reading(idle, worker("new")), old, new) == (1, {"old"}, {"old"})


def test_replacing_pods_never_passes_the_connection_ceiling():
    spec = pool(protectJobs=True, maxReplicas=20)
    pods = [pod(spec, name, node="cordoned" if name in "ab" else "fine") for name in "abcd"]
    seen = observation(spec, reading(*(worker(name, busy=1) for name in "abcd"), ready=500), 4, pods=pods)
    full = replace(seen, nodes=NODES, reads_nodes=True, connections=Connections(135, 151))
    assert turn(full).step.replicas == 4


def test_turning_protection_on_is_a_release():
    assert plan(reading(), pod(SHOP, "a")).release.pending
    assert not plan(reading(), pod(SHOP, "a"), reads_nodes=False).release.pending


def test_a_pod_that_tolerates_the_cordon_stays_or_its_successors_would_never_end():
    tolerant = pod(SHOP, "a", node="cordoned", tolerated=frozenset([None]))
    assert plan(reading(worker("a")), tolerant).step.replicas == 1


@pytest.mark.parametrize(
    ("key", "goes"),
    [("ToBeDeletedByClusterAutoscaler", True), ("karpenter.sh/disrupted", True), ("gpu", False)],
)
def test_only_the_taints_of_a_removal_count(key, goes):
    assert bool(Node.parse({"spec": {"taints": [{"key": key}]}}).removal_taints) == goes


def test_the_marks_come_off_again_but_for_those_of_the_pools_own_template():
    own = {"karpenter.sh/do-not-disrupt": "true"}
    assert manifests.protection(pool(template={"metadata": {"annotations": own}}), on=False) == {
        "labels": {"queuety.io/protected": None},
        "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": None, **own},
    }


@pytest.mark.long
def test_a_worker_starts_a_long_job_once_it_is_protected_and_short_ones_at_once(site, sql):
    def wants():
        return sql.value("SELECT wants_protection FROM queuety_workers")

    site.define("app.job(lambda: (note('start'), wait_for()), name='long', timeout=0)")
    running = site.pool(2, protect_jobs=True)
    long = site.dispatch("long")
    site.dispatch("task")
    eventually(wants)
    site.await_notes("end", handler="task")
    eventually(lambda: "once the operator has protected its pod" in site.producer.jobs.explain(long))
    assert not site.notes(handler="long")

    sql.database.run(lambda db: workers.grant_protection(db, sql.column("SELECT name FROM queuety_workers")))
    site.await_notes("start", handler="long")
    throughout(3, wants)  # longer than it goes on wanting it after a job
    assert "has not protected" not in running.log
    site.release()
    eventually(lambda: not wants())
    assert not sql.value("SELECT protected FROM queuety_workers")

    site.dispatch("long")
    site.await_notes("start", 2, handler="long")
    eventually(lambda: "the operator has not protected this pod" in running.log)
