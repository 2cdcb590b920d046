from queuety.admin.limits import Kind, LimitUse
from queuety.middleware import RateLimited
from queuety.operations import Operations


def test_groups_and_budgets_show_what_runs_with_the_fullest_first(make_app, sql):
    app = make_app(resource_queue_cost_budgets={"default": 20}, resource_group_cost_budgets={"a": 100})

    @app.job(concurrency_group="unused", concurrency_limit=5)
    def idle(): ...

    running = {"handler": "other", "status": "processing", "cost_units": 3}
    sql.insert(concurrency_group="b", concurrency_limit=4, **running)
    for _ in range(2):
        sql.insert(concurrency_group="A", concurrency_limit=2, **running)
    assert Operations(app).limits.read().uses == [
        LimitUse(Kind.QUEUE_BUDGET, "default", 9, 20, holds=(("queue", "default"),)),
        LimitUse(Kind.GROUP_BUDGET, "a", 6, 100, holds=(("group", "a"),)),
    ]
    groups = [(each.group, each.running, each.concurrency) for each in app.limits.list()]
    assert groups == [("A", 2, 2), ("b", 1, 4), ("unused", 0, 5)]


def test_a_rate_shows_its_starts_once_for_all_who_share_it_and_a_full_one_says_for_how_long(app, flush):
    shared = RateLimited(10, 600, key="provider")
    for name, rate in ("a", shared), ("b", shared), ("c", RateLimited(2, 600)):
        app.job(lambda: None, name=name, middleware=[rate])
        app.dispatch_many(name, [{}] * 3)
    flush()
    limits = Operations(app).limits.read()
    assert limits.uses == [
        LimitUse(Kind.RATE, "c", 2, 2, 600, holds=(("handler", "c"),)),
        LimitUse(Kind.RATE, "a, b", 6, 10, 600, holds=(("handler", "a"), ("handler", "b"))),
    ]
    assert [(each.handler, each.reason, each.seconds_left > 500) for each in limits.closures] == [
        ("c", "rate", True)
    ]
