"""An app that runs on every release and on today's code. Each start notes which of them ran it."""

import time
from pathlib import Path

from site_jobs import app, noted, wait_for

import queuety
from queuety.middleware import RateLimited, WithoutOverlapping


def work(tag, seconds=0, until=""):
    with noted(tag=tag, package=queuety.__path__[0]):
        time.sleep(seconds)
        if until:
            wait_for(until)


app.job(work, name="free")
app.job(work, name="grouped", concurrency_group="few", concurrency_limit=2)
app.job(work, name="budgeted", concurrency_group="costly", cost_units=3)
app.job(work, name="locked", backoff=[0], middleware=[WithoutOverlapping("the lock", when_blocked="defer")])
app.job(work, name="hourly", middleware=[RateLimited(10, 3600)])
app.job(work, name="paced", middleware=[RateLimited(6, 1)])


@app.job(backoff=[3600])
def mended_later():
    if not Path("go").exists():
        raise RuntimeError("it broke")


@app.job(max_attempts=1)
def broken():
    raise RuntimeError("it always breaks")


@app.step
def split(state):
    return {"items": [1, 2, 3]}


@app.step
def square(state):
    work(f"square {state['item']}")
    return state["item"] ** 2


@app.step
def add(state):
    return {"total": sum(state["squares"])}


sums = app.workflow("sums").then(split).for_each("items", square, into="squares")
sums = sums.wait_for_signal("go").then(add)
slow_sums = app.workflow("slow sums").then(split).delay(3600).for_each("items", square, into="squares")
slow_sums = slow_sums.then(add)

app.schedule("free", {"tag": "scheduled"}, every=3600, name="each hour")
app.schedule("free", {"tag": "paused schedule"}, every=3600, name="on hold")
