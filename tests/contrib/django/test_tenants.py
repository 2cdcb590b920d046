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

app.schedules.set("a", private, {{"args": ["replaced"]}}, every=3600)
with transaction.atomic():
    app.schedules.set("a", private, {{"args": ["{SECRET}"]}}, every=60)
assert app.schedules.get("a").every == 60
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


OPTIONS = """
import unittest
from queuety import PayloadError, UsageError
from queuety.contrib.django import app
from shop.tasks import usual

copies = usual, usual.using(backend="private"), usual.using(priority=80)
calls = {"args": [1]}, {"args": [1], "kwargs": {}}, {"kwargs": {"card": 1}}
assert len({app.dispatch(each, call, unique=True) for each in copies for call in calls}) == 1
with unittest.TestCase().assertRaisesRegex(PayloadError, "backend gone, which is not in the setting TASKS"):
    app.dispatch(usual, {"args": [1], "backend": "gone"})
with unittest.TestCase().assertRaisesRegex(PayloadError, "payload 2: .*unknown field card"):
    app.dispatch_many(usual, [{}, {"card": 1}])
with unittest.TestCase().assertRaisesRegex(UsageError, "on_success must be a job"):
    app.batch("b", on_success=usual)
app.dispatch(copies[1], {"args": [2]}, encrypted=False, max_attempts=7)
app.schedules.set("a", usual.using(backend="patient"), {"args": [3]}, every=3600)
"""


def test_a_copy_is_the_same_call_and_follows_the_options_of_its_backend(project, sql):
    project.write("settings.py", SETTINGS)
    project.write("shop/tasks.py", TASKS)
    project.shell(OPTIONS)
    project.write("settings.py", 'TASKS["patient"]["OPTIONS"] = {"ENCRYPTED": True, "MAX_ATTEMPTS": 9}')
    project.shell("from queuety.contrib.django import app; app.schedules.run('a')")
    jobs = sql.rows("SELECT is_encrypted, max_attempts FROM queuety_jobs ORDER BY id")
    assert [tuple(job.values()) for job in jobs] == [(0, 1), (1, 7), (1, 9)]


DEFAULTS = """
import functools
from django.db import models

class Kind(models.TextChoices):
    CSV = "csv"

@tasks.task
def export(account, kind=Kind.CSV, columns=("a", "b"), marker=object()): ...

def with_client(function):
    return functools.wraps(function)(lambda *args: function("client", *args))

@tasks.task
@with_client
def fetch(client, account, page=1, size=50): ...
"""
COMPARED = """
from queuety.contrib.django import app
from shop.tasks import Kind, export, fetch

def jobs(task, *calls):
    return len({app.dispatch(task, {"args": args}, unique=True) for args in calls})

assert jobs(export, [1], [1, Kind.CSV], [1, "csv", ("a", "b")]) == 1
assert jobs(fetch, [7, 2], [7, 2], [7, 2, 1]) == 2
"""


def test_defaults_are_compared_as_json_and_never_through_a_decorator(project):
    project.write("shop/tasks.py", DEFAULTS)
    project.shell(COMPARED)
