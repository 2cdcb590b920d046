"""No table, binary log, log line, trace or webhook has what an encrypted job was given or has made."""

import asyncio
import enum
import logging
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from queuety import Bury, PayloadError, current_job
from queuety.contrib.opentelemetry import instrument
from queuety.middleware import RateLimited
from queuety.operations import Operations
from tests.features.encryption.conftest import KEY, SECRET, everything_in
from tests.features.webhooks.conftest import new_receiver as new_receiver


@pytest.fixture(scope="module")
def server(new_server):
    with new_server("--log-bin=binlog", "--server-id=1", "--sync-binlog=0") as server:
        yield server


@pytest.fixture
def app(make_app, sql):
    @contextmanager
    def transaction():
        with sql.connect() as connection:
            yield connection
            connection.commit()

    return make_app(encryption_keys=KEY, transaction=transaction, retry_backoff=[0])


@pytest.fixture
def leaks(app, sql, caplog, new_receiver):
    """Returns the places that have the secret."""
    caplog.set_level(logging.DEBUG)
    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    instrument(app, provider)
    receiver = new_receiver()
    for event in "job.completed", "job.failed", "job.buried", "workflow.failed":
        Operations(app).webhooks.add(event, receiver.url, None)
    sql.rows("RESET MASTER" if "MariaDB" in sql.value("SELECT VERSION()") else "RESET BINARY LOGS AND GTIDS")

    def leaks():
        sql.rows("FLUSH BINARY LOGS")
        logs = Path(sql.value("SELECT @@datadir")).glob("binlog.0*")
        places = {
            "tables": everything_in(sql),
            "binary log": b"".join(map(Path.read_bytes, logs)).decode("latin-1"),
            "log": caplog.text,
            "traces": "".join(span.to_json() for span in spans.get_finished_spans()),
            "webhooks": repr(receiver.requests),
        }
        assert all(len(text) > 50 for text in places.values()), places
        return [place for place, text in places.items() if SECRET in text]

    return leaks


def test_the_search_finds_what_a_plain_job_gives_away(app, flush, leaks):
    @app.job(max_attempts=1)
    def plain(card: str):
        raise ValueError(card)

    plain.dispatch(SECRET), flush()
    assert leaks() == ["tables", "binary log", "log", "traces", "webhooks"]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_jobs_of_every_kind(app, flush, leaks, caller, concurrency):
    got, value = [], (SECRET, Decimal("1.50"))

    @app.job(encrypted=True, store_result=True)
    async def echo(card: tuple[str, Decimal]) -> tuple[str, Decimal]:
        got.append(card)
        return card

    @app.job(encrypted=True, store_result=True, atomic=True, concurrency_group="a")
    def atomic(card):
        return card

    @app.job(encrypted=True, max_attempts=1, failed=lambda error, card: got.append(card))
    def fails(card):
        raise RuntimeError("it broke")

    @app.job(encrypted=True, unique=True, debounce=0, middleware=[RateLimited(9, 1)])
    def debounced(card):
        got.append(card)

    app.schedule(echo, {"card": value}, every=3600, name="in code")
    app.schedules.set("stored", echo, {"card": value}, every=3600)
    ids = [echo.dispatch(value), atomic.dispatch(value), *map(app.schedules.run, ["in code", "stored"])]
    (batch := app.batch("b")).add_many(echo, [{"card": value}] * 2)
    batch.add(echo, {"card": value})
    batch_id = batch.dispatch()
    app.dispatch_many(echo, [{"card": value}], connection=(transaction := caller()))
    transaction.commit()
    assert debounced.dispatch(value) == debounced.dispatch(value)
    app.jobs.bulk("bury", [fails.dispatch(value)]).apply()
    fails.dispatch(value), flush(concurrency=concurrency)
    assert got == [value] * 10
    assert [app.jobs.result(each) for each in ids] == [value] * 4
    assert asyncio.run(echo.aresult(ids[0])) == app.jobs.get(ids[0]).result == value
    assert app.batches.results(batch_id) == [value] * 3
    assert leaks() == []


def test_the_steps_signals_children_and_undo_jobs_of_a_durable_job(app, flush, leaks, caller):
    got = []
    child = app.job(lambda card: card, name="child")  # not encrypted itself
    refund = app.job(lambda value: got.append(value), name="refund")

    @app.job(encrypted=True)
    def order(card: str):
        job = current_job()
        got.append(job.saved)
        job.checkpoint(card)
        steps = [job.once("charge", lambda: card, undo=refund), job.once("book", lambda: card, atomic=True)]
        steps += [job.wait_for("early"), job.wait_for("late"), job.call("one", child, card)]
        got.append([*steps, *job.call_many("many", child, [{"card": card}])])
        raise Bury

    app.jobs.signal(job_id := order.dispatch(SECRET), "early", SECRET)
    flush()
    app.jobs.signal(job_id, "late", SECRET, connection=(transaction := caller()))
    transaction.commit()
    info = app.jobs.get(job_id)
    assert (info.saved, info.once["book"], info.steps[-1].data) == (SECRET,) * 3
    flush()
    assert got == [None, SECRET, SECRET, SECRET, [SECRET] * 6, SECRET]
    assert leaks() == []


def test_the_state_of_a_workflow_that_has_an_encrypted_step(app, flush, leaks, caller):
    @app.step
    def split(state):
        return {"cards": ({"card": state["card"]}, {"card": Decimal(1)})}

    @app.job(encrypted=True)
    def check(card):
        if card != SECRET:
            raise Bury("refused")
        return (card,)

    @app.step
    def again(state):
        return state["item"]

    workflow = app.workflow("w").then(split).wait_for_signal("a").wait_for_signal("b")
    workflow = workflow.for_each("cards", check, into="good", on_error="continue", errors_into="bad")
    run_id = workflow.for_each("good", again, into="good").dispatch({"card": SECRET})
    flush()
    app.workflows.signal(run_id, "a", {"a": {SECRET}})
    app.workflows.signal(run_id, "b", {"b": SECRET}, connection=(transaction := caller()))
    transaction.commit(), flush()
    state = (run := app.workflows.get(run_id)).state
    assert (run.status, state.pop("bad")[0]["item"]) == ("completed", {"card": Decimal(1)})
    assert state == {
        "card": SECRET,
        "cards": ({"card": SECRET}, {"card": Decimal(1)}),
        "a": {SECRET},
        "b": SECRET,
        "good": [(SECRET,), None],
    }
    assert leaks() == []


def test_our_own_errors_quote_no_value(app, make_app, flush, leaks):
    class Colour(enum.Enum):
        RED = "red"

    @app.job(encrypted=True, max_attempts=1, failed=lambda error, colour: None)
    def takes(colour: Colour): ...

    @app.job(encrypted=True, store_result=True)
    def gives() -> Colour:
        return SECRET

    @app.job(encrypted=True, max_attempts=1)
    async def calls():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(current_job().acall("child", takes, colour=SECRET))

    app.job(lambda: takes.dispatch(SECRET), name="dispatches", encrypted=True, max_attempts=1)
    ids = [make_app(encryption_keys=KEY).dispatch("takes", {"colour": SECRET}, encrypted=True)]
    ids += map(app.dispatch, ("gives", "calls", "dispatches"))
    with pytest.raises(PayloadError, match="`colour`: the cause is left out, since the job is encrypted"):
        takes.dispatch(SECRET)
    flush()
    assert {app.jobs.get(each).status for each in ids} == {"buried"}
    assert app.jobs.get(ids[1]).error.startswith(
        "the result does not fit the return annotation: the cause is"
    )
    assert leaks() == []
