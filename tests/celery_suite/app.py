"""The suite's session app, for a worker in other processes."""

from celery.contrib.testing.app import TestApp
from t.integration.tasks import ClassBasedAutoRetryTask

from tests.celery_suite.settings import SETTINGS

app = TestApp(set_as_current=True, config=SETTINGS | {"result_extended": True})
app.loader.import_task_module("celery.contrib.testing.tasks")
app.register_task(ClassBasedAutoRetryTask)
