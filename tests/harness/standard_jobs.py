"""The app that each site starts with. Its jobs write what they do to a journal outside the queue."""

import ctypes
import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import queuety

app = queuety.Queuety()


def note(event, **details):
    try:
        job = queuety.current_job()
        details |= {"id": job.id, "attempt": job.attempt, "handler": job.handler}
    except queuety.UsageError:
        pass
    with Path("journal").open("a") as journal:
        journal.write(json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **details}) + "\n")


@contextmanager
def noted(**details):
    note("start", **details)
    yield
    note("end", **details)


def wait_for(name="go"):
    while not Path(name).exists():
        time.sleep(0.01)


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def allocate(megabytes):
    return b"x" * (megabytes << 20)


def on_failed(error):
    note("failed", kind=type(error).__name__, message=str(error))


@app.job(failed=on_failed, backoff=[0])
def task(seconds: float = 0, until: str = "", mb: int = 0, crash: bool = False, fail: bool = False, tag=None):
    with noted(tag=tag):
        if crash:
            os.kill(os.getpid(), signal.SIGKILL)
        if fail:
            raise RuntimeError("it broke")
        ballast = allocate(mb)
        time.sleep(seconds)
        if until:
            wait_for(until)
        del ballast


@app.job
def other(seconds: float = 0, tag=None):
    with noted(tag=tag):
        time.sleep(seconds)
