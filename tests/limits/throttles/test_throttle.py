import pytest

from queuety import Defer
from queuety.middleware import ThrottlesExceptions, UniqueJob
from support.waiting import eventually


def test_after_enough_exceptions_no_pool_calls_the_job_until_the_decay(site, sql, two_pools):
    site.define("""
        @app.job(middleware=[ThrottlesExceptions(max_attempts=3, decay_minutes=0.05)])
        def call(fail: bool = False):
            note("start")
            assert not fail
    """)
    two_pools()
    site.dispatch_many("call", [{"fail": True}] * 3, max_attempts=1)
    eventually(lambda: sql.count("status = 'buried'") == 3)
    site.dispatch_many("call", [{}] * 10, max_attempts=1)
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 10)
    starts = sorted(note["time"] for note in site.notes("start"))
    assert starts[3] - starts[2] >= 3


@pytest.mark.parametrize(
    ("when_blocked", "state"),
    [("defer", ("pending", 0)), ("skip", ("completed", 1)), ("fail", ("pending", 1))],
)
def test_it_counts_as_php_does_and_from_zero_after_the_decay(app, sql, when_blocked, state):
    job = app.job(lambda: 1 / 0, name="job", middleware=[ThrottlesExceptions(2, when_blocked=when_blocked)])
    ids = [job.dispatch() for _ in range(3)]
    app.worker().flush()
    assert sql.state(ids[2]) == state
    counted = "SELECT CONCAT(lock_key, '=', owner) FROM queuety_locks"
    assert sql.column(counted) == ["throttle_exceptions:job=2"]
    sql.rows("DELETE FROM queuety_jobs")
    sql.rows("UPDATE queuety_locks SET expires_at = UTC_TIMESTAMP(), gate = NULL")
    sql.rows("UPDATE queuety_gates SET closed_until = NULL")
    job.dispatch()
    app.worker().flush()
    assert sql.column(counted) == ["throttle_exceptions:job=1"]


def test_waiting_is_no_exception(app, sql):
    sql.insert("locks", lock_key="held", owner="php")

    @app.job(middleware=lambda lock, mode: [ThrottlesExceptions(1), UniqueJob(lock, when_blocked=mode)])
    def job(lock, mode):
        raise Defer(60)

    for lock, mode in (("held", "fail"), ("held", "defer"), ("free", "skip")):
        job.dispatch(lock, mode)
    app.worker().flush()
    assert sql.column("SELECT lock_key FROM queuety_locks") == ["held"]
