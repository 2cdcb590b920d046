"""Queuety's app."""

import signal
import time

from benchmarks.apps.terms import BUILT_INS, HANDLERS, NAP_SECONDS, SATURATED
from benchmarks.harness.journal import Journal
from queuety import Queuety
from queuety.middleware import RateLimited

app = Queuety()
journal = Journal.from_environment()


def note(number: int, padding: str = "") -> None:
    journal.note(number)


noop = app.job(note, name="noop")
for index in range(HANDLERS):
    app.job(note, name=f"noop_{index}")
for name, layer in (SATURATED | BUILT_INS).items():
    app.job(note, name=name, middleware=[layer])


@app.job
def nap(number: int) -> None:
    started = time.monotonic()
    time.sleep(NAP_SECONDS)
    journal.note(number, started)


@app.job
def hang(number: int) -> None:
    journal.note(number)
    while True:
        signal.pause()


@app.job(middleware=lambda number, tenant: [RateLimited(1, 3600, key=tenant)])
def hourly_for_tenant(number: int, tenant: str) -> None:
    journal.note(number)


def send(number: int) -> None:
    noop.dispatch(number=number)
