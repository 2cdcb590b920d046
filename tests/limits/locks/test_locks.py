import os
import signal

import pytest

from queuety.middleware import UniqueJob, WithoutOverlapping
from support.waiting import eventually, throughout

LOCKED = """
    def locking(key, mode, release_after):
        return [WithoutOverlapping(key, release_after, when_blocked=mode)]

    @app.job(middleware=locking)
    def locked(key, mode="defer", release_after=300, until="", seconds=0):
        with noted(tag=key):
            time.sleep(seconds)
            if until:
                wait_for(until)
"""


def test_one_key_never_overlaps_different_keys_do_and_all_succeed(site, sql, two_pools):
    site.define(LOCKED)
    two_pools()
    site.dispatch_many("locked", [{"key": key, "seconds": 0.03} for key in "ab"] * 50, max_attempts=1)
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 100, 50)
    assert (site.most_at_once(tag="a"), site.most_at_once(tag="b"), site.most_at_once()) == (1, 1, 2)
    assert len(site.notes("end")) == 100
    assert sql.rows("SELECT 1 FROM queuety_locks UNION SELECT 1 FROM queuety_lock_waiters") == []


def test_on_the_default_key_the_lanes_close_and_open_with_the_lock(site, sql, two_pools):
    site.define("""
        @app.job(middleware=[UniqueJob(when_blocked="defer")])
        def single():
            with noted():
                wait_for()
    """)
    two_pools()
    site.dispatch_many("single", [{}] * 40, max_attempts=1)
    eventually(lambda: sql.value("SELECT COUNT(closed_until) FROM queuety_gates"))
    assert sql.column("SELECT lock_key FROM queuety_locks WHERE expires_at IS NULL") == ["single"]
    site.release()
    eventually(lambda: sql.count("status = 'completed' AND attempts = 1") == 40)
    assert site.most_at_once() == 1


def test_a_killed_holders_lock_is_freed_and_the_oldest_waiter_goes_first(site, sql):
    site.define(LOCKED)
    pool = site.pool(2)
    site.dispatch("locked", {"key": "k", "until": "never"})
    (holder,) = site.await_notes("start")
    waiters = [site.dispatch("locked", {"key": "k", "until": "go"}) for _ in range(3)]
    eventually(lambda: pool.metric("queuety_deferrals_total", reason="lock") == 3)
    os.kill(holder["pid"], signal.SIGKILL)
    assert site.await_notes("start", 2, timeout=20)[1]["id"] == waiters[0]


def test_a_live_holder_outlasts_the_expiry_and_a_dead_one_does_not(site, sql):
    site.define(LOCKED)
    holder = site.pool(1, worker_lease=600)
    site.dispatch("locked", {"key": "k", "release_after": 1, "until": "never"})
    site.await_notes("start")
    site.pool(1, worker_lease=600)
    site.dispatch("locked", {"key": "k"})
    throughout(6, lambda: len(site.notes("start")) == 1)
    holder.kill()
    site.await_notes("end", timeout=20)


def test_a_worker_that_lost_its_lock_does_not_free_the_next_holders(site, sql):
    site.define(LOCKED)
    frozen = site.pool(1, worker_lease=600)
    first = site.dispatch("locked", {"key": "k", "release_after": 1, "until": "first"})
    site.await_notes("start")
    site.pool(1, worker_lease=600)
    frozen.signal_all(signal.SIGSTOP)
    second = site.dispatch("locked", {"key": "k", "until": "second"})
    site.await_notes("start", 2)
    site.release("first")
    frozen.signal_all(signal.SIGCONT)
    eventually(lambda: sql.state(first) == ("completed", 1))
    assert sql.column("SELECT job_id FROM queuety_locks") == [second]


def test_recovery_frees_a_lock_that_has_no_expiry(site, sql):
    site.define("app.job(lambda: (note('start'), wait_for()), name='single', middleware=[UniqueJob()])")
    doomed = site.pool(1, worker_lease=2)
    job_id = site.dispatch("single")
    site.await_notes("start")
    doomed.kill()
    eventually(lambda: "Recovered 1" in site.run("recover").stdout)
    assert (sql.state(job_id), sql.rows("SELECT * FROM queuety_locks")) == (("pending", 1), [])


def test_a_job_waits_for_phps_lock_until_php_frees_it(site, sql):
    site.define(LOCKED)
    sql.insert("locks", lock_key="Import_7", owner="php")
    sql.insert("locks", lock_key="expired", owner="php", expires_at="2020-01-01")
    pool = site.pool(1)
    site.dispatch_many("locked", [{"key": "import_7"}, {"key": "expired"}])
    eventually(lambda: pool.metric("queuety_deferrals_total", reason="lock"))
    assert [note["tag"] for note in site.await_notes("end")] == ["expired"]
    sql.rows("DELETE FROM queuety_locks")
    site.await_notes("end", 2, timeout=20)


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ("Заказ-1", "заказ-1", True),
        ("é" * 5000, "é" * 5000, True),
        ("résumé", "resume", False),
        ("😀", "😁", False),
        ("key", "key ", False),
        ("x" * 255 + "a", "x" * 255 + "b", False),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_two_different_keys_never_share_a_lock(app, sql, first, second, shared):
    """Each job flushes the next from within, so that all hold their locks at once."""
    ran, stored = [], []

    @app.job(middleware=lambda key: [UniqueJob(key)])
    def job(key: str):
        ran.append(key)
        stored[:] = stored or sql.column("SELECT lock_key FROM queuety_locks")
        app.worker().flush()

    app.dispatch_many(job, [{"key": key} for key in (first, second, second)])
    app.worker().flush()
    assert ran == ([first] if shared else [first, second])
    assert (stored == [first]) == (len(first) <= 255)


def test_an_outer_lock_is_given_back_when_an_inner_one_blocks_and_a_job_may_take_its_own_twice(app, sql):
    sql.insert("locks", lock_key="held", owner="php")
    layers = [UniqueJob("outer"), WithoutOverlapping("outer"), UniqueJob("held", when_blocked="fail")]
    job_id = app.job(lambda: None, name="job", middleware=layers).dispatch()
    app.worker().flush()
    assert sql.logs(job_id)[0]["error_class"] == "LockHeld"
    assert sql.column("SELECT lock_key FROM queuety_locks") == ["held"]


@pytest.mark.parametrize(
    ("when_blocked", "state"),
    [("skip", ("completed", 1)), ("defer", ("pending", 0)), ("fail", ("pending", 1))],
)
def test_a_timeout_a_lock_and_a_rate_together(site, sql, two_pools, when_blocked, state):
    site.define(f"""
        from dataclasses import dataclass

        @app.job(concurrency_group="providers", concurrency_limit=3, cost_units=5)
        @dataclass
        class ImportProducts:
            supplier_id: int

            def handle(self):
                with noted(tag=self.supplier_id):
                    wait_for()

            def middleware(self):
                key = f"import_supplier_{{self.supplier_id}}"
                return [Timeout(seconds=300),
                        WithoutOverlapping(key=key, release_after=600, when_blocked="{when_blocked}"),
                        RateLimited(max=5, window=60)]
    """)
    two_pools()
    site.dispatch("ImportProducts", {"supplier_id": 0})
    site.await_notes("start")
    twin = site.dispatch("ImportProducts", {"supplier_id": 0})
    eventually(lambda: sql.job(twin)["retry_delay"] and sql.state(twin) == state)
    site.dispatch_many("ImportProducts", [{"supplier_id": n} for n in range(1, 9)])
    site.await_notes("start", 3)
    site.release()
    site.await_notes("end", 5)
    throughout(1, lambda: len(site.notes("start")) == 5)
    assert (site.most_at_once(), site.most_at_once(tag=0)) == (3, 1)
    eventually(lambda: sql.rows("SELECT * FROM queuety_locks") == [])


@pytest.mark.parametrize("when_blocked", [None, "skip"])
def test_members_of_a_batch_wait_for_a_lock_unless_they_are_told_to_skip(app, sql, when_blocked):
    ran = []

    @app.job(middleware=[WithoutOverlapping("one", when_blocked=when_blocked)])
    def member(number: int):
        eventually(lambda: ran or sql.count(turned_away) == 9)
        ran.append(number)

    turned_away = "status = 'completed' OR available_at > UTC_TIMESTAMP() + INTERVAL 9 SECOND"
    batch = app.batch("ten")
    batch.add_many(member, [{"number": number} for number in range(10)])
    batch_id = batch.dispatch()
    eventually(
        lambda: app.worker(concurrency=10).flush() < 0 or app.batches.get(batch_id).status != "running"
    )
    found, right = app.batches.get(batch_id), 1 if when_blocked else 10
    assert (len(ran), found.completed, found.skipped, found.total) == (right, right, 10 - right, 10)
    assert len(app.jobs.list(batch=batch_id, status="completed")) == 10
