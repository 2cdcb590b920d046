"""Runs from start to end, with the worker in this process."""

import pytest

from queuety import NotFound, PayloadError, QueuetyError, UsageError
from queuety.db import paging
from queuety.features.workflows import progress
from queuety.features.workflows.plan import MAX_ITEMS, MAX_STATE_BYTES
from queuety.middleware import RateLimited


@pytest.fixture
def calls():
    return []


@pytest.fixture
def step(app, calls):
    """Makes a step that records its call, and returns what `does` makes of the state."""

    def make(name, does=lambda state: None, **options):
        def run(state):
            calls.append(name)
            return does(state)

        return app.step(run, name=name, **options)

    return make


def finish(app, run_id, queues="default"):
    app.worker().flush(queues)
    return app.workflows.get(run_id)


def test_every_kind_of_stage_in_one_run(app, sql, step):
    @app.step
    class Report:
        async def handle(self, state):
            return {"total": sum(result["double"] for result in state["results"])}

    flow = (
        app.workflow("import")
        .then(step("plan", lambda state: {"items": list(range(state["count"]))}))
        .parallel(
            step("left", lambda _: {"a": 1, "side": "left"}), step("right", lambda _: {"side": "right"})
        )
        .for_each("items", step("call", lambda state: {"double": state["item"] * 2}), into="results")
        .delay(60)
        .wait_for_signal("approved", timeout=86400)
        .then(Report)
    )
    run_id = flow.dispatch({"count": 3})

    assert finish(app, run_id).status == "waiting"
    assert 58 <= sql.due_in(sql.value("SELECT id FROM queuety_jobs WHERE status = 'pending'")) <= 60
    sql.make_due()
    assert finish(app, run_id).status == "waiting"
    app.workflows.signal(run_id, "approved", {"by": "ada"})
    run = finish(app, run_id)

    assert (run.status, run.error) == ("completed", None)
    assert run.state == {
        "count": 3,
        "items": [0, 1, 2],
        "a": 1,
        "side": "right",
        "by": "ada",
        "total": 6,
        "results": [{"double": 0}, {"double": 2}, {"double": 4}],
    }
    assert sql.count("status <> 'completed'") == 0
    assert sql.rows("SELECT * FROM queuety_flow_parts") == []


def test_outputs_merge_in_declared_order_whatever_order_they_end_in(app, step, calls):
    first = step("first", lambda _: {"winner": "first"}, queue="slow")
    second = step("second", lambda _: {"winner": "second"}, queue="quick")
    run = finish(app, app.workflow("w").parallel(first, second).dispatch(), "quick,slow")
    assert (calls, run.state) == (["second", "first"], {"winner": "second"})


def test_items_keep_their_order_when_one_is_retried(app, sql, step, calls):
    def flaky(state):
        assert len(calls) > 1
        assert "items" not in state
        return [state["index"], state["item"], state["shared"]]

    flow = app.workflow("w").for_each("items", step("flaky", flaky), into="out")
    run_id = flow.dispatch({"items": ["a", None, {"c": "é"}], "shared": 1})
    assert finish(app, run_id).status == "running"
    sql.make_due()
    assert finish(app, run_id).state["out"] == [[0, "a", 1], [1, None, 1], [2, {"c": "é"}, 1]]


@pytest.mark.parametrize(
    ("state", "status", "error"),
    [
        ({"items": []}, "completed", None),
        ({}, "failed", "for_each needs a list in state['items'], and found nothing"),
        ({"items": "abc"}, "failed", "found a str"),
        ({"items": [0] * (MAX_ITEMS + 1)}, "failed", "past the limit of 20,000"),
    ],
)
def test_lists_that_make_no_job(app, sql, step, state, status, error):
    run = app.workflows.get(app.workflow("w").for_each("items", step("s"), into="out").dispatch(state))
    assert (run.status, sql.count()) == (status, 0)
    assert error in run.error if error else run.state == {"items": [], "out": []}


def test_an_item_reads_as_many_rows_in_a_long_list_as_in_a_short_one(app, sql, step):
    flow = app.workflow("w").for_each("items", step("s", lambda state: state["item"]), into="out")

    def rows_read_for_each(count):
        def reads():
            return sum(int(row["Value"]) for row in sql.rows("SHOW GLOBAL STATUS LIKE 'Handler_read%%'"))

        before, items = reads(), list(range(count))
        assert finish(app, flow.dispatch({"items": items})).state["out"] == items
        return (reads() - before) / count

    assert rows_read_for_each(500) < 1.5 * rows_read_for_each(100)


def test_a_signal_may_come_early_and_a_repeat_is_harmless(app, sql, step):
    flow = app.workflow("w").then(step("a")).wait_for_signal("go").then(step("b")).wait_for_signal("end")
    run_id = flow.dispatch()
    app.workflows.signal(run_id, "go", {"n": 1})
    app.workflows.signal(run_id, "go", {"n": 2})
    with pytest.raises(QueuetyError, match="its signals are: go, end"):
        app.workflows.signal(run_id, "og")

    run = finish(app, run_id)
    assert (run.status, run.state) == ("waiting", {"n": 1})
    assert sql.count("status <> 'completed'") == 0
    for name in ("go", "end", "end"):
        app.workflows.signal(run_id, name)
    assert app.workflows.get(run_id).status == "completed"


def test_the_items_of_a_stage_do_not_each_fetch_the_state(app, sql, step):
    def sent():
        return int(sql.rows("SHOW GLOBAL STATUS LIKE 'Bytes_sent'")[0]["Value"])

    count = step("s", lambda state: len(state["large"]) + state.pop("large").count(state["item"]))
    flow = app.workflow("w").for_each("items", count, into="out")
    run_id, before = flow.dispatch({"items": ["y"] * 40, "large": "x" * 500_000}), sent()
    assert finish(app, run_id).state["out"] == [500_000] * 40
    assert sent() - before < 6 * 500_000


def test_a_signal_that_does_not_come_fails_the_run_and_a_retry_waits_again(app, sql, step):
    run_id = app.workflow("w").then(step("a", queue="q")).wait_for_signal("go", timeout=5).dispatch()
    finish(app, run_id, "q")
    sql.make_due()
    assert finish(app, run_id, "q").error == "the signal go did not come within 5 s"
    app.workflows.retry(run_id)
    assert app.workflows.get(run_id).status == "waiting"
    app.workflows.signal(run_id, "go")
    assert app.workflows.get(run_id).status == "completed"
    assert sql.count("status = 'pending'") == 0


def test_a_buried_step_fails_the_run_and_a_retry_repeats_nothing_that_was_done(app, sql, step, calls):
    broken, seen, hooked = {1}, [], []

    def item(state):
        seen.append(state["item"])
        if state["item"] in broken:
            raise RuntimeError("no luck")
        return state["item"]

    each = step("each", item, max_attempts=1, failed=lambda error, state: hooked.append(state["item"]))
    flow = app.workflow("w").then(step("before")).for_each("items", each, into="out").then(step("after"))
    run = finish(app, run_id := flow.dispatch({"items": [0, 1, 2, 3]}))
    assert (run.status, run.error) == ("failed", "step each for item 1 was buried: RuntimeError: no luck")
    assert (seen, hooked, sql.count("status = 'pending'")) == ([0, 1], [1], 0)

    broken.clear()
    app.workflows.retry(run_id)
    run = finish(app, run_id)
    assert (run.status, run.error, run.state["out"]) == ("completed", None, [0, 1, 2, 3])
    assert (seen, calls.count("before"), calls.count("after")) == ([0, 1, 1, 2, 3], 1, 1)
    with pytest.raises(QueuetyError, match="is completed, so it cannot be retried"):
        app.workflows.retry(run_id)


def test_a_step_that_recovery_buries_fails_the_run(app, sql, step):
    run_id = app.workflow("w").then(step("a", max_attempts=1)).dispatch()
    sql.rows(
        "UPDATE queuety_jobs SET status = 'processing', attempts = 1, claim_attempt = 1, claim_token = 5,"
        " claimed_by = 'gone', retry_delay = 0"
    )
    assert "step a was buried: WorkerLost" in finish(app, run_id).error


@pytest.mark.parametrize("change", ["DELETE FROM queuety_jobs", "UPDATE queuety_jobs SET status = 'buried'"])
def test_a_run_whose_step_another_program_ended_does_not_hang(app, sql, step, change):
    run_id = app.workflow("w").then(step("a", lambda _: {"ok": True})).dispatch()
    paging.sweep_all(sql.database, progress.fail_broken_runs("running"))
    assert app.workflows.get(run_id).status == "running"
    sql.rows(change)
    assert finish(app, run_id).error == "step a was ended or deleted by another program"
    app.workflows.retry(run_id)
    assert finish(app, run_id).state == {"ok": True}


def test_a_step_that_is_run_twice_moves_the_run_once(app, sql, step, calls):
    run_id = app.workflow("w").then(step("a")).wait_for_signal("go").then(step("b")).dispatch()
    finish(app, run_id)
    sql.rows("UPDATE queuety_jobs SET status = 'pending'")
    assert (finish(app, run_id).status, calls) == ("waiting", ["a", "a"])


def test_the_budget_stops_a_stage_before_it_starts(app, step, calls):
    flow = app.workflow("w", max_cost_units=20).then(step("a")).for_each("items", step("b", cost_units=5))
    run = finish(app, run_id := flow.dispatch({"items": [1, 2, 3, 4]}))
    assert run.error == "b for each of items would bring the cost to 21, past the budget of 20"
    assert calls == ["a"]
    app.workflows.retry(run_id, max_cost_units=21)
    assert finish(app, run_id).status == "completed"


@pytest.mark.parametrize(
    ("returned", "error"),
    [
        ([1], "the step returned a list"),
        ({"x": object()}, "field 'x' is not JSON"),
        ({"x": "x" * MAX_STATE_BYTES}, "past the limit of 4,194,304"),
        ({"x": "x" * (MAX_STATE_BYTES - 100)}, "the state has passed the limit of 4,194,304"),
    ],
    ids=["no dict", "no JSON", "too large", "too large when merged"],
)
def test_what_cannot_be_kept_fails_the_run_and_leaves_its_state(app, step, calls, returned, error):
    state = {"kept": "y" * 200}
    run = finish(app, app.workflow("w").then(step("a", lambda _: returned)).dispatch(state))
    assert (run.status, run.state, calls) == ("failed", state, ["a"])
    assert error in run.error


def test_a_cancelled_run_starts_nothing_more(app, sql, step, calls):
    def cancel_own_run(_):
        app.workflows.cancel(run_id)
        return {"late": True}

    run_id = app.workflow("w").parallel(step("a", cancel_own_run), step("b")).then(step("c")).dispatch()
    run = finish(app, run_id)
    assert (run.status, run.state, calls, sql.count()) == ("cancelled", {}, ["a"], 1)
    sql.rows("UPDATE queuety_jobs SET status = 'pending'")
    assert (finish(app, run_id).status, calls) == ("cancelled", ["a"])


def test_a_run_keeps_its_plan_when_the_code_changes(app, make_app, step):
    run_id = app.workflow("w").then(step("a")).then(step("b")).dispatch()
    newer = make_app()
    a = newer.step(lambda state: {"a": 2}, name="a")
    newer.step(lambda state: {"b": 2}, name="renamed", aliases=["b"])
    newer.workflow("w").then(a).then(newer.step(lambda state: {"c": 2}, name="c"))
    assert finish(newer, run_id).state == {"a": 2, "b": 2}


def test_steps_take_job_options_that_depend_on_the_state(app, sql, step):
    limited = step(
        "limited",
        priority="high",
        concurrency_group=lambda state: f"tenant-{state['item']}",
        concurrency_limit=1,
        middleware=lambda state: [RateLimited(1, 60, key=state["item"], when_blocked="skip")],
        does=lambda state: state["item"],
    )
    flow = app.workflow("w").for_each("items", limited, into="out")
    assert finish(app, flow.dispatch({"items": ["a", "a", "b"]}, queue="q"), "q").state["out"] == [
        "a",
        None,
        "b",
    ]
    assert sql.count("priority = 2 AND concurrency_group = 'tenant-a'") == 2


def test_a_run_exists_only_if_the_callers_transaction_commits(app, sql, step):
    flow = app.workflow("w").parallel(step("a"), step("b"))
    other = flow.dispatch()
    with sql.connect() as connection:
        lost = flow.dispatch(connection=connection)
        assert finish(app, other).status == "completed"  # the open transaction holds up no worker
        connection.rollback()
        kept = flow.dispatch(connection=connection)
        connection.commit()
    assert finish(app, kept).status == "completed"
    with pytest.raises(NotFound):
        app.workflows.get(lost)


def test_retention_takes_finished_runs_and_spares_failed_and_waiting_ones(app, make_app, sql, step):
    good, bad = step("good"), step("bad", lambda _: 1 / 0, max_attempts=1)
    flow = app.workflow("w").then(good)
    done, failed, waiting = flow.dispatch(), flow.then(bad).dispatch(), flow.wait_for_signal("x").dispatch()
    app.worker().flush()
    sql.rows("UPDATE queuety_flow_runs SET finished_at = finished_at - INTERVAL 8 DAY")
    make_app().worker().flush()
    assert app.workflows.get(done).status == "completed"  # another app's runs are not its to delete
    app.worker().flush()
    assert sql.column("SELECT id FROM queuety_flow_runs ORDER BY id") == [failed, waiting]
    assert sql.column("SELECT run_id FROM queuety_flow_states ORDER BY run_id") == [failed, waiting]


def test_mistakes_are_refused_where_they_are_written(app, sql, step):
    flow, a = app.workflow("w"), step("a")
    for mistake, message in [
        (flow.dispatch, "is empty"),
        (flow.parallel, "needs steps"),
        (lambda: flow.then(lambda state: None), "give it @app.step"),
        (lambda: flow.then("unknown"), "give it @app.step"),
        (lambda: flow.delay("soon"), "length of time"),
        (lambda: app.step(lambda: None, name="b"), "must take the state"),
        (lambda: app.dispatch("a", {}), "is a workflow step"),
        (lambda: app.workflow("w", max_cost_units=0), "max_cost_units"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()
    with pytest.raises(PayloadError, match="state field 'n'"):
        flow.then(a).dispatch({"n": float("nan")})
    assert sql.rows("SELECT * FROM queuety_flow_runs") == []


def test_a_step_whose_run_cannot_be_found_is_buried_and_not_skipped(app, sql, step, calls, flush):
    run_id = app.workflow("w").then(step("a")).dispatch()
    sql.rows("DELETE FROM queuety_flow_runs")
    flush()
    assert (calls, sql.state(1)) == ([], ("buried", 1))
    assert f"workflow run {run_id}, which does not exist" in sql.job(1)["error_message"]
