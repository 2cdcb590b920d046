import signal

import pytest

from queuety.scaling.sql import workers
from support.waiting import eventually, throughout
from tests.harness.site import is_running

LEASE = 3


@pytest.mark.long
def test_a_job_that_runs_for_five_leases_runs_once_asleep_or_holding_the_gil(site, sql):
    site.define("""
        @app.job
        def greedy():
            with noted():
                hold_the_gil(10)
    """)
    site.pool(2, worker_lease=2)
    site.pool(2, worker_lease=2)
    ids = [site.dispatch("greedy"), site.dispatch("task", {"seconds": 10})]
    eventually(lambda: all(sql.state(job_id) == ("completed", 1) for job_id in ids))
    assert len(site.notes("start")) == 2


def test_a_killed_pools_job_is_retried_unaided_with_the_reason_on_record(site, sql):
    doomed = site.pool(1, worker_lease=LEASE)
    job_id = site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    site.pool(1)
    doomed.kill()
    site.release()
    eventually(lambda: sql.state(job_id) == ("completed", 2))
    lost, _ = sql.logs(job_id)
    assert (lost["event"], lost["error_class"]) == ("failed", "WorkerLost")


@pytest.mark.parametrize("ends_while_frozen", [True, False])
def test_a_frozen_pools_late_result_is_refused_and_its_job_stopped(site, sql, ends_while_frozen):
    site.define("""
        @app.job(backoff=[0])
        def each_attempt_waits():
            with noted():
                wait_for(f"go-{queuety.current_job().attempt}")
    """)
    frozen = site.pool(1, worker_lease=LEASE)
    job_id = site.dispatch("each_attempt_waits")
    (first,) = site.await_notes("start")
    site.pool(1)
    frozen.signal_all(signal.SIGSTOP)
    site.await_notes("start", attempt=2)
    if ends_while_frozen:
        site.release("go-1")
    frozen.signal_all(signal.SIGCONT)
    eventually(lambda: "this worker no longer owns" in frozen.log)
    if not ends_while_frozen:
        eventually(lambda: not is_running(first["pid"]))
    throughout(0.5, lambda: sql.state(job_id) == ("processing", 2))
    site.release("go-2")
    eventually(lambda: sql.state(job_id) == ("completed", 2))
    assert [(log["event"], log["attempt"]) for log in sql.logs(job_id)] == [("failed", 1), ("completed", 2)]


def test_recover_needs_no_app_says_what_it_did_and_leaves_failed_to_an_app(site, sql):
    pool = site.pool(2, worker_lease=2)
    last, first = (site.dispatch("task", {"until": "go"}, max_attempts=n) for n in (1, 3))
    site.await_notes("start", 2)
    assert site.run("recover", app=None).stdout == "Recovered 0 jobs.\n"
    pool.kill()
    eventually(lambda: sql.value("SELECT lease_until < UTC_TIMESTAMP(6) FROM queuety_workers"))
    site.run("work", "--once")
    assert sql.count("status = 'processing'") == 2, "--once never recovers"
    said = site.run("recover", app=None).stdout
    assert f"job {last} (task) buried: the lease of worker" in said
    assert said.endswith("Recovered 2 jobs: 1 buried, 1 handed back.\n")
    site.release()
    site.run("flush")
    assert (sql.state(first), [note["kind"] for note in site.notes("failed")]) == (
        ("completed", 1),
        ["JobFailed"],
    )


def test_ownerless_rows_go_by_the_stale_timeout_and_phps_own_are_left(site, sql):
    def running(minutes, **columns):
        since = sql.value("SELECT UTC_TIMESTAMP() - INTERVAL %s MINUTE", minutes)
        return sql.insert(
            **{"handler": "task", "status": "processing", "attempts": 1, "reserved_at": since} | columns
        )

    stale, spent = running(11), running(11, attempts=3)
    left = [running(9), running(11, workflow_id=1), running(11, handler="__queuety_repeat")]
    site.run("flush")
    assert (sql.state(stale), sql.state(spent)) == (("completed", 2), ("buried", 3))
    assert len(site.notes("failed")) == 1
    assert {sql.state(job_id) for job_id in left} == {("processing", 1)}


def test_a_claim_whose_commit_was_never_answered_is_returned(site, sql):
    site.pool(1)
    worker = sql.value("SELECT name FROM queuety_workers")
    claim = {"claimed_by": worker, "claim_token": 5, "claim_attempt": 1, "retry_delay": 60}
    job_id = sql.insert(handler="task", status="processing", attempts=1, **claim)
    eventually(lambda: sql.state(job_id) == ("completed", 1))


def test_a_killed_maintainer_is_replaced_before_the_lease_ends(site, sql):
    pool = site.pool(1, worker_lease=LEASE)
    site.pool(1, "--queue=elsewhere")
    job_id = site.dispatch("task", {"until": "go"})
    (started,) = site.await_notes("start")
    (maintainer,) = (process for process in pool.family()[1:] if process.pid != started["pid"])
    maintainer.kill()
    throughout(LEASE + 2, lambda: sql.state(job_id) == ("processing", 1))


def test_a_retiring_pool_confirms_once_idle_and_claims_again_when_unretired(site, sql, database):
    site.pool(2)
    site.dispatch("task", {"until": "go"})
    site.await_notes("start")
    names = sql.column("SELECT name FROM queuety_workers")
    database.run(lambda db: workers.retire(db, names))
    throughout(1.5, lambda: not database.run(workers.living)[0].retired)
    site.release()
    eventually(lambda: database.run(workers.living)[0].retired)
    job_id = site.dispatch("task")
    throughout(0.5, lambda: sql.state(job_id) == ("pending", 0))
    database.run(lambda db: workers.unretire(db, names))
    eventually(lambda: sql.state(job_id) == ("completed", 1))
