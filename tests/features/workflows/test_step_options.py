"""Limits that a step's class gives, as PHP's steps do."""

import pytest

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
        {"config": lambda self: LIMITS, "__init__": lambda self, client=None: None},
        LIMITS | {"tries": property(lambda self: 1), "__init__": lambda self, cost_units=5: None},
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


@pytest.mark.parametrize(
    ("members", "warning"),
    [
        ({"rate_limit": "10/m"}, "rate_limit of step Step: write it as [max, window"),
        ({"timeout": (3.05, 27)}, "timeout of step Step: timeout must be a length of time"),
        ({"config": lambda self: {"max_atempts": 1}}, "max_atempts in config() of step Step: its limits are"),
        (
            {"config": lambda self: {}["SECRET"]},
            "the limits of step Step: reading them at import raised KeyError",
        ),
    ],
)
def test_what_is_no_limit_is_pointed_out_and_the_step_runs(app, caplog, members, warning):
    run = app.workflow("w").then(app.step(step_class(**members))).dispatch()
    app.worker().flush()
    assert app.workflows.get(run).status == "completed"
    assert f"Queuety ignores {warning}" in caplog.text
