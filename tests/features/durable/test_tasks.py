import asyncio
import gc
import time
from contextlib import suppress

import pytest

from queuety import current_job


@pytest.fixture(params=[1, 4])
def flush(app, request):
    return app.worker(concurrency=request.param).flush


def test_tasks_wait_side_by_side_and_none_is_cut_off_in_its_work(app, flush, double, ran, status, pass_time):
    async def slowly(what):
        await asyncio.sleep(0.05)
        ran.append(what)

    @app.job(store_result=True, max_attempts=1)
    async def group():
        job = current_job()

        async def working():
            await asyncio.sleep(0.05)  # outside any step
            await job.aonce("mail", lambda: slowly("mail"))
            return await job.acall_many("many", double, [{"n": 1}, {"n": 2}])

        async with asyncio.TaskGroup() as tasks:
            all_of = [
                tasks.create_task(each) for each in (job.await_for("ok"), job.asleep("s", 60), working())
            ]
        return [task.result() for task in all_of]

    job_id = group.dispatch()
    flush()
    assert (status(job_id), ran) == ("waiting", ["mail"])
    assert {step.name: step.status for step in app.jobs.get(job_id).steps} == {
        "ok": "waiting",
        "s": "waiting",
        "mail": "done",
        "many": "done",
    }
    assert app.jobs.explain(job_id).endswith("It also waits at 1 more of its steps.")
    pass_time(60)
    assert (flush(), status(job_id), app.jobs.get(job_id).available_at.year) == (1, "waiting", 9998)
    asyncio.run(app.jobs.asignal(job_id, "ok", 1))
    flush()
    assert (app.jobs.result(job_id, 0), ran) == ([1, None, [2, 4]], ["mail"])


def test_the_same_wait_wins_a_race_in_every_run(app, flush, ran):
    @app.job
    async def race() -> None:
        job = current_job()
        tasks = [asyncio.create_task(job.await_for(name)) for name in ("approve", "reject")]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ran.append([task.result() for task in done])
        await job.await_for("end")

    for is_early in False, True:
        job_id = race.dispatch()
        for name in "reject", "approve", "end":
            if not is_early or name == "end":
                flush()
            app.jobs.signal(job_id, name, name)
        flush()
    assert ran == [["reject"]] * 5


def test_gather_does_not_take_a_wait_for_an_error_and_a_semaphore_holds_no_slot(
    app, flush, double, ran, status
):
    ran.append(3)

    @app.job(store_result=True)
    async def gathering():
        job, two = current_job(), asyncio.Semaphore(2)

        async def one(n):
            async with two:
                return await job.acall(f"c{n}", double.options(queue="other"), n)

        return list(map(str, await asyncio.gather(*map(one, (1, 2, 3)), return_exceptions=True)))

    job_id = gathering.dispatch()
    flush()
    assert (status(job_id), len(app.jobs.list(queue="other"))) == ("waiting", 2)
    assert app.jobs.get(job_id).available_at.year < 9998  # the semaphore might have been another job's
    flush("other,default")
    assert app.jobs.result(job_id, 0) == ["2", "4", f"job {job_id + 3}, a child of step c3, was buried: no 3"]


def test_a_task_gets_its_signal_while_another_is_still_at_work(app, flush):
    @app.job(store_result=True)
    async def abortable():
        job = current_job()

        async def work():
            await app.jobs.asignal(job.id, "abort", await asyncio.sleep(0.1, "stop"))
            await asyncio.sleep(60)

        working = asyncio.create_task(job.aonce("work", work))
        why = await job.await_for("abort")
        working.cancel()
        return why

    job_id = abortable.dispatch()
    assert (flush(), app.jobs.result(job_id, 0)) == (1, "stop")


def test_a_failed_child_in_a_group_buries_the_parent_whose_retry_retries_it(app, flush, double, ran, status):
    @app.job
    async def group() -> None:
        async with asyncio.TaskGroup() as tasks:
            for n in 1, 2:
                tasks.create_task(current_job().acall(f"c{n}", double, n))

    ran.append(2)
    job_id = group.dispatch()
    flush()
    assert (status(job_id), app.jobs.get(job_id).error_class) == ("buried", "JobFailed")
    ran.clear()
    app.jobs.retry(job_id)
    flush()
    assert [job.status for job in app.jobs.list()] == ["completed"] * 3


@pytest.mark.parametrize("winner", ["stop", "work"])
def test_the_same_one_wins_a_race_of_a_signal_and_a_step_in_every_run(app, flush, ran, winner):
    @app.job
    async def race() -> None:
        job, is_decided = current_job(), asyncio.Event()

        async def work():
            if winner == "stop":
                await app.jobs.asignal(job.id, "stop")
                await is_decided.wait()

        steps = {"stop": job.await_for("stop"), "work": job.aonce("work", work)}
        tasks = [asyncio.create_task(each, name=name) for name, each in steps.items()]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ran.extend(task.get_name() for task in done)
        is_decided.set()
        await job.await_for("end")

    job_id = race.dispatch()
    flush()
    for name in "stop", "end":
        app.jobs.signal(job_id, name)
    flush()
    assert ran == [winner] * 2


@pytest.mark.parametrize("grouping", ["gather", "group"])
def test_the_failure_of_another_task_cuts_off_no_step_that_has_an_undo(app, flush, refund, ran, grouping):
    @app.job(max_attempts=1)
    async def order() -> None:
        job, is_charging = current_job(), asyncio.Event()

        async def charge():
            is_charging.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await asyncio.sleep(60)
            return "a"

        async def fail():
            await is_charging.wait()
            raise ValueError

        steps = fail(), job.aonce("charge", charge, undo=refund)
        if grouping == "gather":
            await asyncio.gather(*steps)
        async with asyncio.TaskGroup() as tasks:
            list(map(tasks.create_task, steps))

    order.dispatch()
    flush()
    assert ran == ["refund a"]


def test_a_job_leaves_to_wait_however_its_tasks_are_arranged(app, flush, status, caplog):
    def sleeps(*names):
        return asyncio.gather(*(current_job().asleep(name, 3600) for name in names))

    async def in_a_generator():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(current_job().asleep("a", 3600))
        yield

    shapes = {
        "nested": lambda: asyncio.gather(sleeps("a", "b"), sleeps("c")),
        "wait": lambda: asyncio.wait([sleeps("a", "b"), sleeps("c")]),
        "generator": lambda: anext(in_a_generator()),
        "endless": lambda: asyncio.gather(sleeps("a"), asyncio.sleep(3600)),
    }

    @app.job(timeout=1.5, max_attempts=1)
    async def shaped(shape: str) -> None:
        await shapes[shape]()

    ids = list(map(shaped.dispatch, shapes))
    flush()
    assert list(map(status, ids)) == ["waiting"] * 4
    assert caplog.text.count("still at work outside any step") == 1


def test_two_quick_steps_that_race_before_any_wait_have_one_winner_in_every_run(app, flush, ran):
    @app.job
    async def race() -> None:
        tasks = [asyncio.create_task(current_job().aonce(name, list), name=name) for name in "ab"]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ran.extend(task.get_name() for task in done)
        await current_job().await_for("end")

    job_id = race.dispatch()
    flush()
    app.jobs.signal(job_id, "end")
    flush()
    assert ran == ["a", "a"]


def test_a_step_with_an_undo_stays_in_its_task_and_is_spared_only_for_a_while(app, flush, refund, ran):
    async def fail():
        raise ValueError("the cause")

    async def step(function):
        return await current_job().aonce("step", function, undo=refund)

    async def own_task():
        task = asyncio.current_task()
        assert await step(lambda: str(asyncio.current_task() is task)) == "True"
        await fail()

    async def timed_out():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await step(lambda: asyncio.sleep(0.2, "too late"))
        await fail()

    async def group(*steps):
        async with asyncio.TaskGroup() as tasks:
            list(map(tasks.create_task, steps))

    shapes = {
        "own task": own_task,
        "timed out": timed_out,
        "nested": lambda: group(
            current_job().aonce("outer", lambda: step(lambda: asyncio.sleep(0.05, "in"))), fail()
        ),
        "endless": lambda: asyncio.gather(step(asyncio.Event().wait), fail()),
        "failing inside": lambda: step(lambda: group(asyncio.sleep(60), fail())),
    }

    @app.job(max_attempts=1, timeout=2)
    async def shaped(shape: str) -> None:
        await shapes[shape]()

    ids = list(map(shaped.dispatch, shapes))
    flush()
    assert sorted(ran) == ["refund True", "refund in"]
    assert all("the cause" in app.jobs.log(job_id)[0].trace for job_id in ids)
    assert "JobTimeout" not in [app.jobs.get(job_id).error_class for job_id in ids]


def test_one_tasks_transaction_does_not_keep_another_from_waiting(make_app, books):
    app = make_app(transaction=books.transaction("async session"))

    @app.job(max_attempts=1)
    async def both() -> None:
        job, is_open, has_waited = current_job(), asyncio.Event(), asyncio.Event()

        async def outer():
            await job.aonce("inner", list)
            is_open.set()
            await has_waited.wait()

        step = asyncio.create_task(job.aonce("outer", outer, atomic=True))
        await is_open.wait()
        await job.asleep("s", 0)
        has_waited.set()
        await step

    job_id = both.dispatch()
    app.worker().flush()
    assert app.jobs.result(job_id, 0) is None


def test_a_job_leaves_to_wait_beside_a_thread_whose_task_is_gone(app, flush, status):
    async def start_thread():
        return asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.3)

    @app.job(max_attempts=1)
    async def threaded() -> None:
        kept = await asyncio.create_task(start_thread())
        await asyncio.sleep(0)
        gc.collect()
        await current_job().asleep("s", 60 * bool(kept))

    job_id = threaded.dispatch()
    flush()
    assert status(job_id) == "waiting"
