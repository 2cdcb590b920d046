"""Error reporting with Sentry, and tracing with OpenTelemetry. Set both libraries up as you always do."""

from queuety import Queuety
from queuety.contrib import opentelemetry, sentry

app = Queuety()
sentry.instrument(app)
opentelemetry.instrument(app)


@app.job(max_attempts=1)
def charge(cents: int) -> None:
    if cents < 0:
        raise ValueError("a charge cannot be negative")
