"""Queuety's app, with many schedules that are not due."""

from benchmarks.apps.ours import app, noop
from benchmarks.apps.terms import SCHEDULES

__all__ = ["app"]

for number in range(SCHEDULES):
    app.schedule(noop, {"number": 0}, every=86400, name=f"report:{number}")
