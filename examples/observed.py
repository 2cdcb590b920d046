"""Error reporting with Sentry and tracing with OpenTelemetry, each as a middleware around every job."""

from collections.abc import Callable
from typing import Any

import sentry_sdk
from opentelemetry import propagate, trace

from queuety import Defer, Queuety, current_job

tracer = trace.get_tracer("shop")


class ReportErrors:
    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        now = current_job()
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tags({"job.id": now.id, "job.handler": now.handler, "job.attempt": now.attempt})
            try:
                return call_next(job)
            except Defer:
                raise  # waiting is no error
            except Exception as error:
                sentry_sdk.capture_exception(error)
                raise


class Trace:
    """A job that takes a `trace` argument joins the trace that dispatched it."""

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        now = current_job()
        parent = propagate.extract(now.payload.get("trace") or {})
        about = {"messaging.message.id": str(now.id), "messaging.destination.name": now.queue}
        with tracer.start_as_current_span(now.handler, parent, trace.SpanKind.CONSUMER, about):
            try:
                return call_next(job)
            except Defer as later:
                deferral = later  # raised outside, or the span would count as failed
        raise deferral


def this_trace() -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


app = Queuety(middleware=[Trace(), ReportErrors()])


@app.on_worker_stop
def send_the_rest() -> None:
    """A worker runs no `atexit` function."""
    sentry_sdk.flush()
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        flush()


@app.job(max_attempts=1)
def charge(cents: int, trace: dict[str, str] | None = None) -> None:
    if cents < 0:
        raise ValueError("a charge cannot be negative")
