"""What a newer release wrote, and this one cannot read, is left alone."""

import pytest

from queuety import QueuetyError

NEWER_RUNS = [
    """UPDATE queuety_flow_runs SET plan = JSON_ARRAY_APPEND(plan, '$', JSON_OBJECT('type', 'Race'))""",
    "UPDATE queuety_flow_runs SET status = 'paused'",
]


@pytest.mark.parametrize("change", NEWER_RUNS, ids=["stage", "status"])
@pytest.mark.parametrize("starts", [0, 1], ids=["before its step", "during its step"])
def test_a_run_stays_as_it_is_and_its_step_waits_at_no_cost(app, sql, change, starts):
    calls = []
    step = app.step(lambda state: calls.append(sql.rows(change)), name="first")
    run_id = app.workflow("flow").then(step).dispatch()
    other = app.job(lambda: None, name="other").dispatch()
    if not starts:
        sql.rows(change)
    app.worker().flush()
    step_id = sql.value("SELECT id FROM queuety_jobs WHERE handler = 'first'")
    assert len(calls) == starts
    assert (sql.state(step_id), sql.state(other)) == (("pending", 0), ("completed", 1))
    assert sql.due_in(step_id) > 10
    assert sql.rows("SELECT stage, parts_left, error FROM queuety_flow_runs") == [
        {"stage": 0, "parts_left": 1, "error": None}
    ]
    with pytest.raises(QueuetyError, match="newer release of Queuety; upgrade"):
        app.workflows.cancel(run_id)


def test_a_lane_that_is_closed_for_an_unknown_reason_stays_closed(app, sql):
    held, free = (app.job(lambda: None, name=name).dispatch() for name in ("held", "free"))
    for name, handler in (("quota:1", "held"), ("quota:2", None)):
        sql.insert("gates", name=name, handler=handler, closed_until="2999-01-01", touched_at="2999-01-01")
    assert app.worker().flush() == 1
    assert (sql.state(held), sql.state(free)) == (("pending", 0), ("completed", 1))
    assert "held by newer_release" in app.jobs.explain(held)


def test_a_schedule_of_an_unknown_form_stays_beside_ours(app, sql):
    app.schedule(app.job(lambda: None, name="a"), every=3600)
    app.worker().flush()
    newer = '{"recurrence": "at dusk"}'
    sql.rows("UPDATE queuety_timetable SET version = 'newer', content = %s", newer)
    app.worker().flush()
    contents = sql.column("SELECT content FROM queuety_timetable")
    assert (len(contents), contents.count(newer)) == (2, 1)


@pytest.mark.parametrize(("handlers", "served"), [("{}", True), ("[]", False)], ids=["known", "unknown"])
def test_a_catalog_counts_as_published_only_in_a_known_form(app, sql, handlers, served):
    content = f'{{"handlers": {handlers}, "queues": ["default"]}}'
    times = {"published_at": "2020-01-01", "served_until": "2999-01-01"}
    sql.insert("catalogs", template="t", pool="p", content=content, **times)
    assert [queue.served for queue in app.queues.list("default")] == [served]
