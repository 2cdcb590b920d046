"""A backlog that a computed key holds keeps no other job from starting."""

import pytest

from queuety import Defer
from queuety.limits.rates import RateRule
from queuety.limits.rates.lines import LONGEST_SECONDS, WaitingLines
from queuety.middleware import RateLimited, WithoutOverlapping

HELD = 400


class OwnGuard:
    def handle(self, job, call_next):
        if job.tenant == "a":
            raise Defer(600)
        return call_next(job)


@pytest.mark.parametrize(
    "layer",
    [
        lambda tenant: RateLimited(1, 600, key=tenant),
        lambda tenant: WithoutOverlapping(tenant, when_blocked="defer"),
        lambda tenant: OwnGuard(),
    ],
    ids=["rate", "lock", "own"],
)
def test_other_handlers_priorities_queues_and_keys_start_before_it_has_been_gone_through(app, sql, layer):
    untouched, worker = {}, app.worker()

    def note(name):
        untouched[name] = sql.count("handler = 'call' AND claimed_at IS NULL")
        if len(untouched) == 5:
            worker.stop()

    @app.job(middleware=lambda tenant: [layer(tenant)])
    def call(tenant: str):
        if tenant != "a":
            note("key")

    other = app.job(note, name="other")
    sql.insert("locks", lock_key="a", owner="php", expires_at="2999-01-01")
    app.dispatch_many(call, [{"tenant": "a"}] * HELD)
    other.dispatch("handler")
    other.options(priority="background").dispatch("priority")
    other.options(queue="later").dispatch("queue")
    other.options(concurrency_group="g").dispatch("group")
    call.dispatch("b")
    worker.run("default,later")
    assert len(untouched) == 5
    assert min(untouched.values()) > HELD * 0.9, untouched


@pytest.mark.parametrize("ahead", [{"priority": "high"}, {"queue": "first"}], ids=["priority", "queue"])
@pytest.mark.parametrize("handler", ["mail", "sync"])
def test_a_second_backlog_behind_the_first_does_not_hide_other_keys(app, sql, ahead, handler):
    untouched, worker = [], app.worker()

    def body(tenant: str):
        if tenant != "a":
            untouched.append(sql.count("claimed_at IS NULL"))
            worker.stop()

    for name in "mail", "sync":
        app.job(body, name=name, middleware=lambda tenant: [RateLimited(1, 600, key=tenant)])
    app.dispatch_many(handler, [{"tenant": "a"}] * HELD, **ahead)
    app.dispatch_many("mail", [{"tenant": "a"}] * HELD + [{"tenant": "b"}])
    worker.run("first,default")
    assert untouched[0] > HELD * 1.8


def test_other_work_does_not_starve_the_jobs_behind_it_either(app, sql, flush):
    busy = []

    @app.job(middleware=lambda tenant: [RateLimited(1, 600, key=tenant)])
    def call(tenant: str):
        busy.append(sql.count("handler = 'other' AND status = 'pending'"))

    app.dispatch_many(call, [{"tenant": "a"}] * 30 + [{"tenant": "b"}] + [{"tenant": "a"}] * 30)
    app.dispatch_many(app.job(lambda: None, name="other", max_attempts=1), [{}] * 100)
    assert flush() == 102
    assert busy[1] > 50


def test_a_long_backlog_comes_back_at_the_pace_of_its_rate(app, sql, flush):
    call = app.job(lambda: None, name="call", middleware=lambda: [RateLimited(2, 60, key="a")])
    app.dispatch_many(call, [{}] * 32)
    assert flush() == 2
    waits = sorted(map(sql.due_in, sql.column("SELECT id FROM queuety_jobs WHERE status = 'pending'")))
    assert waits[1] < 62 < waits[2]
    assert waits[-1] == pytest.approx(60 + 28 * 15, abs=5)


def test_a_line_has_an_end_and_is_forgotten_when_nobody_comes_back():
    lines, rule = WaitingLines(), RateRule("gate", "call", False, True, None, 1, 1)
    delays = [lines.delay(rule, 1, now=0, chance=1) for _ in range(5000)]
    assert (delays[:3], max(delays)) == ([1, 1.5, 2], 1 + LONGEST_SECONDS)
    assert [lines.delay(rule, 1, now=2, chance=0) > 100 for _ in range(2)] == [False, True]
    assert [lines.delay(rule, 1, now=60, chance=0) for _ in range(2)] == [1, 1.5]
