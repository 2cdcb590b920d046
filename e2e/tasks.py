"""A Celery app, for the pools that serve one. Its task does what the job `hold` does."""

from celery import Celery
from jobs import hold

app = Celery()
app.conf.update(
    broker_url="queuety://",
    broker_transport="queuety.contrib.celery:Transport",
    result_backend="queuety.contrib.celery:Backend",
)


@app.task(name="hold")
def held(number: int) -> int:
    hold()
    return number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)
