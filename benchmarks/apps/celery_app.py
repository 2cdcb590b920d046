"""One Celery app at its defaults, with results stored: on Redis if BENCH_URL names one, or else on Queuety.

As a program it sends KIND COUNT, and prints the seconds that this took.
"""

import os
import sys
import time

from celery import Celery, chord

from benchmarks.apps.durations import NAP_SECONDS
from benchmarks.harness.journal import Journal

app = Celery()
if url := os.environ.get("BENCH_URL"):
    app.conf.update(broker_url=url, result_backend=url)
else:
    app.conf.update(
        broker_url="queuety://",
        broker_transport="queuety.contrib.celery:Transport",
        result_backend="queuety.contrib.celery:Backend",
    )
journal = Journal.from_environment()


@app.task(name="early")
def early(number: int) -> int:
    journal.note(number)
    return number


@app.task(name="late", acks_late=True)
def late(number: int) -> int:
    journal.note(number)
    return number


@app.task(name="nap")
def nap(number: int) -> int:
    started = time.monotonic()
    time.sleep(NAP_SECONDS)
    journal.note(number, started)
    return number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


def main(kind: str, count: int) -> None:
    app.tasks["total"].delay([])  # connects
    started = time.monotonic()
    if kind == "chord":
        if chord([early.s(n) for n in range(count)], total.s())().get(timeout=300) != sum(range(count)):
            sys.exit("the chord's result is wrong")
    else:
        for number in range(count):
            app.tasks[kind].delay(number)
    print(time.monotonic() - started)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
