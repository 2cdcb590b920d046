"""Limits that a step's class gives, as PHP's steps do."""

import pytest

from queuety import UsageError

LIMITS = {"tries": 1, "concurrency_group": "api", "concurrency_limit": 2, "cost_units": 5}


def step_class(**members):
    return type("Step", (), {"handle": lambda self, state: None} | members)


@pytest.mark.parametrize(
    "members",
    [
        LIMITS,
        {"config": lambda self: LIMITS},
        {"config": staticmethod(lambda: LIMITS), "cost_units": 9},
        {"config": classmethod(lambda cls: LIMITS)},
    ],
)
def test_they_are_obeyed_unless_the_decorator_gives_its_own(app, sql, members):
    app.workflow("w").then(app.step(step_class(**members), concurrency_limit=3)).dispatch()
    columns = "max_attempts, concurrency_group, concurrency_limit, cost_units"
    assert sql.column(f"SELECT CONCAT_WS(' ', {columns}) FROM queuety_jobs") == ["1 api 3 5"]


def test_a_rate_limit_holds_the_second_step_back(app):
    flow = app.workflow("w").then(app.step(step_class(rate_limit=[1, 3600])))
    runs = flow.dispatch(), flow.dispatch()
    app.worker().flush()
    assert [app.workflows.get(run).status for run in runs] == ["completed", "running"]


def test_nonsense_is_refused_and_an_unknown_key_is_pointed_out(app, caplog):
    with pytest.raises(UsageError, match="rate_limit of step Step must be"):
        app.step(step_class(rate_limit="10/m"))
    app.step(step_class(config=lambda self: {"max_atempts": 1}))
    assert "gives max_atempts, which Queuety ignores" in caplog.text
