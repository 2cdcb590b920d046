import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pymysql
import pytest

from support.waiting import eventually, throughout


@pytest.fixture
def server(new_server):
    with new_server() as server:
        yield server


def each_ran_once(site, sql, count):
    eventually(lambda: sql.count("status = 'completed'") == count, 60)
    assert sql.count("attempts = 1") == sql.value("SELECT COUNT(*) FROM queuety_logs") == count
    assert set(Counter(note["id"] for note in site.notes("start")).values()) == {1}


@pytest.mark.long
def test_after_an_outage_longer_than_the_lease_no_healthy_worker_is_declared_dead(site, sql, server):
    slow_to_return = site.pool(2, worker_lease=4)
    site.dispatch("task", {"until": "during"})
    site.dispatch("task", {"until": "after"})
    site.await_notes("start", 2)
    sql.disconnect()
    server.stop()
    site.release("during")
    newcomer = site.start("work", metrics=True)
    throughout(5, lambda: slow_to_return.status("/healthz") == 200)
    assert newcomer.status("/readyz") == 503
    slow_to_return.signal_all(signal.SIGSTOP)
    server.start()
    assert site.run("recover").stdout == "Recovered 0 jobs.\n"
    eventually(lambda: newcomer.status("/readyz") == 200)
    slow_to_return.signal_all(signal.SIGCONT)
    throughout(5, lambda: not sql.count("status = 'pending' OR attempts > 1"))
    site.release("after")
    each_ran_once(site, sql, 2)


def test_a_server_that_turns_read_only_as_a_job_finishes(site, sql):
    sql.rows("CREATE USER 'shop'@'127.0.0.1'")
    sql.rows(f"GRANT ALL ON {sql.name}.* TO 'shop'@'127.0.0.1'")
    pool = site.pool(1, database_url=f"mysql://shop@{sql.address}")
    site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    sql.rows("SET GLOBAL read_only = 1")
    site.release()
    site.await_notes("end")
    eventually(lambda: pool.log.count("is read-only") >= 2)
    sql.rows("SET GLOBAL read_only = 0")
    each_ran_once(site, sql, 1)


@pytest.mark.long
def test_a_server_that_stalls_as_a_job_finishes(site, sql, server):
    pool = site.pool(1, worker_lease=4)
    site.dispatch("task", {"until": "go"})
    site.dispatch("task")
    site.await_notes("start")
    server.process.send_signal(signal.SIGSTOP)
    try:
        site.release()
        eventually(lambda: pool.log.count("timed out") >= 3)
    finally:
        server.process.send_signal(signal.SIGCONT)
    each_ran_once(site, sql, 2)


def test_killed_connections_cost_nothing(site, sql):
    pool = site.pool(3)
    site.dispatch_many("task", [{"seconds": 0.005}] * 600)
    others = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"

    def kill_all():
        for connection in sql.column(others):
            with suppress(pymysql.MySQLError):
                sql.rows("KILL %s", connection)
        return len(site.notes("end")) > 400 and "cannot reach" in pool.log

    eventually(kill_all, 60)
    each_ran_once(site, sql, 600)


@pytest.mark.stress
@pytest.mark.parametrize("ballast", [0, 20_000])
def test_32_claimers_with_bulk_dispatch_recovery_and_retention_at_once(site, sql, ballast):
    site.dispatch_many("task", [{}] * ballast)
    sql.rows("UPDATE queuety_jobs SET status = 'completed', completed_at = '2020-01-01'")
    stale = [sql.insert(handler="task", status="processing", reserved_at="2020-01-01") for _ in range(20)]
    pools = [site.start("work", "--workers=16", worker_prefetch=4) for _ in range(2)]
    eventually(lambda: all(len(pool.family()) == 18 for pool in pools))

    def produce(n):
        limits = {"concurrency_group": f"g{n % 3}", "concurrency_limit": 5} if n % 2 else {}
        site.dispatch_many("task", [{}] * 50, **limits)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(produce, range(20)))
    eventually(
        lambda: sql.count() == sql.count("status = 'completed' AND attempts = 1") == 1000 + len(stale), 90
    )
    assert len(site.notes("start")) == 1000 + len(stale)
    assert not any("Traceback" in pool.log for pool in pools)
