"""One pool does the shared chores, each when it is due."""

import threading

import pytest

from queuety.db.paging import Page
from queuety.features.workflows import progress
from queuety.jobs.relay import Relay
from queuety.pool.context import PoolOptions
from queuety.pool.maintenance.retention import Cleaner
from queuety.web import create_app
from support.waiting import eventually, throughout
from tests.web.conftest import visitor
from tests.worker.test_lasting_errors import serving


def leaders(sql):
    return sql.column("SELECT worker FROM queuety_leaders WHERE lease_until > UTC_TIMESTAMP(6) ORDER BY role")


def rows_read(db):
    return sum(int(value) for _, value in db.rows("SHOW SESSION STATUS LIKE 'Handler_read%%'"))


@pytest.mark.long
def test_one_pool_leads_and_another_takes_over_when_it_dies_or_leaves(site, sql, app):
    pools = [site.pool(1, worker_lease=3, pod=name) for name in "abc"]
    throughout(1, lambda: [pool.metric("queuety_leader") for pool in pools] == [1, 0, 0])
    page = visitor(create_app(app, authorize=lambda request: "viewer")).read("/workers")
    assert page.count("Leader") == 1
    for end in ("kill", "stop"):
        (leader,) = (pool for pool in pools if pool.metric("queuety_leader"))
        before = leaders(sql)
        pools.remove(leader)
        getattr(leader, end)()
        assert end == "kill" or not set(before) & set(leaders(sql)), "one that leaves resigns"
        job_id = site.dispatch("task", queue="unserved", expires=0.01)
        eventually(lambda: app.jobs.get(job_id).status == "cancelled" and len(leaders(sql)) == 2)  # noqa: B023
        eventually(lambda: sum(pool.metric("queuety_leader") for pool in pools) == 1)


@pytest.mark.long
@pytest.mark.parametrize("cause", ["it drains", "its chore fails"])
def test_a_leader_gives_way_to_a_pool_that_would_do_better(site, sql, cause):
    site.define("""
        app.schedule(other, {"tag": os.environ["QUEUETY_POD"]}, every=0.2, queue="unserved")
    """)
    first = site.pool(1, pod="first", worker_lease=2)
    site.dispatch("task", {"until": "never"})
    site.await_notes("start")
    site.pool(1, pod="second", worker_lease=2)
    if cause == "it drains":
        first.process.terminate()
    else:
        sql.rows(
            "CREATE TRIGGER refusal BEFORE INSERT ON queuety_jobs FOR EACH ROW"
            " IF NEW.payload LIKE '%first%' THEN SIGNAL SQLSTATE '45000'; END IF"
        )
    eventually(lambda: sql.count("payload LIKE %s", "%second%"))


def test_each_app_has_a_leader_for_its_own_schedules(site, sql):
    site.pool(1)
    site.define("app.schedule(other, every=0.2, queue='unserved')")
    site.pool(1)
    eventually(lambda: sql.count("handler = 'other'") > 1)
    assert len(leaders(sql)) == 3


@pytest.mark.long
def test_a_chore_that_hangs_delays_no_heartbeat_and_no_recovery_and_costs_the_lead(
    make_app, sql, monkeypatch
):
    app, hangs, freed = make_app(worker_lease=2), threading.Event(), threading.Event()
    app.job(lambda: None, name="job")
    monkeypatch.setattr(Relay, "subjects", lambda *_: ())
    monkeypatch.setattr(Relay, "step", lambda _: hangs.is_set() and not freed.wait())
    with serving(app):
        try:
            eventually(lambda: leaders(sql))
            hangs.set()
            eventually(lambda: not leaders(sql))
            claim = {"claimed_by": "gone", "claim_token": 5, "claim_attempt": 1, "retry_delay": 0}
            job_id = sql.insert(handler="job", status="processing", attempts=1, **claim)
            eventually(lambda: sql.job(job_id)["status"] == "completed")
            assert sql.value("SELECT lease_until > UTC_TIMESTAMP(6) FROM queuety_workers")
        finally:
            freed.set()
        eventually(lambda: len(leaders(sql)) == 2)


@pytest.mark.parametrize(("interval", "is_due_at_first"), [(60, True), (86400, False)])
def test_a_new_leader_sweeps_when_that_is_due_and_goes_on_where_the_last_stopped(
    app, sql, interval, is_due_at_first
):
    starts = []

    def sweep(db, start):
        starts.append(start)
        return Page(0, None if start else (7, "seven"))

    def step_as_a_new_leader():
        return Cleaner(app._context(PoolOptions(("default",))), "test", sweep, interval).step()

    if not is_due_at_first:
        assert (step_as_a_new_leader(), starts) == (False, [])
        sql.rows("UPDATE queuety_sweeps SET due_at = due_at - INTERVAL 1 DAY")
    assert [step_as_a_new_leader() for _ in range(3)] == [True, False, False]
    assert starts == [None, (7, "seven")]


def test_runs_that_wait_cost_the_frequent_sweep_nothing_and_are_still_mended(app, sql, database, flush):
    ids = [app.workflow("w").delay(3600).dispatch() for _ in range(100)]

    def sweep(db):
        before, overhead = rows_read(db), rows_read(db)
        progress.fail_broken_runs("running")(db, None)
        return rows_read(db) - overhead - (overhead - before)

    assert database.transact(sweep) < 5
    flush()
    sql.rows("DELETE FROM queuety_jobs WHERE run_id = %s", ids[50])
    sql.rows("UPDATE queuety_sweeps SET due_at = UTC_TIMESTAMP()")
    flush()
    assert sql.column("SELECT id FROM queuety_flow_runs WHERE status = 'failed'") == [ids[50]]
