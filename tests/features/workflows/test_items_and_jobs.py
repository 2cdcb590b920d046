import copy
import json
import pickle
from datetime import date

import pytest

from queuety import UsageError
from queuety.features.workflows.step_input import LazyCopy
from queuety.jobs import payloads


def test_for_each_goes_on_past_items_that_are_buried_cancelled_or_deleted(app, flush):
    @app.step(max_attempts=2, backoff=[0])
    def invert(state):
        return 1 / state["item"]

    last = app.step(lambda state: {"failed": len(state["errors"])}, name="last")
    flow = app.workflow("w").for_each("items", invert, into="done", on_error="continue", errors_into="errors")
    run_id, clean = (flow.then(last).dispatch({"items": items}) for items in ([1, 0, 2, 4, 5], [1]))
    app.jobs.cancel(3)
    app.jobs.delete(5)
    flush()

    run = app.workflows.get(run_id)
    assert (run.status, run.state["done"], run.state["failed"]) == (
        "completed",
        [1, None, None, 0.25, None],
        3,
    )
    assert run.state["errors"] == [
        {"index": 1, "item": 0, "job_id": 2, "error": "ZeroDivisionError: division by zero"},
        {"index": 2, "item": 2, "job_id": 3, "error": "cancelled"},
        {"index": 4, "item": 5, "job_id": 5, "error": "deleted"},
    ]
    assert app.workflows.get(clean).state["errors"] == []
    assert not app.jobs.retry(2)


@pytest.mark.parametrize("options", [{"on_error": "skip"}, {"errors_into": "errors"}])
def test_a_slip_in_on_error_is_refused(app, options):
    with pytest.raises(UsageError, match="on_error"):
        app.workflow("w").for_each("items", app.step(lambda state: None, name="step"), **options)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_any_job_is_a_step_that_takes_its_arguments_from_the_state(app, concurrency):
    @app.job
    def plan(day: date, pages: int = 2) -> dict:
        return {"items": [{"page": n} for n in range(pages)], "year": day.year}

    @app.job(concurrency_group=lambda page: page)
    async def fetch(page: int, index: int, year: int) -> int:
        return year + page + index

    @app.job(store_result=True)
    class Total:
        def __init__(self, fetched: list[int]) -> None:
            self.fetched = fetched

        def handle(self) -> int:
            return sum(self.fetched)

    mail = app.job(lambda: object(), name="mail")
    flow = app.workflow("w").then(plan).for_each("items", fetch, into="fetched").then(Total)
    run_id = flow.then(mail.options(queue="mail")).dispatch({"day": date(2000, 1, 1), "unused": 1})
    app.worker(concurrency=concurrency).flush("default,mail")

    run = app.workflows.get(run_id)
    assert (run.status, run.state["fetched"], run.state["Total"]) == ("completed", [2000, 2002], 4002)
    assert app.jobs.list(handler="mail")[0].queue == "mail"


def test_a_job_as_a_step_names_what_the_state_lacks_and_its_hook_gets_its_arguments(app, flush):
    told = []
    job = app.job(lambda to: 1 / 0, name="job", max_attempts=1, failed=lambda error, to: told.append(to))
    lacking, failing, by_hand = (
        app.workflow("w").then(job).dispatch(s) for s in ({}, {"to": "a"}, {"to": "b"})
    )
    app.jobs.bulk("bury", [3]).apply()
    flush()
    assert (
        "`to` is missing; as a step it takes its arguments from the run's state"
        in app.workflows.get(lacking).error
    )
    assert {app.workflows.get(each).status for each in (failing, by_hand)} == {"failed"}
    assert sorted(told) == ["a", "b"]


def test_a_job_whose_options_say_when_it_runs_is_no_step(app):
    job = app.job(lambda: None, name="job", unique=True)
    with pytest.raises(UsageError, match="the workflow decides when step job starts"):
        app.workflow("w").then(job)
    app.workflow("w").then(job.options(unique=False))


def test_a_worker_decodes_a_large_state_once_and_no_item_sees_anothers_changes(app, flush, monkeypatch):
    decoded, decode = [], payloads.decode

    @app.step
    def item(state):
        state["table"]["rows"].append(state["item"])
        return state["table"]["rows"]

    flow = app.workflow("w").for_each("items", item, into="seen")
    runs = [flow.dispatch({"items": [1, 2, 3], "table": {"rows": [n]}, "blob": "x" * 50_000}) for n in (8, 9)]
    monkeypatch.setattr(payloads, "decode", lambda text: (decoded.append(text), decode(text))[1])
    flush()
    assert sum("blob" in text and "items" not in text for text in decoded) == 2
    assert app.workflows.get(runs[1]).state["seen"] == [[9, 1], [9, 2], [9, 3]]


def test_a_job_gets_its_own_copy_of_a_large_state_and_each_failed_item_its_hook(app, flush):
    seen = []

    @app.job(max_attempts=1, failed=lambda error, item: seen.append(item))
    def job(item: int, config: dict) -> None:
        config["tags"].append(item)
        seen.append(config["tags"])
        raise RuntimeError

    flow = app.workflow("w").for_each("items", job, on_error="continue")
    flow.dispatch({"items": [1, 2], "config": {"tags": []}, "blob": "x" * 50_000})
    flush()
    assert seen == [[1], 1, [2], 2]


def test_a_lazy_copy_hands_out_nothing_that_is_shared():
    shared = {"text": "a", "rows": [{"cells": [1]}]}
    before, fields = copy.deepcopy(shared), payloads.with_types(shared, None)
    for way in (
        lambda state: state["rows"],
        lambda state: state.get("rows"),
        lambda state: state.pop("rows"),
        lambda state: state.popitem()[1],
        lambda state: state.setdefault("rows"),
        lambda state: list(state.values())[1],
        lambda state: dict(state.items())["rows"],
        lambda state: dict(state)["rows"],
        lambda state: {**state}["rows"],
        lambda state: (state | {})["rows"],
        lambda state: ({} | state)["rows"],
        lambda state: state.copy()["rows"],
        lambda state: copy.copy(state)["rows"],
    ):
        way(LazyCopy(shared, fields))[0]["cells"].append(2)
        assert shared == before
    state = LazyCopy(shared, fields)
    assert state["rows"] is state["rows"]
    assert (
        json.loads(json.dumps(state)) == pickle.loads(pickle.dumps(state)) == copy.deepcopy(state) == before
    )
