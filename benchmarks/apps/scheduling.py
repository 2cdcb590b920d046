"""Our app for order keys, debounce, expiry and fair jobs. The release cannot load these."""

from benchmarks.apps.scheduling_jobs import define
from benchmarks.harness.journal import Journal
from queuety import Queuety

app = Queuety()
jobs = define(app, Journal.from_environment())
