"""Celery on Redis or on its SQLAlchemy transport, set up as its guide advises for short tasks."""

import os

from celery import Celery

from benchmarks.harness.journal import Journal

app = Celery(broker=os.environ["BENCH_URL"].replace("mysql://", "sqla+mysql+pymysql://"))
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=128, worker_disable_rate_limits=True)
journal = Journal.from_environment()


@app.task
def noop(number: int) -> None:
    journal.note(number)


def send(number: int) -> None:
    noop.delay(number)
