"""Error reporting with Sentry, as a middleware around every job, and tracing with OpenTelemetry."""

from collections.abc import Callable
from typing import Any

import sentry_sdk

from queuety import Defer, JobCancelled, Queuety, current_job
from queuety.contrib.opentelemetry import instrument


class ReportErrors:
    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        now = current_job()
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tags({"job.id": now.id, "job.handler": now.handler, "job.attempt": now.attempt})
            try:
                return call_next(job)
            except (Defer, JobCancelled):
                raise  # neither is an error
            except Exception as error:
                sentry_sdk.capture_exception(error)
                raise


app = Queuety(middleware=[ReportErrors()])
instrument(app)


@app.on_worker_stop
def send_the_rest() -> None:
    """A worker runs no `atexit` function."""
    sentry_sdk.flush()


@app.job(max_attempts=1)
def charge(cents: int) -> None:
    if cents < 0:
        raise ValueError("a charge cannot be negative")
