"""Encrypted tasks, and schedules and limits in Django's transactions."""

from tests.features.encryption.conftest import KEY, SECRET, everything_in

SETTINGS = f"""
TASKS["private"] = TASKS["patient"] | {{"OPTIONS": {{"ENCRYPTED": True}}}}
QUEUETY = globals().get("QUEUETY", {{}}) | {{"ENCRYPTION_KEYS": ["{KEY}"]}}
"""
TASKS = """
@tasks.task(backend="private")
def private(card):
    return [card]

@tasks.task
def usual(card):
    return [card]
"""
ENQUEUE = f"""
import unittest
from django.db import transaction
from queuety import PayloadError, Priority
from queuety.contrib.django import app
from shop.tasks import private, usual

with transaction.atomic():
    app.schedules.set("a", private, {{"args": ["{SECRET}"]}}, every=60)
    app.limits.set("a", concurrency=1)
    assert len(app.schedules.list()) == len(app.limits.list()) == 1
    transaction.set_rollback(True)
assert not app.schedules.list() and not app.limits.list()

app.schedules.set("a", private, {{"args": ["{SECRET}"]}}, every=60)
app.schedules.run("a")
with unittest.TestCase().assertRaisesRegex(PayloadError, "unknown field card"):
    app.schedules.set("b", usual, {{"card": 1}}, every=60)
using = usual.using(backend="private", priority=80)
app.schedules.set("b", using, {{"args": ["{SECRET}"]}}, every=60)
app.dispatch_many(using, [{{"args": ["{SECRET}"]}}])
for job_id in (last := app.schedules.run("b")), last - 1:
    assert app.jobs.get(job_id).priority == Priority.URGENT
    assert using.get_backend().get_result_of_job(job_id).task == using
results = [private.enqueue("{SECRET}"), usual.using(backend="private").enqueue("{SECRET}")]
assert app.worker().flush() == 5
for result in results:
    result.refresh()
    assert result.args == result.return_value == ["{SECRET}"]
"""


def test_the_tasks_of_an_encrypted_backend_leave_no_secret_in_the_tables(project, sql):
    project.write("settings.py", SETTINGS)
    project.write("shop/tasks.py", TASKS)
    project.shell(ENQUEUE)
    assert sql.count("status = 'completed'") == 5
    assert SECRET not in everything_in(sql)
