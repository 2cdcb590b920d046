import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from queuety import JobCancelled, JobFailed, Queuety, UsageError, current_job, testing

app, ran = Queuety(), []


@app.job
async def square(n: int) -> int:
    await current_job().asleep("nap", n)
    if n == 13:
        raise ValueError
    return n * n


@app.job
def refund(value: str) -> None: ...


@app.job
def order(ns: list[int], lenient: bool = False):
    job = current_job()
    ran.append("top")
    job.once("charge", lambda: job.idempotency_key, undo=refund)
    try:
        answer = job.wait_for("ok", timedelta(days=3))
    except TimeoutError:
        answer = None
    return answer, job.call_many("all", square, [{"n": n} for n in ns], return_exceptions=lenient)


stored = app.job(order.__wrapped__, name="stored", store_result=True)


@app.job
async def race():
    job = current_job()
    steps = job.await_for("approve"), job.await_for("reject"), job.asleep("late", 50), job.asleep("soon", 5)
    done, _ = await asyncio.wait(
        tasks := list(map(asyncio.create_task, steps)), return_when="FIRST_COMPLETED"
    )
    return [tasks.index(each) for each in done]


def test_a_job_runs_again_after_each_wait_and_its_children_run_side_by_side():
    ran.clear()
    done = testing.run(app, order, {"ns": [2, 30]})
    assert (done.returned, done.waited, ran) == ((None, [4, 900]), timedelta(days=3, seconds=30), ["top"] * 3)


def test_a_test_gives_signals_and_results():
    given = {"signals": {"ok": (1,)}, "children": {"all": [5, OSError("no ink"), JobCancelled()]}}
    with testing.capture(app) as dispatched:
        done = testing.run(app, order, {"ns": [1, 2, 3], "lenient": True}, **given)
    answer, (first, *errors) = done.returned
    assert (answer, first, list(map(type, errors)), done.waited) == (
        (1,),
        5,
        [JobFailed, JobCancelled],
        timedelta(),
    )
    assert [each.payload for each in dispatched.of(square)] == [{"n": 1}, {"n": 2}, {"n": 3}]
    with pytest.raises(UsageError, match="give it a list of 1 results"):
        testing.run(app, order, {"ns": [1]}, **given)
    with pytest.raises(UsageError, match="result"):
        testing.run(app, order, {"ns": [1]}, children={"all": ["not a number"]})


def test_a_failure_captures_the_undo_and_the_next_run_does_that_step_again():
    kept = testing.Checkpoints()
    with testing.capture(app) as dispatched, pytest.raises(JobFailed):
        testing.run(app, order, {"ns": [13]}, checkpoints=kept)
    assert testing.run(app, order, {"ns": [3]}, checkpoints=kept).returned == (None, [9])
    assert dispatched.assert_dispatched(refund).payload["value"] != kept.once["charge"]


@pytest.mark.parametrize(
    "run", [testing.run, lambda *args, **options: asyncio.run(testing.arun(*args, **options))]
)
def test_the_first_signal_given_wins_a_race_or_else_the_shortest_sleep(run):
    assert run(app, race, signals={"reject": 1, "approve": 1}).returned == [1]
    assert (done := run(app, race)).returned == [3] and done.waited == timedelta(seconds=5)


def test_a_wait_that_nothing_ends_fails_the_test_and_a_date_counts_from_its_start():
    own = Queuety()

    @own.job
    def waiting(until: datetime):
        current_job().sleep("first", timedelta(days=1))
        current_job().sleep("second", until)
        current_job().wait_for("never")

    payload = {"until": datetime.now(UTC) + timedelta(days=2, hours=1)}
    assert testing.run(own, waiting, payload, signals={"never": None}).waited.days == 2
    with pytest.raises(AssertionError, match="would wait for ever for the signal never"):
        testing.run(own, waiting, payload)


def test_a_real_queue_skips_sleeps_and_stops_at_each_wait_for_a_signal(empty_schema):
    with testing.sandbox(app, empty_schema.url) as queue:
        signalled, ignored = stored.dispatch([3000]), stored.dispatch([])
        queue.flush()
        app.jobs.signal(signalled, "ok", 1)
        queue.flush()
        assert (app.jobs.result(signalled, 0), app.jobs.get(ignored).is_waiting) == ((1, [9_000_000]), True)
        queue.flush(signal_timeouts=True)
        assert app.jobs.result(ignored, 0) == (None, [])


def test_a_race_goes_to_what_would_end_first_and_a_misspelt_step_is_refused():
    own = Queuety()
    slow = own.job(lambda: current_job().sleep("long", timedelta(days=5)), name="slow")

    @own.job
    async def racing(rival: str):
        job = current_job()
        steps = {
            "call": lambda: job.acall("child", slow),
            "once": lambda: job.aonce("w", lambda: asyncio.sleep(0.4)),
        }
        tasks = [asyncio.create_task(each) for each in (steps[rival](), job.asleep("timer", 60))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return rival if tasks[0] in done else "timer"

    assert [testing.run(own, racing, {"rival": each}).returned for each in ("call", "once")] == [
        "timer",
        "once",
    ]
    with pytest.raises(UsageError, match="children= has childs, and the job calls child"):
        testing.run(own, racing, {"rival": "call"}, children={"childs": None})
