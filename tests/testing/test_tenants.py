"""Encrypted jobs, stored schedules and the rates of groups in an app's own tests, where it has no key."""

import pytest

from queuety import Queuety, SettingsError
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
