"""The heartbeat writes only what is needed."""

import pytest

from queuety.pool.context import PoolOptions
from queuety.pool.maintenance.election import Election
from queuety.pool.maintenance.heartbeat import Heartbeat
from queuety.scaling.rule import Load
from queuety.scaling.sql import workers
from support.waiting import eventually, throughout


def lease(sql):
    return sql.value("SELECT MAX(lease_until) FROM queuety_workers")


@pytest.mark.parametrize("beside_php", [False, True])
def test_a_job_that_only_runs_is_rewritten_only_for_phps_sweep(site, sql, beside_php):
    site.define("""
        from queuety.middleware import WithoutOverlapping

        app.job(lambda: task(until="go"), name="locked", middleware=[WithoutOverlapping("k")])
    """)
    site.pool(1, stale_timeout=10, worker_lease=2)
    job_id = site.dispatch("locked")
    site.await_notes("start")

    def rows():
        return sql.job(job_id), sql.rows("SELECT * FROM queuety_locks")

    before = rows()
    if beside_php:
        sql.rows("CREATE TABLE queuety_schedules (id INT PRIMARY KEY)")
        eventually(lambda: rows()[0]["reserved_at"] > before[0]["reserved_at"])
    else:
        throughout(2.5, lambda: rows() == before)


def test_an_idle_pool_writes_when_its_lease_needs_it_or_something_has_changed(make_app, sql):
    context = make_app(worker_lease=600)._context(PoolOptions(("default",)))
    (heartbeat := Heartbeat(context, Election(context))).beat()
    first = lease(sql)
    heartbeat.beat()
    assert lease(sql) == first
    context.flags.draining = True
    heartbeat.beat()
    assert lease(sql) > first
    sql.rows("DELETE FROM queuety_workers")
    heartbeat.beat()
    assert lease(sql) is not None


@pytest.mark.parametrize(("others", "rests"), [(3, False), (50, True)])
def test_among_many_pools_an_idle_follower_leaves_beats_out(app, database, others, rests, monkeypatch):
    for number in range(others):
        who = workers.Identity(f"other-{number}", ("default",) if number % 3 else ("default", "mail"))
        database.run(lambda db: workers.renew(db, who, Load(), 60, retired=False))  # noqa: B023
    context = app._context(PoolOptions(("default",)))
    monkeypatch.setattr(Election, "roles_to_take", lambda *_: [])
    heartbeat = Heartbeat(context, Election(context))
    heartbeat.beat()
    heartbeat.beat()
    heartbeat._idle_until -= 1  # its next beat is due
    assert heartbeat._may_rest() is rests
    assert context.flags.pools_alike == 1 + others * 2 // 3
    context.flags.draining = True
    assert not heartbeat._may_rest()
