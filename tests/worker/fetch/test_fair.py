from collections import Counter

import pytest

from queuety.middleware import RateLimited
from support.waiting import eventually


@pytest.fixture
def define(ran):
    def define(app, name="work", **options):
        options = {"fair": True, "concurrency_group": lambda tenant: tenant} | options
        return app.job(lambda tenant, n=0: ran.append((tenant, n)), name=name, **options)

    return define


def backlog(app, job, **counts):
    app.dispatch_many(job, ({"tenant": name, "n": n} for name in counts for n in range(counts[name])))


@pytest.mark.parametrize("limit", [None, 1])
def test_groups_take_turns_and_each_keeps_its_own_order(app, define, flush, ran, limit):
    backlog(app, define(app, concurrency_limit=limit), big=100, a=2, z=1)
    flush()
    assert ran[:6] == [("a", 0), ("big", 0), ("z", 0), ("a", 1), ("big", 1), ("big", 2)]
    assert [n for tenant, n in ran if tenant == "big"] == list(range(100))


def test_without_fair_the_oldest_goes_first(app, define, flush, ran):
    backlog(app, define(app, fair=False), big=50, a=1)
    flush()
    assert ran[-1] == ("a", 0)


def test_a_new_worker_goes_on_from_where_another_stopped(make_app, define, ran):
    app = make_app(worker_max_jobs=1)
    backlog(app, define(app), c=50, b=50, a=50)
    for _ in range(4):
        app.worker().run()
    assert [tenant for tenant, _ in ran] == ["a", "b", "c", "a"]


def test_priorities_and_older_jobs_come_first_and_other_handlers_get_their_turns(
    app, define, note, flush, ran
):
    work = define(app)
    note.dispatch("older")
    backlog(app, work, big=100)
    define(app, "other").dispatch("small")
    note.dispatch("newer")
    work.options(priority="high").dispatch("urgent")
    flush()
    assert ran[:2] == [("urgent", 0), "older"]
    assert {"newer", ("small", 0)} <= set(ran[2:6])


def test_a_rate_is_shared_in_turn(app, define, flush, ran, pass_time):
    backlog(app, define(app, middleware=[RateLimited(1, 3600)]), a=50, b=50, c=50)
    for _ in range(4):
        flush()
        pass_time(3601)
    assert [tenant for tenant, _ in ran] == ["a", "b", "c", "a"]


def test_a_budget_is_shared_in_turn(make_app, define, ran):
    app = make_app(resource_queue_cost_budgets={"default": 2})
    backlog(app, define(app, cost_units=2), big=40, small=4)
    app.worker(concurrency=4).flush()
    assert Counter(tenant for tenant, _ in ran[:10])["small"] == 4


def test_many_lanes_that_are_not_due_hide_no_tenant(app, define, flush, ran):
    work = define(app)
    app.dispatch_many(work, ({"tenant": f"later {n}"} for n in range(3000)), delay=3600)
    backlog(app, work, big=40, small=1)
    flush()
    assert ran.index(("small", 0)) == 1


def test_a_tenant_alone_gets_every_slot_and_a_newcomer_the_next_free_one(site, sql):
    site.define("""
        @app.job(fair=True)
        def work(until=""):
            with noted(tag=until):
                wait_for(until)
    """)
    site.dispatch_many("work", [{"until": f"big {n}"} for n in range(100)], concurrency_group="big")
    site.pool(2, "--concurrency=4", resource_admission=False)
    first = site.await_notes("start", 8)[0]
    small = site.dispatch("work", {"until": "small"}, concurrency_group="small")
    eventually(lambda: "groups taking turns" in site.producer.jobs.explain(small))
    site.release(first["tag"])
    assert site.await_notes("start", 9)[8]["id"] == small


def test_quick_fair_jobs_are_prefetched_and_still_take_turns(site, sql):
    site.define("app.job(lambda tag: note('ran', tag=tag), name='quick', fair=True)")
    sql.profile("quick")
    prefetched = sql.watch_prefetches()
    site.dispatch_many("quick", [{"tag": "big"}] * 1000, concurrency_group="big")
    for number in range(20):
        site.dispatch("quick", {"tag": "small"}, concurrency_group=f"small {number}")
    site.run("flush", worker_prefetch=50)
    tags = [note["tag"] for note in site.notes("ran")]
    assert tags[:70].count("small") == 20
    assert len(prefetched()) > 500
