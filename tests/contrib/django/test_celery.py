"""A Celery app as Celery's guide for Django sets it up."""

import pytest

CELERY_APP = """
import os
from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(related_name="celery_tasks")
"""
SETTINGS = """
CELERY_BROKER_URL = "queuety://"
CELERY_BROKER_TRANSPORT = "queuety.contrib.celery:Transport"
CELERY_RESULT_BACKEND = "queuety.contrib.celery:Backend"
CELERY_QUEUETY_TASKS = {"*.credit": {"atomic": True}}
"""
TASKS = """
from celery import shared_task
from django.db import connection, transaction

@shared_task
def credit(cents):
    connection.cursor().execute("INSERT INTO ledger VALUES (%s)", [cents])
    return 1 / cents

@shared_task(bind=True)
def steer(self):
    with transaction.atomic():
        credit.delay(100)
        raise self.replace(credit.s(4)) if self.request.retries else self.retry(countdown=0)
"""
CALLS = """
import celery_app, pytest
from django.db import transaction
from shop.celery_tasks import credit, steer

with transaction.atomic():
    credit.delay(200)
    transaction.set_rollback(True)
with transaction.atomic():
    results = [credit.delay(2), credit.delay(0), steer.delay()]
    with pytest.raises(ValueError, match="transaction that is still open"):
        results[0].get()
    credit.delay_on_commit(1)
print([repr(each.get(timeout=60, propagate=False)) for each in results])
"""


@pytest.mark.parametrize("is_installed", [True, False])
def test_tasks_use_djangos_database_and_its_transactions(project, sql, is_installed):
    sql.rows("CREATE TABLE ledger (cents INT)")
    project.write("celery_app.py", CELERY_APP)
    project.write("shop/celery_tasks.py", TASKS)
    project.write("settings.py", SETTINGS + ("" if is_installed else "INSTALLED_APPS = ['shop']"))
    worker = project.launch("-m", "queuety", "--app=celery_app:app", "work")
    assert """['0.5', "ZeroDivisionError('division by zero')", '0.25']""" in project.shell(CALLS)
    assert worker.stop() == 0
    assert sql.column("SELECT cents FROM ledger ORDER BY 1") == [1, 2, 4]
    assert "does not honour" not in worker.log
