"""What `Pools` tells of real workers, and of the rows that operators and other releases write."""

import socket
from datetime import UTC, datetime, timedelta

import pytest

from queuety.admin.pools import PoolInfo, Pools, RunningJob
from queuety.limits.resources.memory import SystemMemory
from queuety.scaling.rule import Load
from queuety.scaling.sql import pool_reports, problems, workers
from queuety.scaling.sql.pool_reports import PoolReport
from queuety.scaling.sql.workers import Identity
from support.waiting import eventually

MB = 2**20


@pytest.fixture
def pools(database):
    return Pools(lambda: database).list


@pytest.fixture
def only_pool(pools):
    """Waits until the one pool meets a condition."""
    return lambda holds: eventually(lambda: next(filter(holds, pools()), None))


def add_pod(database, name, children=2, pool="store/shop"):
    who = Identity(name, ("default",), pool, name.partition(":")[0])
    database.run(lambda db: workers.renew(db, who, Load(children), 60, retired=False))


def report(database, pool="store/shop", **fields):
    content = PoolReport(**{"queues": ("default",), "replicas": 0} | fields)
    database.run(lambda db: pool_reports.publish(db, pool, content))


def test_with_no_worker_and_no_operator_there_is_no_pool(pools):
    assert pools() == []


def test_a_local_pool_shows_its_oldest_jobs_then_drains_and_goes(site, pools, only_pool):
    started = site.pool(2, "--concurrency=4")
    pool = only_pool(lambda pool: pool.size == 2)
    (worker,) = pool.workers
    assert (pool.name, pool.on_kubernetes, pool.queues) == (socket.gethostname()[:47], False, ("default",))
    assert pool.reason == "The size is fixed at 2 workers; --workers or --max-workers changes that."
    assert (worker.state, worker.processes, worker.slots, worker.running) == ("idle", 2, 8, [])
    assert abs(datetime.now(UTC) - worker.started_at) < timedelta(minutes=2)

    ids = [site.dispatch("task", {"until": "go"}) for _ in range(7)]
    (worker,) = only_pool(lambda pool: pool.workers[0].busy_slots == 7).workers
    assert (worker.state, worker.running_count) == ("running", 7)
    assert worker.running == [RunningJob(job_id, "task") for job_id in ids[:5]]

    started.process.terminate()
    only_pool(lambda pool: pool.workers[0].state == "draining")
    site.release()
    started.wait()
    assert pools() == []


def test_a_workers_memory_includes_what_its_jobs_hold(site, only_pool):
    site.dispatch("task", {"mb": 100, "until": "go"})
    site.pool(1)
    (worker,) = only_pool(lambda pool: (pool.workers[0].memory_bytes or 0) > 100 * MB).workers
    here = SystemMemory().read()
    assert worker.memory_limit_bytes == (here.total if here.contained else None)
    assert worker.memory_bytes < (worker.memory_limit_bytes or 300 * MB)


def test_an_adaptive_pool_says_why_it_has_each_size(site, only_pool):
    site.start("work", "--max-workers=2", worker_pool_idle_grace=600)
    only_pool(lambda pool: pool.reason == "No job is ready, and --min-workers is 1.")

    site.dispatch_many("task", [{"until": "go"}] * 5)
    full = "2 running and 3 ready jobs need 5 workers here, but --max-workers is 2."
    only_pool(lambda pool: (pool.size, pool.reason) == (2, full))

    site.release()
    only_pool(lambda pool: pool.reason == "No job is ready, and the idle grace keeps 2 workers.")


def test_an_adaptive_pool_says_when_memory_keeps_it_small(site, only_pool):
    site.dispatch_many("task", [{"until": "go"}] * 3)
    site.start("work", "--max-workers=3", worker_max_memory=SystemMemory().read().total // MB)
    pool = only_pool(lambda pool: pool.size and "there is no memory for more workers" in (pool.reason or ""))
    assert pool.size == 1


def test_a_pod_is_listed_under_its_pool_with_the_operators_word(site, database, only_pool):
    report(database, replicas=2, desired=3, reason="Jobs wait.", problem="A pod crashes.")
    site.pool(1, pool="store/shop", pod="shop-a")
    pool = only_pool(lambda pool: pool.workers and pool.workers[0].state == "idle")
    assert pool == PoolInfo(
        "store/shop", True, ("default",), 2, 3, "Jobs wait.", "A pod crashes.", pool.workers
    )
    assert [worker.pod for worker in pool.workers] == ["shop-a"]

    database.run(lambda db: workers.retire(db, [pool.workers[0].name]))
    only_pool(lambda pool: pool.workers[0].state == "retiring")


def test_pools_on_kubernetes_come_first_even_at_zero(database, pools):
    add_pod(database, "laptop:1", pool=None)
    add_pod(database, "laptop:2", pool=None)
    report(database, "store/shop")
    assert [(pool.name, pool.size, len(pool.workers)) for pool in pools()] == [
        ("store/shop", 0, 0),
        ("laptop", 2, 1),
        ("laptop", 2, 1),
    ]


def test_without_a_report_a_pool_is_as_large_as_its_living_pods(sql, database, pools):
    for name in ("a:1", "a:2", "b:1", "dead:1"):
        add_pod(database, name)
    sql.rows("UPDATE queuety_workers SET lease_until = '2020-01-01' WHERE pod = 'dead'")
    (pool,) = pools()
    assert (pool.queues, pool.size, pool.wanted, pool.reason) == (("default",), 2, None, None)


def test_a_worker_with_a_problem_or_no_process_is_not_ready(database, pools):
    add_pod(database, "a:1")
    add_pod(database, "b:1", children=0)
    database.run(lambda db: problems.publish(db, "a:1", ["the disk is full", "a grant is missing"]))
    assert [(worker.state, worker.problems) for worker in pools()[0].workers] == [
        ("not ready", ["the disk is full", "a grant is missing"]),
        ("not ready", []),
    ]


@pytest.mark.parametrize("content", ["", "{", "[]", '{"queues": ["a"], "replicas": "many"}'])
def test_a_report_that_cannot_be_read_is_ignored(sql, database, pools, content):
    report(database, "store/newer")
    sql.rows("UPDATE queuety_pool_reports SET content = %s", content)
    report(database, "store/shop")
    assert [pool.name for pool in pools()] == ["store/shop"]


def test_a_report_that_is_not_renewed_lapses_and_is_later_deleted(sql, database, pools):
    for name, age in (("current", 0), ("lapsed", 61), ("old", 601)):
        report(database, name)
        sql.rows(
            "UPDATE queuety_pool_reports SET reported_at = reported_at - INTERVAL %s SECOND WHERE pool = %s",
            *(age, name),
        )
    assert [pool.name for pool in pools()] == ["current"]

    database.run(pool_reports.forget_lapsed)
    assert sql.column("SELECT pool FROM queuety_pool_reports ORDER BY pool") == ["current", "lapsed"]
