import json

import pytest

from support.waiting import eventually, throughout


@pytest.fixture
def two_pools(site):
    return lambda **settings: [site.pool(n, "--concurrency=16", **settings) for n in (1, 2)]


def drained(sql):
    eventually(lambda: not sql.count("status IN ('pending', 'processing')"), 60)
    assert sql.count() == sql.count("status = 'completed' AND attempts = 1")


def test_a_group_is_exact_and_used_in_full(site, sql, two_pools, handler):
    two_pools()
    site.dispatch_many(
        handler, [{"until": "go", "seconds": 0.02}] * 300, concurrency_group="g", concurrency_limit=20
    )
    site.await_notes("start", 20)
    throughout(0.5, lambda: len(site.notes("start")) == 20)
    site.release()
    drained(sql)
    assert site.most_at_once() == 20


@pytest.mark.parametrize(
    "order", [lambda pair: pair, lambda pair: pair[::-1]], ids=["by tenant", "interleaved"]
)
def test_each_of_many_tenants_runs_one_job_at_a_time_and_all_at_once(site, sql, two_pools, order):
    for tenant, _ in sorted(((t, n) for t in range(12) for n in range(30)), key=order):
        payload = {"until": "go", "seconds": 0.005, "tag": tenant}
        site.dispatch("task", payload, concurrency_group=f"tenant {tenant}", concurrency_limit=1)
    two_pools()
    assert {note["tag"] for note in site.await_notes("start", 12)} == set(range(12))
    site.release()
    drained(sql)
    assert {site.most_at_once(tag=tenant) for tenant in range(12)} == {1}


def test_groups_that_differ_in_case_or_accent_alone_are_one(site, sql, two_pools):
    for group in ("café", "CAFÉ", "cafe") * 10:
        site.dispatch("task", {"seconds": 0.03}, concurrency_group=group, concurrency_limit=2)
    two_pools()
    drained(sql)
    assert site.most_at_once() == 2


def test_budgets_are_exact(site, sql, two_pools):
    two_pools(
        resource_queue_cost_budgets=json.dumps({"Default": 20}),
        resource_group_cost_budgets=json.dumps({"g": 7}),
    )
    for n in range(150):
        cost, group = n % 3 + 1, "G" if n % 5 == 0 else None
        site.dispatch(
            "task", {"seconds": 0.1, "tag": [cost, group]}, cost_units=cost, concurrency_group=group
        )
    drained(sql)
    assert 15 < site.most_at_once(lambda note: note["tag"][0]) <= 20
    assert site.most_at_once(lambda note: note["tag"][0] if note["tag"][1] else 0) <= 7


@pytest.mark.parametrize(
    "middleware",
    ["[RateLimited(25, 0.5)]", "lambda: [RateLimited(25, 0.5, key='k')]"],
    ids=["fixed", "computed"],
)
def test_a_rate_is_exact(site, sql, two_pools, middleware):
    site.define(f"app.job(lambda: note('start'), name='call', middleware={middleware})")
    two_pools()
    site.dispatch_many("call", [{}] * 150, max_attempts=1)
    drained(sql)
    starts = sorted(note["time"] for note in site.notes("start"))
    assert len(starts) == 150
    assert min(later - first for first, later in zip(starts, starts[25:], strict=False)) >= 0.5


def test_async_jobs_that_wait_for_a_blocked_loop_do_not_start_all_at_once(site, sql):
    site.define("""
        @app.job(middleware=[RateLimited(3, 0.5)])
        async def call():
            note("start")

        @app.job
        async def stutters():
            for _ in range(2):
                time.sleep(1.2)
                await asyncio.sleep(0.3)
    """)
    site.dispatch("stutters")
    site.dispatch_many("call", [{}] * 12)
    site.pool(1, "--concurrency=20")
    drained(sql)
    starts = sorted(note["time"] for note in site.notes("start"))
    assert min(later - first for first, later in zip(starts, starts[3:], strict=False)) >= 0.5


def test_a_rate_comes_with_the_claim_so_no_other_job_is_claimed(site, sql):
    site.define("app.job(lambda: note('start'), name='call', middleware=[RateLimited(7, 600)])")
    site.dispatch_many("call", [{}] * 50)
    assert site.run("flush", "--concurrency=20").stdout == "Ran 7 jobs.\n"
    assert sql.count("retry_delay IS NOT NULL") == 7


def test_starts_that_were_not_made_are_given_back(site, sql):
    site.define("""
        class SkipsOdd:
            def handle(self, job, call_next):
                return None if job.n % 2 else call_next(job)

        app.job(lambda n: note("start"), name="call", middleware=[SkipsOdd(), RateLimited(10, 600)])
    """)
    site.dispatch_many("call", [{"n": n} for n in range(60)])
    site.run("flush", "--concurrency=8")
    assert len(site.notes("start")) == 10
    assert sql.column("SELECT position FROM queuety_rate_starts ORDER BY 1") == list(range(1, 11))


@pytest.mark.parametrize(
    ("middleware", "keys"),
    [
        ("[UniqueJob(when_blocked='defer')]", 1),
        ("[WithoutOverlapping('k', when_blocked='defer')]", 1),
        ("lambda key: [WithoutOverlapping(f'k{key}', when_blocked='defer')]", 5),
    ],
)
def test_a_lock_is_exact(site, sql, two_pools, middleware, keys):
    site.define(f"""
        @app.job(middleware={middleware})
        async def locked(key):
            with noted(tag=key):
                await asyncio.sleep(0.01)
    """)
    two_pools()
    site.dispatch_many("locked", [{"key": n % keys} for n in range(40)], max_attempts=1)
    drained(sql)
    assert {site.most_at_once(tag=key) for key in range(keys)} == {1}
    assert len(site.notes("end")) == 40
    assert sql.rows("SELECT 1 FROM queuety_locks UNION SELECT 1 FROM queuety_lock_waiters") == []
