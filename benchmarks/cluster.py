"""The operator on the test cluster: e2e/run with python -m benchmarks.cluster [PART...]"""

import argparse
import statistics
import time
from datetime import timedelta

from benchmarks.autoscaling.ours import Operator
from benchmarks.autoscaling.traces import Trace
from benchmarks.autoscaling.world import Setup, World
from e2e.harness.drains import drain_under_a_job
from e2e.harness.flows import steady_flow
from e2e.harness.kube import Namespace
from e2e.harness.release import Release
from e2e.harness.site import Site
from e2e.scenarios.test_canary import ship_a_bad_release, ship_a_good_release, with_canary
from e2e.scenarios.test_connections import long_jobs_a_burst_and_a_release
from queuety_operator.planning.spec import ScalingSpec
from support.waiting import until


def now(pool):
    return pool.database.sql("SELECT NOW(3) AS now")[0]["now"]


def at_zero(pool):
    pool.settle(0)
    until(lambda: not pool.pod_objects())
    return pool


def wake(site, rounds):
    """From dispatch to the job's first line, with no pod and the default interval. Returns the median."""
    pool = site.pool("wake").create(scaling={"intervalSeconds": 1})
    seconds = []
    for done in range(rounds):
        at_zero(pool)
        time.sleep(done / rounds)  # spreads the dispatches over the interval
        sent = now(pool)
        pool.dispatch("work", 1)
        pool.drained()
        seconds.append((pool.database.runs()[-1]["started"] - sent).total_seconds())
    pool.delete()
    print(f"{rounds} wakes from zero: median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s")
    return statistics.median(seconds)


def burst(site, jobs, start_seconds):
    """The same burst on the cluster and in the simulation."""
    duration, grace, setup = 2, 10, Setup(workers_per_pod=4, max_pods=5, start_seconds=start_seconds)
    scaling = {"intervalSeconds": 1, "idleGraceSeconds": grace, "targetLatencySeconds": 30}
    pool = at_zero(site.pool("burst").create(maxReplicas=5, workersPerPod=4, scaling=scaling))
    sent = now(pool)
    pool.dispatch("work", jobs, seconds=duration)
    pod_seconds, last = 0, time.monotonic()
    while (pods := len(pool.pod_objects())) or not pod_seconds:
        time.sleep(0.25)
        pod_seconds += pods * (time.monotonic() - last)
        last = time.monotonic()
    pool.assert_undisturbed()
    waits = [(run["started"] - sent).total_seconds() for run in pool.database.runs()]
    pool.delete()

    trace = Trace("burst", ((0.5, duration),) * jobs)
    simulated = World(trace, setup).play(Operator(setup, ScalingSpec(1, 30, grace)))
    print(f"burst of {jobs} jobs of {duration} s, with simulated pods that start in {start_seconds:.1f} s:")
    print(
        f"  cluster     p95 wait {statistics.quantiles(waits, n=20)[-1]:.1f} s, {pod_seconds:.0f} pod-seconds"
    )
    print(f"  simulation  p95 wait {simulated.p95_wait:.1f} s, {simulated.pod_seconds:.0f} pod-seconds")


def pools(site, operator, count, seconds):
    """Idle pools on one database, each with a queue of its own and the default interval."""
    first = at_zero(site.pool("many").create(scaling={"intervalSeconds": 1}))
    copies = [
        first.manifest
        | {"metadata": {"name": f"many-{n}"}, "spec": first.manifest["spec"] | {"queues": [f"queue-{n}"]}}
        for n in range(1, count)
    ]

    def at_rest(expected):
        statuses = [pool.get("status", {}) for pool in site.namespace.list("queuetypools")]
        idle = [status.get("reason") == "No job is ready." and not status["replicas"] for status in statuses]
        return idle == [True] * expected

    # Each starts a pod to learn its image's jobs, and one small node cannot start them all at once.
    for start in range(0, len(copies), 10):
        site.namespace.apply(*copies[start : start + 10])
        until(lambda: at_rest(min(start + 11, count)), timeout=300)  # noqa: B023
    until(lambda: not site.namespace.list("pods"))
    time.sleep(5)  # Kubernetes' own last writes

    def measure():
        samples = operator.samples()
        passes = {s.labels["pool"]: s.value for s in samples if s.name == "queuety_pool_reconciles_total"}
        return time.monotonic(), passes, {sample.name: sample.value for sample in samples}

    writes, (began, passes_before, before) = operator.writes(), measure()
    time.sleep(seconds)
    ended, passes_after, after = measure()
    rates = [(passes_after[pool] - passes_before[pool]) / (ended - began) for pool in passes_after]
    cores = (after["process_cpu_seconds_total"] - before["process_cpu_seconds_total"]) / (ended - began)
    print(f"{len(rates)} idle pools for {seconds} s:")
    print(f"  operator {after['process_resident_memory_bytes'] / 1e6:.0f} MB resident, {cores:.2f} cores")
    print(
        f"  readings a second: {min(rates):.2f} in the slowest pool, {statistics.fmean(rates):.2f} on average"
    )
    print(f"  API writes: {operator.writes() - writes:.0f}")


def drains(site, rounds):
    """Each begins as a job does that is far longer than drainSeconds."""
    pool = site.pool("drains").create(minReplicas=1, maxReplicas=1, drainSeconds=1, protectJobs=True)
    seconds = [drain_under_a_job(pool, lambda _, n=n: time.sleep(3 + n / 2)) for n in range(rounds)]
    pool.drained()
    pool.assert_undisturbed()
    pool.delete()
    print(
        f"{rounds} drains interrupted no job, and ended a median {statistics.median(seconds):.1f} s after it,"
        f" {max(seconds):.1f} s at worst (target: 15 s)"
    )


def ahead(site):
    """A delayed job and a schedule at zero pods, with pods that take 15 s to start."""
    slow = [{"name": "IMPORT_SECONDS", "value": "13"}]
    scaling = {"intervalSeconds": 1}
    pool = at_zero(
        site.pool("ahead").create(env=[*slow, {"name": "SCHEDULED", "value": "1"}], scaling=scaling)
    )
    start = pool.status()["startSeconds"]
    for kind in ("delayed job", "schedule"):
        due, runs = now(at_zero(pool)) + timedelta(seconds=start + 6), len(pool.database.runs())
        if kind == "schedule":
            pool.database.sql(
                "UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP(3) + INTERVAL %s SECOND", start + 6
            )
        else:
            pool.app.dispatch("work", {}, delay=start + 6)
        late = until(lambda runs=runs: pool.database.runs()[runs:])[0]["started"] - due
        print(f"a {kind}, with pods that start in {start} s: {late.total_seconds():.1f} s late (target: 3 s)")
    pool.delete()


def failover(site, operator, rounds):
    """From the leader's death, with a job waiting at zero pods, until the standby has scaled."""
    operator.install("replicaCount=2")
    pool, seconds = site.pool("failover").create(scaling={"intervalSeconds": 1}), []
    for _ in range(rounds):
        at_zero(pool)
        operator.wait()
        operator.process_of(leader := operator.leader()).kill()
        killed_at = time.monotonic()
        operator.namespace.kubectl("delete", "pod", leader, "--wait=false")
        pool.dispatch("work", 1)
        until(pool.replicas)
        seconds.append(time.monotonic() - killed_at)
        pool.drained()
    pool.delete()
    operator.install()
    print(f"{rounds} leaders killed: the standby scaled after {max(seconds):.1f} s at worst (target: 20 s)")


def connections(site):
    """On a server of 30 connections: long jobs, then a burst, then a release."""
    answers, _ = long_jobs_a_burst_and_a_release(pool := site.pool("connections"))
    pool.delete()
    print(f"the app was refused {answers.count(False)} times in {len(answers)} (target: 0)")


def canary(site, rounds):
    """Under 5 jobs a second of each of two handlers."""
    bad, good = [], []
    for number in range(rounds):
        pool = with_canary(site.pool(f"canary-{number}"))
        with steady_flow(pool):
            bad.append(ship_a_bad_release(pool))
            good.append(ship_a_good_release(pool))
        pool.drained()
        assert pool.database.count("buried") == 0
        pool.delete()
    print(
        f"{rounds} bad releases were stopped {max(bad):.1f} s after a first failure at worst (target: 30 s)"
    )
    print(f"{rounds} good ones passed after {max(good):.1f} s at worst, of canarySeconds: 300")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["wake", "burst", "drains", "ahead", "failover", "connections", "canary", "pools"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--pools", type=int, default=100)
    parser.add_argument("--idle-seconds", type=int, default=30)
    arguments = parser.parse_args()
    with Site.open() as site:
        operator = Release(Namespace.create(site.namespace.api, "queuety")).count_writes().install()
        if {"wake", "burst"} & set(arguments.parts):
            # On average half an interval of that passes before the pod is asked for.
            start_seconds = wake(site, arguments.rounds) - 0.5
            if "burst" in arguments.parts:
                burst(site, arguments.jobs, start_seconds)
        if "drains" in arguments.parts:
            drains(site, 10)
        if "ahead" in arguments.parts:
            ahead(site)
        if "failover" in arguments.parts:
            failover(site, operator, 2)
        if "connections" in arguments.parts:
            connections(site)
        if "canary" in arguments.parts:
            canary(site, arguments.rounds)
        if "pools" in arguments.parts:
            pools(site, operator, arguments.pools, arguments.idle_seconds)


if __name__ == "__main__":
    main()
