"""Random mixes of all the options, against a simple model of the queue."""

import random

import pytest

from queuety import UsageError, current_job
from queuety.middleware import RateLimited, WithoutOverlapping
from tests.features.model import Model

# Time passes in thousands of seconds, and each wait ends between two of those, so real time plays no part.
STEP = 1000
BACKOFF = 500
HANDLERS = {
    "plain": {},
    "fair": {"fair": True, "concurrency_group": lambda value: value % 3},
    "limited": {"fair": True, "concurrency_group": lambda value: value % 2, "concurrency_limit": 1},
    "wrapped": {"middleware": [RateLimited(10_000, 1), WithoutOverlapping("one", when_blocked="defer")]},
}


def some_options(draw, model):
    choices = {
        "order_key": (0.5, ["a", "b"]),
        "order_on_burial": (0.4, ["continue"]),
        "unique": (0.4, ["x", "y"]),
        "debounce": (0.3, [0, 500, 1500]),
        "expires": (0.3, [700, 1700]),
        "delay": (0.15, [500, 1500]),
        "priority": (0.3, [1, 2, 3]),
        "after": (0.15 * bool(model.jobs), [job.id for job in model.jobs[-5:]]),
    }
    options = {name: draw.choice(values) for name, (odds, values) in choices.items() if draw.random() < odds}
    return options | {"debounce_max": 2500} if "debounce" in options else options


def is_refused(options):
    debounced, start = "debounce" in options, options.get("delay", options.get("debounce", 0))
    return (
        (debounced and ("unique" not in options or "delay" in options or "after" in options))
        or {"order_key", "after"} <= options.keys()
        or start >= options.get("expires", start + 1)
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_queue_does_what_the_model_does(app, sql, pass_time, seed):
    draw, model, started = random.Random(seed), Model(2, BACKOFF), []
    concurrency = (1, 6)[seed % 2]

    def body(value: int, fails: int) -> None:
        started.append((current_job().id, value))
        assert current_job().attempt > fails

    for name, options in HANDLERS.items():
        app.job(body, name=name, max_attempts=2, backoff=[BACKOFF], **options)

    def dispatch(value):
        handler, fails, options = (
            draw.choice(list(HANDLERS)),
            draw.choice([0, 0, 1, 2]),
            some_options(draw, model),
        )
        given = options | {"connection": draw.choice([None, connection])}
        if is_refused(options):
            with pytest.raises(UsageError):
                app.dispatch(handler, {"value": value, "fails": fails}, **given)
            return
        job_id = app.dispatch(handler, {"value": value, "fails": fails}, **given)
        connection.commit()
        assert job_id == model.dispatch(
            job_id, handler, value, fails, options, in_transaction=bool(given["connection"])
        )

    def flush():
        started.clear()
        while app.worker(concurrency=concurrency).flush():  # one may end just as a job waits for a lock
            pass
        for job_id, value in started:
            ready, job = model.ready(), model.job(job_id)
            assert job in ready
            assert value == job.value
            assert concurrency > 1 or job.priority == max(each.priority for each in ready)
            model.run(job)
        assert model.ready() == []
        found = {job.id: (job.status, job.attempts) for job in app.jobs.list(limit=1000, brief=True)}
        assert found == {job.id: (job.status, job.attempts) for job in model.jobs}

    def decide_on(buried):
        joined = draw.choice([None, connection])
        if draw.random() < 0.5:
            assert app.jobs.retry(buried.id, connection=joined) == model.retry(buried)
        else:
            assert app.jobs.cancel(buried.id, connection=joined)
            buried.status = "cancelled"
        connection.commit()
        flush()

    with sql.connect() as connection:
        for turn in range(14):
            for number in range(draw.randrange(14)):
                dispatch(turn * 100 + number)
            if model.jobs and draw.random() < 0.5:
                job, verb = draw.choice(model.jobs[-8:]), draw.choice(["cancel", "bury"])
                if app.jobs.get(job.id).status == "pending":
                    app.jobs.bulk(verb, [job.id]).apply()
                    job.status = {"cancel": "cancelled", "bury": "buried"}[verb]
                    for each in model.jobs:
                        if each.after and each.after.status == "cancelled":
                            model.end(each, "cancelled")
            if draw.random() < 0.6:
                flush()
                for job in [job for job in model.jobs if job.blocks and draw.random() < 0.6]:
                    decide_on(job)
            pass_time(STEP)
            model.now += STEP
        flush()
    assert {job.status for job in model.jobs} >= {"completed", "buried", "cancelled"}
