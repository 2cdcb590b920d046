"""`app.limits`: a group's limits, changed at run time."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from queuety import UsageError, current_job
from queuety.limits.sql import overrides
from queuety.middleware import RateLimited
from support.waiting import eventually, throughout
from tests.harness.status import concerns
from tests.limits.rates.test_per_group import COMPUTED, FIXED, define, wanted
from tests.worker.test_lasting_errors import serving


@pytest.fixture
def ran():
    return []


@pytest.fixture
def call(app, ran):
    return app.job(lambda tenant: ran.append(tenant), name="call", concurrency_group=lambda tenant: tenant)


def test_a_paused_group_waits_and_says_why_and_asks_for_no_pod(app, call, ran, flush):
    held, _ = call.dispatch("api:é"), call.dispatch("api:2")
    app.limits.set("API:E ", concurrency=0, by="ada")
    assert (flush(), ran, wanted(app).slots) == (1, ["api:2"], 0)
    assert app.jobs.explain(held).startswith("Its group api:é is paused (an override, set by ada at 2")
    assert "default: the group api:é is paused with jobs waiting" in "".join(concerns(app))
    assert (app.limits.clear("api:é"), app.limits.clear("api:é"), flush()) == (True, False, 1)


@pytest.mark.parametrize("how", [FIXED, COMPUTED])
def test_a_rate_takes_the_place_of_the_codes_for_the_jobs_that_wait(app, ran, flush, how):
    app.dispatch_many(define(app, ran, 2, how), [{"tenant": "a"}, {"tenant": "b"}] * 9)
    assert flush() == 4
    app.limits.set("a", rate=(5, timedelta(minutes=10)))
    assert (wanted(app).slots, flush(), wanted(app).slots) == (1, 3, 0)
    app.limits.set("a", rate=(6, 600))
    assert flush() == 1
    app.limits.clear("a")
    assert (flush(), ran.count("a"), ran.count("b")) == (0, 6, 2)


@pytest.mark.parametrize("how", [FIXED, COMPUTED])
def test_clearing_a_low_rate_lets_the_jobs_go(app, ran, flush, how):
    app.limits.set("a", rate=(1, 600))
    app.dispatch_many(define(app, ran, 4, how), [{"tenant": "a"}] * 9)
    assert (flush(), app.limits.clear("a"), flush()) == (1, True, 3)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_rate_holds_jobs_that_have_none_also_async_fair_and_foreign_ones(app, sql, concurrency):
    @app.job(concurrency_group="a", fair=True)
    async def quick(): ...

    app.limits.set("a", rate=(3, 600))
    sql.profile("quick", ms=1)
    for _ in range(5):
        quick.dispatch(), sql.insert(handler="quick")
    assert app.worker(concurrency=concurrency).flush() == 3


def test_the_rate_of_a_handler_still_applies_beside_an_override(app, flush):
    job = app.job(lambda: None, name="job", concurrency_group="a", middleware=[RateLimited(2, 600)])
    app.dispatch_many(job, [{}] * 9)
    app.limits.set("a", rate=(5, 600))
    assert flush() == 2


def test_the_concurrency_rises_and_falls_and_no_running_job_is_stopped(make_app, sql):
    app, ends = make_app(worker_sleep=60), {}

    @app.job(concurrency_group="a", concurrency_limit=1)
    def held():
        ends.setdefault(current_job().id, threading.Event()).wait(30)

    app.dispatch_many(held, [{}] * 5)
    with serving(app, concurrency=8):
        eventually(lambda: len(ends) == 1)
        app.limits.set("a", concurrency=3)
        eventually(lambda: len(ends) == 3)
        app.limits.set("a", concurrency=2)
        ends[1].set()
        eventually(lambda: sql.state(1)[0] == "completed")
        throughout(0.3, lambda: sql.count("status = 'processing'") == 2)
        assert "at its limit of 2 running jobs (an override" in app.jobs.explain(5)
        assert sql.column("SELECT DISTINCT concurrency_limit FROM queuety_jobs") == [1]
        ends.update(dict.fromkeys((4, 5), ends[1]))
        ends[2].set(), ends[3].set()


def test_the_operator_sizes_by_the_override(app):
    app.dispatch_many(app.job(lambda: None, name="a", concurrency_group="a", concurrency_limit=2), [{}] * 9)
    app.limits.set("a", concurrency=7)
    assert wanted(app).slots == 7


def test_what_is_left_out_stays_and_each_part_is_cleared_alone(app):
    def shown():
        return [(each.concurrency, each.rate, each.override.set_by) for each in app.limits.list()]

    app.limits.set("a", rate=(1000, 60), by="billing")
    app.limits.set("a", concurrency=0, by="ada")
    assert shown() == [(0, (1000, 60), "ada")]
    assert abs(app.limits.list()[0].override.set_at - datetime.now(UTC)) < timedelta(minutes=1)
    assert [app.limits.clear("a", only="concurrency", by="bob") for _ in range(2)] == [True, False]
    assert shown() == [(None, (1000, 60), "bob")]
    assert asyncio.run(app.limits.aclear("a"))
    assert asyncio.run(app.limits.alist()) == []


def test_the_list_has_the_fullest_backlog_first(app, call, sql):
    app.dispatch_many(call, [{"tenant": f"t:{n}"} for n in range(60)] + [{"tenant": "T:59"}] * 299)
    call.options(queue="other", priority="high").dispatch("t:7")
    call.options(delay=60).dispatch("t:8")
    app.limits.set("t_idle", concurrency=1)
    found = app.limits.list()
    assert [(each.group.lower(), each.waiting) for each in found[:3]] == [
        ("t:59", 300),
        ("t:7", 2),
        ("t:0", 1),
    ]
    assert (len(found), len(app.limits.list(limit=5))) == (61, 5)
    assert [each.group for each in app.limits.list(prefix="T_")] == ["t_idle"]


def test_an_open_transaction_sees_its_override_and_holds_up_no_job(app, call, caller, flush):
    app.limits.set("a", concurrency=5)
    call.dispatch("a")
    app.limits.set("a", concurrency=0, connection=(transaction := caller()))
    app.limits.set("b", concurrency=1)
    assert [each.concurrency for each in app.limits.list(prefix="a", connection=transaction)] == [0]
    assert flush() == 1
    assert app.limits.clear("a", connection=transaction)


def test_only_a_cleared_override_is_ever_removed(app, sql, database):
    for group in "ab":
        app.limits.set(group, concurrency=1)
    app.limits.clear("a")
    sql.rows("UPDATE queuety_limit_overrides SET set_at = '2020-01-01'")
    database.transact(overrides.forget_cleared)
    assert sql.column("SELECT concurrency_group FROM queuety_limit_overrides") == ["b"]


@pytest.mark.parametrize(
    ("group", "options", "cause"),
    [
        ("a", {}, "give concurrency, rate or both"),
        ("a", {"concurrency": -1}, "from 0 to 65535"),
        ("a", {"concurrency": False}, "whole number"),
        ("a", {"concurrency": 1, "rate": 100}, "starts and seconds"),
        ("a", {"rate": (0, 60)}, "starts of a rate"),
        ("a", {"rate": (1, 0)}, "more than 0"),
        ("a", {"rate": (1, float("nan"))}, "length of time"),
        (" ", {"concurrency": 1}, "non-empty"),
        (None, {"concurrency": 1}, "non-empty"),
        ("a" * 192, {"concurrency": 1}, "at most 191"),
    ],
)
def test_a_bad_limit_is_refused_and_changes_nothing(app, group, options, cause):
    with pytest.raises(UsageError, match=cause):
        app.limits.set(group, **options)
    assert app.limits.list() == []


@pytest.mark.parametrize(
    ("paused", "other", "is_the_same"),
    [("कुमार", "कमार", False), ("Мой", "Мои", False), ("coeur", "cœur", True), ("😀", "😎", True)],
)
def test_workers_the_operator_and_the_list_agree_on_which_names_are_one(
    app, call, flush, paused, other, is_the_same
):
    app.limits.set(f"api:{paused}", concurrency=0)
    call.dispatch(f"api:{other}")
    listed = [(each.concurrency, each.waiting) for each in app.limits.list(prefix="api:")]
    assert listed == ([(0, 1)] if is_the_same else [(None, 1), (0, 0)])
    assert wanted(app).slots == flush() == (not is_the_same)
