"""Queuety's app."""

import asyncio
import os
import signal
import time

from benchmarks.apps.durations import COMPUTE_SECONDS, NAP_SECONDS
from benchmarks.apps.terms import HANDLERS, SATURATED, UNREACHED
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
for name, layer in (SATURATED | UNREACHED).items():
    app.job(note, name=name, middleware=[layer])


@app.job
def nap(number: int, seconds: float = NAP_SECONDS) -> None:
    started = time.monotonic()
    time.sleep(seconds)
    journal.note(number, started)


@app.job
async def async_nap(number: int) -> None:
    started = time.monotonic()
    await asyncio.sleep(NAP_SECONDS)
    journal.note(number, started)


@app.job
def compute(number: int) -> None:
    """By the thread's own CPU time, so that the work is the same however many share the core."""
    started, done = time.monotonic(), time.thread_time() + COMPUTE_SECONDS
    while time.thread_time() < done:
        sum(range(1000))
    journal.note(number, started)


@app.job
def crash(number: int) -> None:
    journal.note(number)
    time.sleep(NAP_SECONDS)  # so that the jobs claimed with it have started
    os.kill(os.getpid(), signal.SIGKILL)


@app.job(backoff=[3600])
def fail(number: int) -> None:
    journal.note(number)
    raise ConnectionError("no answer")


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


@app.step
def count(state: dict[str, int]) -> dict[str, int]:
    """On an old state it repeats a number, and leaves one out."""
    journal.note(state["number"])
    return {"number": state["number"] + 1}


@app.job
async def sleep(number: int, padding: str) -> None:
    journal.note(number)
    await asyncio.sleep(3600)
