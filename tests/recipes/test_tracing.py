"""queuety.contrib.opentelemetry, with the real SDK."""

import asyncio

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from queuety import Defer, PayloadError, current_job
from queuety.contrib.opentelemetry import instrument


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(app, exporter):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(app, provider)
    instrument(app, provider)
    return provider.get_tracer("shop")


def paths(exporter):
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}

    def path(span):
        name = span.attributes.get("queuety.handler", "")
        own = f"{span.name.split()[0]} {name}".strip() + ("" if span.status.is_ok else "!")
        return f"{path(spans[span.parent.span_id])} > {own}" if span.parent else own

    return sorted(map(path, spans.values()))


@pytest.mark.parametrize("concurrency", [1, 4])
def test_one_trace_leads_from_the_request_through_retries_and_steps(app, tracer, exporter, concurrency):
    deferrals = [Defer(0)]

    @app.job(backoff=[0])
    async def charge():
        if deferrals:
            raise deferrals.pop()
        if current_job().attempt == 1:
            raise ValueError("declined")
        with tracer.start_as_current_span("bank"):
            await flow.adispatch()

    first, second = (app.step(lambda state: None, name=name) for name in ("pack", "ship"))
    flow = app.workflow("order").then(first).delay(0).then(second)
    with tracer.start_as_current_span("request"):
        job_id = asyncio.run(charge.adispatch())
    app.worker(concurrency=concurrency).flush()

    sent = "request > send charge"
    run = f"{sent} > process charge > bank > send order"
    assert paths(exporter) == sorted(
        [
            *(
                "request",
                sent,
                f"{sent} > process charge",
                f"{sent} > process charge!",
                f"{sent} > process charge",
            ),
            *(f"{sent} > process charge > bank", run, f"{run} > process pack", f"{run} > process ship"),
        ]
    )
    send, _, _, failed, *_ = exporter.get_finished_spans()
    assert (send.name, send.kind.name, failed.name, failed.kind.name) == (
        *("send default", "PRODUCER", "process default", "CONSUMER"),
    )
    assert send.attributes["messaging.message.id"] == failed.attributes["messaging.message.id"] == str(job_id)
    assert (failed.attributes["error.type"], failed.attributes["messaging.system"]) == (
        "ValueError",
        "queuety",
    )


def test_baggage_travels_unless_it_is_too_large_and_a_foreign_job_starts_a_trace(app, tracer, exporter, sql):
    seen = []
    job = app.job(lambda: seen.append(baggage.get_baggage("tenant")), name="job")
    for tenant in ("7", "x" * 4000):
        token = context.attach(baggage.set_baggage("tenant", tenant))
        app.dispatch_many(job, [{}])
        context.detach(token)
    with pytest.raises(PayloadError):
        app.dispatch_many(job, [{"n": 1}])
    sql.insert(handler="job")
    with tracer.start_as_current_span("worker"):
        app.worker().flush()
    assert sorted(seen, key=str) == ["7", None, None]
    assert {"process job", "send job!"} < set(paths(exporter))


def test_a_span_tells_an_odd_ending_and_leaves_it_as_it_is(app, tracer, exporter, sql):
    class Mute(Exception):
        def __str__(self):
            raise TypeError

    errors = [Mute(), SystemExit(2), ExceptionGroup("", [Defer(100)])]

    @app.job(give_up_on=Mute, backoff=[100])
    def job(number: int):
        raise errors[number]

    ids = [job.dispatch(number) for number in range(3)]
    app.worker().flush()
    assert [sql.state(job_id) for job_id in ids] == [("buried", 1), ("pending", 1), ("pending", 0)]
    spans = [span for span in exporter.get_finished_spans() if span.name.startswith("process")]
    assert [span.status.is_ok for span in spans] == [False, False, True]


def test_one_trace_leads_through_waits_children_and_undoing(app, tracer, exporter):
    refund, ship = app.job(lambda value: None, name="refund"), app.job(lambda: None, name="ship")

    @app.job(max_attempts=1)
    def order():
        current_job().once("charge", list, undo=refund)
        current_job().call("ship", ship)
        raise ValueError

    order.dispatch()
    app.worker().flush()
    run = "send order > process order"
    assert paths(exporter) == [
        *("send order", run, f"{run} > send ship", f"{run} > send ship > process ship", f"{run}!"),
        "send order > process refund",
    ]
    assert "waiting" in [span.attributes.get("queuety.outcome") for span in exporter.get_finished_spans()]
