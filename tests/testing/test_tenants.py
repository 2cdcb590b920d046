"""Encrypted jobs, stored schedules and the rates of groups in an app's own tests, where it has no key."""

import asyncio

import pytest

from queuety import PayloadError, Queuety, SettingsError
from queuety.middleware import RateLimited
from queuety.testing import capture, run, sandbox


@pytest.fixture
def app():
    return Queuety()


@pytest.fixture
def charge(app):
    @app.job(
        encrypted=True,
        store_result=True,
        concurrency_group="a",
        middleware=[RateLimited(1, 3600, per="group")],
    )
    def charge(card: str) -> str:
        return card

    return charge


def test_a_capture_and_a_run_need_no_key(app, charge):
    with capture(app) as captured:
        charge.dispatch("4111")
    assert captured.assert_dispatched(charge, card="4111").payload == {"card": "4111"}
    assert run(app, charge, {"card": "4111"}).returned == "4111"
    with pytest.raises(SettingsError, match="needs a key"):
        charge.dispatch("4111")


def test_a_sandbox_skips_time_for_a_group_and_runs_a_stored_schedule_only_when_told(
    app, charge, empty_schema
):
    with sandbox(app, empty_schema.url) as queue:
        app.schedules.set("a", charge, {"card": "4111"}, every=0.1)
        empty_schema.rows("UPDATE queuety_stored_schedules SET next_at = '2020-01-01'")
        assert queue.flush() == 0
        ids = [queue.run_schedule("a") for _ in range(3)]
        assert (queue.flush(delayed=False), queue.flush()) == (1, 2)
        assert charge.result(ids[-1]) == "4111"


def test_a_capture_and_a_run_keep_schedules_and_limits_in_memory(app, charge):
    schedules, limits = app.schedules, app.limits

    @app.job
    def sign_up():
        asyncio.run(schedules.aset("r:7", charge, {"card": "4111"}, cron="@daily"))
        limits.set("api:7", concurrency=0)
        limits.set("API:7", rate=(5, 60))

    run(app, sign_up)
    with capture(app) as captured:
        assert schedules.list() == limits.list() == []
        run(app, sign_up)
        schedules.pause("R:7"), schedules.run("r:7")
        assert [(each.payload, each.state) for each in schedules.list(prefix="r:")] == [
            ({"card": "4111"}, "paused")
        ]
        assert [(each.concurrency, each.rate) for each in limits.list()] == [(0, (5, 60))]
        assert [limits.clear("api:7", only=part) for part in ("rate", "rate", None)] == [True, False, True]
        with pytest.raises(PayloadError, match="`card` is missing"):
            schedules.set("r:8", charge, every=60)
        schedules.delete("r:7")
        assert schedules.list() == limits.list() == []
    captured.assert_dispatched(charge, card="4111")
    with pytest.raises(SettingsError):
        limits.list()
