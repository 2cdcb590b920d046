import json
import time

import pytest

from support.waiting import eventually


def drained(sql):
    eventually(lambda: not sql.count("status IN ('pending', 'processing')"), 60)
    assert sql.count() == sql.count("status = 'completed' AND attempts = 1")


def test_a_group_is_exact_across_pools_and_queues_and_costs_no_attempt(site, sql):
    site.pool(4, "--queue=a")
    site.pool(4, "--queue=b")
    for queue, group in (("a", "api"), ("b", "API")):
        limits = {"concurrency_group": group, "concurrency_limit": 3, "max_attempts": 1}
        site.dispatch_many("task", [{"seconds": 0.04}] * 50, queue=queue, **limits)
    drained(sql)
    assert site.most_at_once() == 3


def test_a_full_group_holds_up_nobody_else_and_its_rows_are_not_written(site, sql):
    pool = site.pool(3)
    site.dispatch_many(
        "task", [{"until": "go"}] * 500, concurrency_group="g", concurrency_limit=1, priority="high"
    )
    site.await_notes("start")
    waiting = "SELECT * FROM queuety_jobs WHERE status = 'pending' AND concurrency_group = 'g'"
    before = sql.rows(waiting)
    site.dispatch("other")
    site.dispatch("task", concurrency_group="h", concurrency_limit=1, priority="high")
    site.await_notes("end", 2)
    assert sql.rows(waiting) == before
    assert pool.metric("queuety_deferrals_total", reason="concurrency") > 0


def test_phps_running_jobs_count(site, sql):
    limits = {"concurrency_group": "g", "concurrency_limit": 1}
    sql.insert(handler="php", status="processing", attempts=1, reserved_at="2100-01-01", **limits)
    site.dispatch("task", **limits)
    assert site.run("flush").stdout == "Ran 0 jobs.\n"


def test_budgets_are_exact_and_a_job_too_big_runs_alone(site, sql):
    budgets = {"resource_queue_cost_budgets": json.dumps({"default": 6})}
    budgets["resource_group_cost_budgets"] = json.dumps({"g": 4})
    site.pool(3, **budgets)
    site.pool(3, **budgets)
    for n in range(60):
        cost, group = 9 if n == 30 else n % 3 + 1, "g" if n % 2 else None
        handler = "other" if n % 5 else "task"
        site.dispatch(
            handler, {"seconds": 0.04, "tag": [min(cost, 6), group]}, cost_units=cost, concurrency_group=group
        )
    drained(sql)
    assert site.most_at_once(lambda note: note["tag"][0]) == 6
    assert site.most_at_once(lambda note: note["tag"][0] if note["tag"][1] else 0) <= 4


def test_small_jobs_cannot_starve_a_big_one_that_their_pool_never_sees(site, sql):
    budget = {"resource_group_cost_budgets": json.dumps({"g": 4})}
    site.pool(3, "--queue=small", **budget)
    big_pool = site.pool(1, "--queue=big", **budget)
    site.dispatch("task", {"until": "go"}, queue="small", concurrency_group="g")
    site.await_notes("start")
    big = site.dispatch("other", queue="big", concurrency_group="g", cost_units=4)
    eventually(lambda: big_pool.metric("queuety_deferrals_total", reason="budget"))
    site.dispatch_many("task", [{"seconds": 0.05}] * 20, queue="small", concurrency_group="g")
    site.release()
    drained(sql)
    assert site.notes("start")[1]["id"] == big


def test_open_lanes_behind_blocked_rows_take_turns(app):
    ran = []
    app.dispatch_many("unknown", [{}] * 100)
    for name in "abc":
        app.dispatch_many(app.job(lambda tag: ran.append(tag), name=name), [{"tag": name}] * 100)
    assert app.worker().flush() == 300
    assert set(ran[:6]) == {"a", "b", "c"}


@pytest.mark.parametrize("names", [("José", "Jose", "JOSÉ"), ("STRAẞE", "straße"), ("Ꮳ", "ꮳ")], ids="/".join)
def test_no_spelling_of_a_group_takes_it_past_its_limit(app, sql, names):
    for number in range(18):
        app.dispatch("job", concurrency_group=names[number % len(names)], concurrency_limit=2)
    seen = []

    def job():
        time.sleep(0.02)
        running = "SELECT COUNT(*) FROM queuety_jobs WHERE status = 'processing' GROUP BY concurrency_group"
        seen.extend(sql.column(running))

    app.job(job)
    eventually(lambda: app.worker(concurrency=8).flush() < 0 or sql.count("status = 'completed'") == 18)
    assert max(seen) == 2
