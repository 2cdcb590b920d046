"""Prints the seconds that it takes to import Queuety, make an app and define a job."""

import time

began = time.perf_counter()

import queuety  # noqa: E402

app = queuety.Queuety()


@app.job
def job(number: int) -> None:
    pass


print(time.perf_counter() - began)
