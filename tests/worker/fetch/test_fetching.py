"""A claim costs the same whatever else the tables hold. Cost is counted in statements and rows, not timed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from queuety.db.connection import OwnSession
from queuety.limits.sql import gates
from queuety.middleware import RateLimited, UniqueJob
from queuety.worker.fetch import contended_gates, lane_scanner
from queuety.worker.fetch.claimer import FreeSlots
from queuety.worker.fetch.prefetch import Prefetch
from support.waiting import eventually, throughout


@pytest.fixture
def round_trips(monkeypatch):
    sent, send = [], OwnSession._send
    monkeypatch.setattr(OwnSession, "_send", lambda db: sent.append(db._deferred) or send(db))
    return sent


@pytest.fixture
def per_tenant(app):
    return app.job(
        lambda n: None, name="job", concurrency_group=lambda n: f"tenant {n:04}", concurrency_limit=1
    )


@pytest.mark.parametrize("each", [1, 10])
def test_one_transaction_serves_many_tenants_in_a_few_round_trips(
    app, fetching, per_tenant, round_trips, each
):
    app.dispatch_many(per_tenant, [{"n": n} for n in range(300) for _ in range(each)])
    worker = fetching()
    round_trips.clear()
    assert len({claim.group for claim in worker.fetch(150)}) == 150
    assert len(round_trips) <= 16


def test_one_transaction_takes_many_permits_in_a_few_round_trips(app, fetching, round_trips):
    limits = {"concurrency_group": "g", "concurrency_limit": 140, "middleware": [RateLimited(130, 60)]}
    app.dispatch_many(app.job(lambda: None, name="job", **limits), [{}] * 150)
    worker = fetching()
    round_trips.clear()
    assert len(worker.fetch(150)) == 130
    assert len(round_trips) <= 12


@pytest.mark.parametrize("gate_exists", [False, True])
def test_a_worker_that_finds_a_gate_in_use_goes_on_to_another_lane(
    app, sql, fetching, per_tenant, gate_exists
):
    app.dispatch_many(per_tenant, [{"n": n} for n in range(40) for _ in range(3)])
    for n in range(40 * gate_exists):
        sql.insert("gates", name=f"group:tenant {n:04}", touched_at="2030-01-01")
    workers = [fetching() for _ in range(8)]
    groups = [claim.group for worker in workers for claim in worker.fetch(1, commit=False)]
    assert groups == [f"tenant {n:04}" for n in range(8)]


def test_a_lock_that_another_worker_is_deciding_on_holds_up_no_other_job(app, sql, fetching):
    sql.insert("gates", name=UniqueJob().rule("single").gate, touched_at="2030-01-01")
    app.dispatch_many(
        app.job(lambda: None, name="single", middleware=[UniqueJob(when_blocked="defer")]), [{}] * 5
    )
    free = app.job(lambda: None, name="free").dispatch()
    first, second = fetching(), fetching()
    first.fetch(1, commit=False)
    assert [claim.id for claim in second.fetch(1)] == [free]


def waits_for_the_group(sql):
    return sql.rows("SELECT 1 FROM information_schema.processlist WHERE info LIKE 'INSERT%group:g%'")


def test_a_worker_that_waits_for_a_gate_holds_no_row_that_the_gates_holder_may_need(
    app, sql, fetching, monkeypatch
):
    monkeypatch.setattr(contended_gates, "_REMEMBERED_SECONDS", 600)
    sql.insert("gates", name="group:g", touched_at="2030-01-01")
    job = app.job(lambda: None, name="job", concurrency_group="g", concurrency_limit=5)
    ids = [job.dispatch() for _ in range(5)]
    first, second = fetching(), fetching()
    first.fetch(1, commit=False)
    assert second.fetch(1) == []
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(second.fetch, 1)
        eventually(lambda: waits_for_the_group(sql))
        assert sql.column("SELECT id FROM queuety_jobs ORDER BY id FOR UPDATE SKIP LOCKED") == ids[1:]
        first.db.execute("COMMIT")
        assert [claim.id for claim in waiting.result()] == [ids[1]]


def test_it_waits_for_that_gate_no_more_once_its_jobs_do_not_need_it(app, sql, fetching):
    sql.insert("gates", name="group:g", touched_at="2030-01-01")
    limited = app.job(lambda: None, name="limited", concurrency_group="g", concurrency_limit=5)
    free = app.job(lambda: None, name="free")
    app.dispatch_many(limited, [{}] * 2)
    first, second = fetching(), fetching()
    first.fetch(1, commit=False)
    assert second.fetch(1) == []
    first.db.execute("COMMIT")
    ids = [free.dispatch(), free.dispatch()]
    assert [claim.handler for _ in range(2) for claim in second.fetch(1)] == ["limited", "free"]
    gates.hold(first.db, "group:g")
    first.db.execute("DO 0")
    assert [claim.id for claim in second.fetch(1)] == ids[1:]


@pytest.mark.parametrize("freed", ["rate:r", "lock:l"])
def test_waiting_for_two_gates_leaves_the_group_to_a_worker_that_is_saving(sql, fetching, freed):
    def wait_for_both():
        gates.hold(second.db, "group:g", freed)
        second.db.execute("COMMIT")

    sql.insert("gates", name="group:g", touched_at="2030-01-01")
    first, second = fetching(), fetching()
    gates.reopen(first.db, freed)
    first.db.execute("DO 0")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait_for_both)
        eventually(lambda: waits_for_the_group(sql))
        held = gates.try_hold(first.db, ["group:g"])
        first.db.execute("COMMIT")
        waiting.result()
    assert held == {"group:g"}


def test_behind_uncommitted_rows_it_keeps_its_place_and_finds_them_once_they_are_committed(
    app, sql, fetching, round_trips
):
    job = app.job(lambda: None, name="job")
    worker = fetching()
    with closing(sql.connect()) as caller:
        app.dispatch_many(job, [{}] * 30_000, connection=caller)
        app.dispatch_many(job, [{}] * 20)
        ids = [claim.id for _ in range(20) for claim in worker.fetch(1)]
        assert (ids == sorted(ids), len(ids), ids[0] > 30_000) == (True, 20, True)
        assert any(f"id >= {ids[0]}" in statement for statement in round_trips)
        caller.commit()
    eventually(lambda: [claim.id for claim in worker.fetch(1)] == [1])


def test_five_hundred_queues_take_one_read_and_keep_their_order(app, fetching, round_trips):
    job = app.job(lambda: None, name="job")
    names = [f"Queue é{n}" for n in range(500)]
    job.options(queue=names[3], delay=600).dispatch()
    ids = [job.options(queue=names[n].lower(), priority=n % 4).dispatch() for n in (499, 250, 7)]
    worker = fetching(names)
    round_trips.clear()
    assert [claim.id for claim in worker.fetch(5)] == ids[::-1]
    assert len(round_trips) <= 16


def test_a_quiet_pool_reads_once_for_all_workers_and_is_woken(site, sql, server):
    def reads_by_workers():
        return sql.value("SELECT COUNT(*) FROM mysql.general_log WHERE argument RLIKE 'idx_[c]losed'")

    site.pool(4, "--queue=a,b,c", worker_sleep=600)
    sql.rows("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1")
    try:
        site.dispatch("task", queue="c")
        site.await_notes("end", timeout=10)
        before = eventually(reads_by_workers)
        throughout(2, lambda: reads_by_workers() <= before + 8)
    finally:
        sql.rows("SET GLOBAL general_log = 0")
    site.dispatch_many("task", [{"until": "go"}] * 4, queue="b", delay=0.5)
    site.await_notes("start", 5, timeout=10)


@pytest.mark.parametrize("page_rows", [2048, 32], ids=["in one fetch", "in several"])
@pytest.mark.parametrize(
    ("first", "later"), [({}, {"queue": "later"}), ({"priority": 1}, {})], ids=["queue", "priority"]
)
def test_strict_order_holds_behind_thousands_of_blocked_lanes(
    app, sql, fetching, per_tenant, monkeypatch, first, later, page_rows
):
    monkeypatch.setattr(lane_scanner, "_MOST_PAGE_ROWS", page_rows)
    app.dispatch_many(per_tenant, ({"n": n} for n in range(2000)), **first)
    sql.rows(
        "INSERT INTO queuety_jobs (handler, payload, status, queue, concurrency_group, reserved_at)"
        " SELECT handler, payload, 'processing', 'elsewhere', concurrency_group, UTC_TIMESTAMP()"
        " FROM queuety_jobs WHERE concurrency_group <> 'tenant 1900'"
    )
    runnable = sql.value("SELECT id FROM queuety_jobs WHERE concurrency_group = 'tenant 1900'")
    others = [per_tenant.options(**later).dispatch(n) for n in (3000, 3001)]
    worker = fetching(("default", "later"))
    assert [eventually(lambda: worker.fetch(1))[0].id for _ in range(3)] == [runnable, *others]


def test_a_gate_that_was_waited_for_does_not_let_another_spelling_of_its_group_by(
    app, sql, fetching, monkeypatch
):
    monkeypatch.setattr(contended_gates, "_REMEMBERED_SECONDS", 600)
    sql.insert("gates", name="group:café", touched_at="2030-01-01")
    job = app.job(lambda: None, name="job", concurrency_limit=3)
    app.dispatch_many(job, [{}] * 5, concurrency_group="café")
    first, second = fetching(), fetching()
    first.fetch(1, commit=False)
    assert second.fetch(1) == []
    first.db.execute("COMMIT")
    app.dispatch_many(job, [{}] * 5, concurrency_group="cafe")
    assert len(second.fetch(10)) == 2


@pytest.mark.parametrize("blocked", [0, 600])
def test_background_jobs_start_last_also_behind_a_blocked_backlog(app, sql, note, ran, flush, blocked):
    stuck = app.job(lambda: None, name="stuck")
    app.dispatch_many(stuck, [{}] * blocked)
    app.queues.pause("default", handler="stuck")
    for priority in ("background", "low", "normal"):
        note.options(priority=priority).dispatch(priority)
    assert (flush(), ran) == (3, ["normal", "low", "background"])


def test_open_lanes_take_turns_though_the_newest_rows_are_all_of_one(app, fetching):
    early, busy, stuck = (app.job(lambda: None, name=name) for name in ("a early", "b busy", "c stuck"))
    for job, count in ((stuck, 300), (early, 20), (busy, 300)):
        app.dispatch_many(job, [{}] * count)
    app.queues.pause("default", handler="c stuck")
    worker = fetching()
    assert Counter(worker.fetch(1)[0].handler for _ in range(30))["a early"] >= 10


def test_a_read_that_is_known_to_be_slow_is_not_sent_ahead_of_the_settlement(app, fetching):
    job_id, worker = app.job(lambda: None, name="job").dispatch(), fetching()
    worker.context.shared.queues[0].position_until = 1
    finish = worker.fetcher.begin(worker.db, FreeSlots(1, Prefetch(), False), {}, [])
    assert "idx_order" not in worker.db._deferred
    assert [work.claim.id for work in finish().work] == [job_id]


def test_behind_rows_that_another_worker_is_claiming_it_goes_on_in_order(app, fetching, round_trips):
    jobs = [app.job(lambda: None, name=name) for name in ("z", "a")]
    ids = [jobs[n > 150].dispatch() for n in range(200)]
    first, second = fetching(), fetching()
    first.fetch(100, commit=False)
    round_trips.clear()
    assert [claim.id for claim in second.fetch(1)] == [ids[100]]
    assert "idx_lane" not in str(round_trips)
