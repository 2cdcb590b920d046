"""The app of the end-to-end tests. Pods get it from a ConfigMap, so a new job needs no new image."""

import os
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pymysql

from queuety import Defer, Queuety, current_job

app = Queuety()
time.sleep(float(os.environ.get("IMPORT_SECONDS", 0)))


@contextmanager
def recorded():
    """Keeps the job's own account of a run, to check Queuety's against."""
    url, job = urlsplit(os.environ["QUEUETY_DATABASE_URL"]), current_job()
    login = {"host": url.hostname, "user": url.username, "password": url.password, "database": url.path[1:]}
    with (
        pymysql.connect(**login, autocommit=True, ssl_disabled=True) as connection,
        connection.cursor() as cursor,
    ):
        where = (job.id, os.environ["HOSTNAME"], os.getppid())
        cursor.execute("INSERT INTO runs (job, pod, supervisor) VALUES (%s, %s, %s)", where)
        run = cursor.lastrowid
        yield cursor
        cursor.execute("UPDATE runs SET finished = TRUE, signalled = %s WHERE id = %s", (job.stopping, run))


@app.job
def nap(seconds: float = 0) -> None:
    time.sleep(seconds)


@app.job
def work(seconds: float = 0) -> None:
    with recorded():
        time.sleep(seconds)


@app.job
def hold(megabytes: int = 0) -> None:
    """Runs until the test releases it."""
    with recorded() as cursor:
        block = b"x" * (megabytes << 20)
        while not cursor.execute("SELECT 1 FROM released WHERE job = %s", (current_job().id,)):
            time.sleep(0.2)
        del block


@app.job(max_attempts=1)
def sync() -> None:
    """Takes one step after another, until the test releases it."""
    job = current_job()
    with recorded() as cursor:
        while not cursor.execute("SELECT 1 FROM released WHERE job = %s", (job.id,)):
            step = job.saved or 0
            cursor.execute(
                "INSERT INTO steps (job, step, pod) VALUES (%s, %s, %s)",
                (job.id, step, os.environ["HOSTNAME"]),
            )
            time.sleep(0.2)
            job.checkpoint(step + 1)


@app.job
def compute() -> None:
    """Uses all the CPU that it gets, until the test releases it."""
    with recorded() as cursor:
        while not cursor.execute("SELECT 1 FROM released WHERE job = %s", (current_job().id,)):
            sum(number * number for number in range(500_000))


@app.job(max_attempts=1)
def fail() -> None:
    raise RuntimeError("this job always fails")


@app.job(backoff=[1])
def charge() -> None:
    if os.environ.get("BROKEN_CHARGE"):
        raise KeyError("currency")


@app.job
def allocate(megabytes: int, seconds: float) -> None:
    with recorded():
        block = b"x" * (megabytes << 20)
        time.sleep(seconds)
        del block


@app.job
def put_off() -> None:
    raise Defer(3600)


@app.step
def count(state: dict) -> dict:
    return {"steps": state.get("steps", 0) + 1}


approval = app.workflow("approval").then(count).wait_for_signal("approved", timeout=3600).then(count)


@app.job
def ask_for_approval() -> None:
    approval.dispatch()


if os.environ.get("SCHEDULED"):
    app.schedule(work, every=3600)
