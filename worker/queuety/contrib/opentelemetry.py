"""One trace from a request to its jobs, by OpenTelemetry's conventions for messaging."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from queuety import Defer, JobCancelled, Queuety, __version__, current_job
from queuety.features.durable.model import Waiting
from queuety.jobs.payloads import MAX_METADATA_BYTES, Metadata
from queuety.models import Failure

try:
    from opentelemetry import context, propagate, trace
except ImportError as error:
    raise ImportError("tracing needs OpenTelemetry; install queuety[opentelemetry]") from error

_MOST_BAGGAGE = MAX_METADATA_BYTES // 4


def instrument(app: Queuety, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace an app: each dispatch gets a send span, and each attempt a process span under it.

    Call it where the app is defined, so that both producers and workers do. A second call does nothing.
    The default `tracer_provider` is the global one.
    """
    if not any(
        isinstance(getattr(hook, "__self__", None), _Tracing) for hook in app._registry.dispatch_hooks
    ):
        tracing = _Tracing(tracer_provider)
        app.on_dispatch(tracing.send)
        app.on_worker_stop(tracing.flush)
        app._registry.wrap_all(tracing)


class _Tracing:
    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("queuety", __version__, provider)

    @contextmanager
    def send(self, metadata: Metadata) -> Iterator[None]:
        with self._span("send", trace.SpanKind.PRODUCER, metadata.queue, metadata.handler) as span:
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            # Baggage comes from whoever sent the request, and must not make a dispatch fail.
            metadata.update({name: value for name, value in carrier.items() if len(value) <= _MOST_BAGGAGE})
            yield
            if metadata.id is not None:
                span.set_attribute("messaging.message.id", str(metadata.id))

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        now = current_job()
        carrier = {name: value for name, value in now.metadata.items() if isinstance(value, str)}
        token = context.attach(propagate.extract(carrier, context.Context()))
        try:
            with self._span("process", trace.SpanKind.CONSUMER, now.queue, now.handler) as span:
                span.set_attributes({"messaging.message.id": str(now.id), "queuety.attempt": now.attempt})
                return call_next(job)
        finally:
            context.detach(token)

    def flush(self) -> None:
        """A worker runs no `atexit` function."""
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()

    @contextmanager
    def _span(self, operation: str, kind: trace.SpanKind, queue: str, handler: str) -> Iterator[trace.Span]:
        attributes = {
            "messaging.system": "queuety",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": queue,
            "queuety.handler": handler,
        }
        with self._tracer.start_as_current_span(
            f"{operation} {queue}",
            kind=kind,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Waiting:
                span.set_attribute("queuety.outcome", "waiting")
                raise
            except (Exception, SystemExit) as error:
                _record(span, error)
                raise


def _record(span: trace.Span, error: BaseException) -> None:
    group = BaseExceptionGroup("", [error])
    if group.split((Defer, JobCancelled))[1] is None:  # neither is a failure
        span.set_attribute("queuety.outcome", "cancelled" if group.subgroup(JobCancelled) else "deferred")
        return
    failure = Failure.of(error)
    with suppress(Exception):  # of the error's own code
        span.record_exception(error)
    span.set_attribute("error.type", failure.kind)
    span.set_status(trace.StatusCode.ERROR, failure.message)
