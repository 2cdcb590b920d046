"""New versions of the app and of the operator, and the end of both."""

from e2e.harness.pools import settings
from e2e.harness.release import Release
from e2e.harness.waiting import throughout, until


def test_a_release_that_cannot_start_leaves_the_old_pods_working(pool):
    pool.create(minReplicas=2, maxReplicas=2).settle(2)
    old = pool.pods()

    pool.change(app="missing:app")
    until(lambda: pool.condition("Ready")["reason"] == "PodsFailing")
    pool.dispatch("work", 10)
    pool.drained()
    assert {run["pod"] for run in pool.database.runs()} <= old <= pool.pods()

    pool.change(app="jobs:app")
    pool.settle(2)
    assert pool.pods() == old


def test_a_rollout_lets_running_jobs_finish_and_warns_of_those_that_may_not(pool):
    pool.create(minReplicas=1, maxReplicas=1).settle(1)
    ((job, old),) = pool.hold(1).items()

    pool.change(env=settings(MAX_EXECUTION_TIME=900))
    until(lambda: old not in pool.pods())
    until(lambda: any("900 s, but drainSeconds is 300" in event["message"] for event in pool.events()))
    pool.database.release(job)

    pool.drained()
    assert [(run["pod"], run["finished"]) for run in pool.database.runs()] == [(old, True)]


def test_a_pod_that_is_deleted_while_it_imports_the_app_stops_at_once(pool):
    pool.create(minReplicas=1, env=[{"name": "IMPORT_SECONDS", "value": "3600"}])
    (pod,) = until(lambda: [p for p in pool.pod_objects() if p["status"]["phase"] == "Running"])

    pool.delete()
    until(lambda: pool.namespace.get("pods", pod["metadata"]["name"]) is None)  # its grace period is longer


def test_applying_again_and_upgrading_the_chart_under_load_touch_no_pod(pool, operator):
    pool.create(maxReplicas=2).settle(0)
    jobs = pool.hold(2)
    pool.dispatch("work", 10)
    pool.settle(2)
    before = pool.namespace.get("deployments", pool.name)["metadata"]["generation"], pool.pods()
    incarnation = operator.incarnation()

    pool.namespace.apply(pool.manifest)
    operator.install("resources.requests.cpu=51m")
    assert operator.incarnation() != incarnation
    until(lambda: (operator.metric("queuety_pool_reconciles_total", pool) or 0) >= 5)

    assert (pool.namespace.get("deployments", pool.name)["metadata"]["generation"], pool.pods()) == before
    pool.database.release(*jobs)
    pool.drained()
    pool.assert_undisturbed()


def test_with_roles_only_nothing_is_forbidden_and_after_uninstalling_nothing_is_stuck(own_site):
    namespace, api = own_site.namespace, own_site.namespace.api
    operator = Release.for_own_namespace(namespace).install()
    bindings = api.get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")["items"]
    assert namespace.name not in str(bindings)
    pool = own_site.pool("left-behind").create(minReplicas=2).settle(2)
    pool.change(minReplicas=1)
    pool.settle(1)
    assert [line for line in operator.log().splitlines() if " INFO " not in line] == []

    operator.uninstall()
    pool.dispatch("work", 3)
    pool.drained()
    throughout(1, lambda: len(pool.pods()) == 1)

    namespace.delete()
    until(lambda: api.get(f"/api/v1/namespaces/{namespace.name}") is None)
