"""One pass of a worker's loop saves the last job and claims the next, in so many round trips."""

import statistics
import threading
from itertools import pairwise

import pytest

from queuety.db.connection import OwnSession
from queuety.middleware import RateLimited


@pytest.fixture
def trips_between_jobs(app, monkeypatch):
    sent, send, marks = [], OwnSession._send, []
    monkeypatch.setattr(OwnSession, "_send", lambda db: sent.append(threading.get_ident()) or send(db))

    def measure(queues="default", **options):
        job = app.job(lambda: marks.append(sent.count(threading.get_ident())), name="job", **options)
        app.dispatch_many(job, [{}] * 20)
        assert app.worker().flush(queues) == 20
        return statistics.median(after - before for before, after in pairwise(marks))

    return measure


@pytest.mark.parametrize("options", [{}, {"max_attempts": 1}, {"store_result": True}], ids=str)
@pytest.mark.parametrize("queues", ["default", "first,default", "first,second,default,last"])
def test_two_with_no_limit(trips_between_jobs, queues, options):
    assert trips_between_jobs(queues, **options) == 2


@pytest.mark.parametrize(
    "options",
    [{"concurrency_group": "g", "concurrency_limit": 1}, {"middleware": [RateLimited(1000, 60)]}],
    ids=["group", "rate"],
)
def test_three_under_a_limit(trips_between_jobs, options):
    assert trips_between_jobs(**options) == 3


@pytest.mark.parametrize("link", ["after", "order_key", "retry"])
def test_a_job_that_the_pass_itself_makes_ready_is_not_overtaken(app, link):
    ran = []

    @app.job(backoff=[0])
    def job(name: str):
        ran.append(name)
        if link == "retry" and ran[-2:] == ["plain", "first"]:
            raise RuntimeError

    for _ in range(3):
        job.options(priority="urgent").dispatch("plain")
    keyed = {"order_key": "key"} if link == "order_key" else {}
    first = job.options(priority="high", **keyed).dispatch("first")
    if link != "retry":
        job.options(priority="high", **(keyed or {"after": first})).dispatch("second")
    job.dispatch("last")
    app.worker().flush()
    assert ran[3:] == ["first", "first" if link == "retry" else "second", "last"]
