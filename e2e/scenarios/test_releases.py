"""New versions of the app and of the operator, and the end of both."""

from e2e.harness.pools import settings
from e2e.harness.release import Release
from support.waiting import throughout, until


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


def test_a_job_that_checkpoints_goes_through_two_rollouts_and_a_scale_in_and_repeats_no_step(pool):
    def pods_so_far():
        return list(
            dict.fromkeys(row["pod"] for row in pool.database.sql("SELECT pod FROM steps ORDER BY id"))
        )

    pool.create(minReplicas=1, maxReplicas=1, workersPerPod=3).settle(1)
    job = pool.app.dispatch("sync", {})
    until(pods_so_far)
    for release in (1, 2):
        pool.change(env=[{"name": "RELEASE", "value": str(release)}])
        until(lambda: len(pods_so_far()) == release + 1)  # noqa: B023
        pool.settle(1)

    # The other pod gets more jobs, so the scale-in picks this job's.
    first = pods_so_far()[-1]
    pool.change(minReplicas=2, maxReplicas=2)
    pool.settle(2)
    held = pool.hold(5)
    pool.database.release(
        *[each for each in held if held[each] == first], max(held, key=lambda j: held[j] != first)
    )
    until(lambda: pool.database.count("processing") == 3)
    pool.change(minReplicas=1, maxReplicas=1)
    pool.settle(1)
    until(lambda: len(pods_so_far()) == 4)
    assert pool.pods() == {pods_so_far()[-1]}

    pool.database.release(job, *held)
    pool.drained()
    steps = [row["step"] for row in pool.database.sql("SELECT step FROM steps ORDER BY id")]
    assert steps == list(range(len(steps)))
    assert (pool.database.job(job)["status"], pool.database.job(job)["attempts"]) == ("completed", 1)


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
