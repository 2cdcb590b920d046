"""Steps, atomic jobs and changes in Django's `atomic()`, in real processes."""

import pytest

from support.waiting import eventually

JOBS = """
import asyncio, os, signal, time
from contextlib import suppress
from queuety import current_job

def enter(name):
    return Order.objects.create(name=name).name

def fail_at_first():
    if current_job().attempt == 1:
        raise RuntimeError("it broke")

@app.job
def steps():
    job = current_job()
    with suppress(ZeroDivisionError), transaction.atomic():
        job.once("credit", lambda: enter("undone"))
        1 / 0
    with transaction.atomic():
        job.once("credit", lambda: enter("credit"))
        for page in range(job.saved or 0, 10):
            enter(page)
            job.checkpoint(page + 1)
            page == 7 and fail_at_first()
        job.once("nested", lambda: enter("nested"), atomic=True)

@app.job
async def steps_in_a_thread():
    await sync_to_async(steps.__wrapped__)()

@app.job(atomic=True, store_result=True, max_attempts=1)
def killed():
    transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    return enter("killed")

@app.job(atomic=True)
def take_back(value: str):
    return enter(f"undo {value}")

@app.job(max_attempts=1)
def durable():
    job = current_job()
    job.once("charge", lambda: enter("charge"), atomic=True, undo=take_back)
    job.call("child", take_back, job.wait_for("ok"))
    with transaction.atomic():
        job.sleep("refused", 1)

@transaction.atomic
def slow():
    enter("too late")
    time.sleep(1)

@app.job(timeout=0.3)
async def times_out():
    await sync_to_async(slow)()
"""

TASKS = """
from django.dispatch import receiver
from queuety import current_job
from queuety.contrib.django.tasks_api.api import signals
from shop.journal import note
from shop.models import Order

@tasks.task(backend="atomic")
def credit():
    Order.objects.create(name="task")
    if current_job().attempt == 1:
        raise RuntimeError("it broke")
    return 100

@receiver(signals.task_finished)
def finished(task_result, **_):
    from django.db import connection
    note("finished", status=task_result.status, is_open=connection.in_atomic_block)
"""
ATOMIC = 'TASKS["atomic"] = TASKS["patient"] | {"OPTIONS": {"ATOMIC": True, "MAX_ATTEMPTS": 2}}'


@pytest.fixture
def project(project, sql):
    sql.rows("CREATE TABLE shop_order (id SERIAL, name VARCHAR(50))")
    project.write("shop/jobs.py", JOBS)
    return project


def entries(sql):
    return sql.column("SELECT name FROM shop_order ORDER BY id")


@pytest.mark.parametrize("concurrency", [1, 2])
def test_each_write_of_a_job_takes_effect_once_or_not_at_all(project, sql, concurrency):
    project.launch("manage.py", "queuety", "work", "--workers=1", f"--concurrency={concurrency}")
    steps = ["credit", *map(str, range(10)), "nested"]
    for handler, state, expected in (
        ("steps", ("completed", 2), steps),
        ("steps_in_a_thread", ("completed", 2), steps),
        ("killed", ("completed", 1), ["killed"]),
        ("times_out", ("buried", 2), []),
    ):
        job_id = project.dispatch(handler, max_attempts=2)
        eventually(lambda: not sql.count("status IN ('pending', 'processing')"))
        assert (sql.state(job_id), entries(sql)) == (state, expected), handler
        sql.rows("DELETE FROM shop_order")


def test_changes_join_atomic_also_from_a_loop_that_runs_inside_it(project, sql):
    old = project.dispatch("place", {"name": "old"})
    project.shell(f"""
import asyncio
from django.db import transaction
from shop.jobs import app, place

for commits in False, True:
    with transaction.atomic():
        assert asyncio.run(app.jobs.acancel({old})) if commits else app.jobs.cancel({old})
        asyncio.run(place.adispatch(str(commits)))
        transaction.set_rollback(not commits)
""")
    project.manage("queuety", "flush")
    assert entries(sql) == ["True"]


def test_a_durable_job_gets_only_a_committed_signal_and_cannot_wait_inside_atomic(project, sql):
    job_id = project.dispatch("durable")
    project.shell(f"""
from django.db import transaction
from shop.jobs import app

for commits in False, True:
    with transaction.atomic():
        assert app.jobs.signal({job_id}, "ok", str(commits))
        transaction.set_rollback(not commits)
""")
    project.manage("queuety", "flush")
    assert entries(sql) == ["charge", "undo True", "undo charge"]
    assert "cannot wait inside a transaction" in sql.job(job_id)["error_message"]


def test_a_backend_makes_its_tasks_atomic(project, sql):
    project.write("settings.py", ATOMIC)
    project.write("shop/tasks.py", TASKS)
    project.shell("from shop.tasks import credit; credit.enqueue()")
    project.manage("queuety", "flush")
    assert (entries(sql), sql.job(1)["result"]) == (["task"], "100")
    assert [(note["status"], note["is_open"]) for note in project.notes("finished")] == [
        ("SUCCESSFUL", False)
    ]


@pytest.mark.parametrize(
    ("file", "source", "cause"),
    [
        ("jobs", "@app.job(atomic=True)\nasync def refused(): ...", "no async transactions"),
        ("tasks", "@tasks.task(backend='atomic')\nasync def refused(): ...", "no async transactions"),
        ("tasks", "@tasks.task\ndef plain(): ...\nplain.using(backend='atomic')", "not defined as atomic"),
    ],
)
def test_what_cannot_be_atomic_is_refused(project, file, source, cause):
    project.write("settings.py", ATOMIC)
    project.write(f"shop/{file}.py", source)
    assert cause in project.manage("check", expect=1)
