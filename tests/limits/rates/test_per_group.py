"""`RateLimited(per="group")`: a count for each group, and a held backlog that costs nothing."""

import pytest

from queuety import UsageError
from queuety.middleware import RateLimited
from queuety.pool import catalog
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from support.waiting import eventually

FIXED, COMPUTED = "fixed", "computed"


def define(app, ran, most=2, how=FIXED, name="call", **rate):
    layers = [RateLimited(most, 600, per="group", **rate)]
    return app.job(
        lambda tenant: ran.append(tenant),
        name=name,
        concurrency_group=lambda tenant: tenant,
        middleware=layers if how == FIXED else lambda: layers,
    )


def wanted(app):
    backlog = app._database.run(BacklogReader(["default"]).read)
    return demand(backlog, catalog.of(app._registry, app._settings, ("default",)), 30)


@pytest.fixture
def ran():
    return []


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("how", [FIXED, COMPUTED])
def test_each_group_has_its_own_count_and_no_pod_is_started_for_the_rest(
    app, ran, pass_time, how, concurrency
):
    call = define(app, ran, how=how)
    app.dispatch_many(call, [{"tenant": "a"}] * 100 + [{"tenant": "b"}] * 3 + [{"tenant": "c"}])
    assert app.worker(concurrency=concurrency).flush() == 5
    assert sorted(ran) == list("aabbc")
    assert (wanted(app).slots, wanted(app).blocked) == (0, {"rate": 99})
    pass_time(602)
    assert wanted(app).slots > 0
    assert app.worker(concurrency=concurrency).flush() == 3


@pytest.mark.parametrize("how", [FIXED, COMPUTED])
def test_a_held_backlog_is_not_written_and_holds_up_no_other_job(app, sql, ran, flush, how):
    call, other = define(app, ran, how=how), app.job(lambda: None, name="other", priority="background")
    app.dispatch_many(call, [{"tenant": "a"}] * 300)
    flush()
    rows = sql.rows("SELECT * FROM queuety_jobs WHERE status = 'pending'")
    assert sql.count("status = 'pending' AND claimed_at IS NOT NULL") == 0
    other.dispatch()
    assert flush() == 1
    assert sql.rows("SELECT * FROM queuety_jobs WHERE status = 'pending'") == rows
    assert app.jobs.explain(rows[-1]["id"]).startswith("Its group a is at its rate limit for another ")


@pytest.mark.parametrize("how", [FIXED, COMPUTED])
def test_handlers_and_spellings_of_a_group_share_its_count(app, ran, how):
    first, second = define(app, ran, 3, how), define(app, ran, 3, how, name="second")
    free = app.job(lambda: ran.append("free"), name="free", concurrency_group="café")
    for tenant in ["café", "CAFE", "Cafe\u0301"] * 3:
        first.dispatch(tenant), second.dispatch(tenant)
    free.dispatch()
    assert app.worker(concurrency=20).flush() == 4
    assert "free" in ran


def test_a_release_that_raises_the_rate_takes_effect_at_once(make_app, ran):
    old, new = make_app(), make_app()
    old.dispatch_many(define(old, ran, 2), [{"tenant": "a"}] * 9)
    define(new, ran, 5)
    assert (old.worker().flush(), wanted(new).slots, new.worker().flush()) == (2, 1, 3)


def test_a_rate_that_is_computed_is_computed_again_after_a_while(app, flush, pass_time):
    plan = {"most": 1}

    @app.job(concurrency_group="a", middleware=lambda: [RateLimited(plan["most"], 600, per="group")])
    def call(): ...

    app.dispatch_many(call, [{}] * 5)
    assert flush() == 1
    plan["most"] = 3
    assert flush() == 0
    pass_time(31)
    assert flush() == 2


def test_the_strictest_of_two_windows_holds(app, flush, pass_time):
    layers = [RateLimited(2, 10, per="group"), RateLimited(3, 600, per="group")]
    app.dispatch_many(app.job(lambda: None, name="a", concurrency_group="a", middleware=layers), [{}] * 9)
    for expected in 2, 1, 0:
        assert flush() == expected
        pass_time(12)
    assert [(each.rate, each.started, each.waiting) for each in app.limits.list()] == [((3, 600), 3, 6)]


def test_jobs_with_no_group_share_a_count_and_hold_up_no_group(app, ran, flush):
    call = define(app, ran, 1)
    app.dispatch_many(call, [{"tenant": None}] * 3 + [{"tenant": "a"}])
    assert (flush(), ran) == (2, [None, "a"])


def test_rows_that_leave_their_group_to_the_job_count_in_it(app, sql, ran, flush):
    define(app, ran)
    app.job(lambda: None, name="fixed", concurrency_group="b", middleware=[RateLimited(1, 600, per="group")])
    for _ in range(4):
        sql.insert(handler="call", payload='{"tenant": "a"}'), sql.insert(handler="fixed")
    assert (flush(), wanted(app).slots) == (3, 0)


@pytest.mark.parametrize(("when_blocked", "status"), [("skip", "completed"), ("fail", "pending")])
def test_a_refused_job_is_skipped_or_fails_if_it_asks_for_that(app, sql, ran, flush, when_blocked, status):
    call = define(app, ran, 1, when_blocked=when_blocked)
    _, refused = call.dispatch("a"), call.dispatch("a")
    flush()
    assert (ran, sql.state(refused)) == (["a"], (status, 1))
    assert when_blocked == "skip" or "the group a is at its limit of 1" in app.jobs.get(refused).error


def test_it_is_exact_across_pools(site, two_pools):
    site.define("""
        @app.job(concurrency_group=lambda tenant: tenant, middleware=[RateLimited(3, 0.5, per="group")])
        def call(tenant: str):
            note("start", tenant=tenant)
    """)
    site.dispatch_many("call", [{"tenant": name} for name in "abc"] * 12)
    two_pools(worker_concurrency=4)
    eventually(lambda: len(site.notes("start")) == 36)
    for tenant in "abc":
        times = sorted(note["time"] for note in site.notes("start", tenant=tenant))
        assert min(late - early for early, late in zip(times, times[3:], strict=False)) >= 0.5


@pytest.mark.parametrize(
    ("options", "cause"), [({"per": "tenant"}, 'must be "group"'), ({"per": "group", "key": "k"}, "give one")]
)
def test_nonsense_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        RateLimited(1, 1, **options)
