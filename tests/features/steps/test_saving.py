import asyncio
import threading
from dataclasses import dataclass

import pytest

from queuety import JobCancelled, Queuety, UsageError, current_job, testing
from queuety.features.steps import sql as checkpoints
from queuety.operations import Operations


def test_a_later_attempt_goes_on_from_the_checkpoint_and_skips_what_was_done_once(app, flush, sql):
    did = []

    @app.job(backoff=[0], max_attempts=2)
    def sync() -> None:
        job = current_job()
        did.append(job.once("charge é😀", lambda: (did.append("charged"), (1, "a"))[1]))
        job.once("nothing", lambda: did.append("nothing"))
        for page in range(job.saved or 0, 3):
            did.append(page)
            job.checkpoint(page + 1)
            raise RuntimeError

    job_id = sync.dispatch()
    flush()
    assert did == ["charged", (1, "a"), "nothing", 0, (1, "a"), 1]
    assert (app.jobs.get(job_id).saved, app.jobs.get(job_id).once) == (
        2,
        {"charge é😀": (1, "a"), "nothing": None},
    )

    app.jobs.retry(job_id)
    assert app.jobs.explain(job_id).endswith("It resumes from what it has saved.")
    flush()
    assert (did[6:], app.jobs.get(job_id).status) == ([(1, "a"), 2, (1, "a")], "completed")
    assert not sql.rows("SELECT 1 FROM queuety_checkpoints")


@dataclass
class Point:
    x: int


BAD = {
    "the checkpoint": lambda job: job.checkpoint(object()),
    "past the limit of 1,048,576": lambda job: job.checkpoint("x" * 2**20),
    "convert it first": lambda job: job.checkpoint(Point(1)),
    "the value of step b": lambda job: job.once("b", lambda: float("nan")),
    "use checkpoint() for a long loop": lambda job: [job.once(name, lambda: "x" * 2**19) for name in "bc"],
}


def test_a_value_that_cannot_be_stored_buries_the_job_and_keeps_what_was_saved(app, flush):
    @app.job
    def job(case: str) -> None:
        current_job().checkpoint("kept")
        BAD[case](current_job())

    ids = {case: job.dispatch(case) for case in BAD}
    flush()
    for case, job_id in ids.items():
        found = app.jobs.get(job_id)
        assert (found.status, found.attempts, found.saved) == ("buried", 1, "kept")
        assert case in found.error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("", int), "non-empty"), (("a", 7), "takes a function"), (("a", lambda: asyncio.sleep(0)), "aonce")],
)
def test_a_slip_in_once_is_named(arguments, cause):
    app = Queuety()
    with pytest.raises(UsageError, match=cause):
        testing.run(app, app.job(lambda: current_job().once(*arguments), name="job"))


@pytest.mark.parametrize("save", [lambda job: job.checkpoint("late"), lambda job: job.once("late", int)])
def test_an_attempt_that_lost_its_claim_saves_nothing_and_stops(app, flush, sql, save):
    went_on = []

    @app.job
    def job() -> None:
        current_job().checkpoint("in time")
        sql.rows("UPDATE queuety_jobs SET claim_token = claim_token + 1")
        try:
            save(current_job())
        except Exception as error:
            went_on.append(error)
        went_on.append(True)

    job_id = job.dispatch()
    app.worker(concurrency=1).flush()
    assert (went_on, app.jobs.get(job_id).saved, app.jobs.get(job_id).once) == ([], "in time", {})


def test_tasks_that_come_to_one_step_call_it_once_and_a_bad_value_in_one_buries_the_job(app, flush):
    calls, in_hook = [], []

    def failed(error):
        with pytest.raises(UsageError, match=r"failed\(\) has none"):
            current_job().once("token", lambda: calls.append("hook"))
        in_hook.append(True)

    @app.job(failed=failed)
    async def job() -> None:
        once = current_job().aonce
        await asyncio.gather(*(once("token", lambda: calls.append("token")) for _ in range(3)))
        async with asyncio.TaskGroup() as group:
            group.create_task(once("bad", object))

    job_id = job.dispatch()
    flush()
    assert (calls, in_hook, app.jobs.get(job_id).status) == (["token"], [True], "buried")


def test_a_cancelled_job_learns_of_it_at_its_checkpoint(app, flush, sql):
    raised = []

    @app.job
    def job() -> None:
        sql.rows("UPDATE queuety_jobs SET status = 'failed', completed_at = UTC_TIMESTAMP()")
        with pytest.raises(JobCancelled):
            current_job().checkpoint(1)
        raised.append(True)

    job.dispatch()
    flush()
    assert raised


def test_jobs_that_checkpoint_during_one_commit_share_the_next(app, flush, monkeypatch):
    waiting, sizes, save = threading.Semaphore(0), [], checkpoints.save

    def slow_save(db, values):
        if not sizes:
            assert all(waiting.acquire(timeout=30) for _ in range(20))
        sizes.append(len(values))
        return save(db, values)

    @app.job
    async def job() -> None:
        saving = asyncio.create_task(current_job().acheckpoint(1))
        await asyncio.sleep(0)
        waiting.release()
        await saving

    monkeypatch.setattr(checkpoints, "save", slow_save)
    app.dispatch_many(job, [{}] * 20)
    flush(concurrency=20)
    assert sum(sizes) == 20
    assert len(sizes) <= 2


def test_a_job_that_has_saved_neither_expires_nor_is_replaced_and_its_rows_go_with_it(
    app, flush, pass_time, sql
):
    @app.job(backoff=[100], unique="k", debounce=0, expires=50)
    def job() -> None:
        current_job().checkpoint(1)
        raise RuntimeError

    first = job.dispatch()
    flush()
    assert job.dispatch() != first
    app.jobs.cancel(first)
    sql.rows("UPDATE queuety_jobs SET completed_at = '2020-01-01' WHERE id = %s", first)
    Operations(app).purge(60, None)
    assert not sql.rows("SELECT 1 FROM queuety_checkpoints")


def test_a_test_runs_a_job_from_checkpoint_to_checkpoint():
    app, did, kept = Queuety(), [], testing.Checkpoints(saved=1)

    @app.job
    async def sync() -> None:
        job = current_job()
        await job.aonce("token", lambda: asyncio.sleep(0, len(did)))
        for page in range(job.saved, 3):
            did.append(page)
            async with asyncio.TaskGroup() as group:
                group.create_task(job.acheckpoint(page + 1))

    assert testing.run(app, sync, checkpoints=kept, stopping=True).handed_back
    assert (did, kept) == ([1], testing.Checkpoints(2, {"token": 0}))
    assert not asyncio.run(testing.arun(app, sync, checkpoints=kept)).handed_back
    assert (did, kept) == ([1, 2], testing.Checkpoints(3, {"token": 0}))
