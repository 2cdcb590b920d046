import os
from importlib.util import find_spec

import pymysql

if not find_spec("MySQLdb"):
    pymysql.install_as_MySQLdb()

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "CONN_MAX_AGE": int(os.environ.get("MAX_AGE", 0)),
        **{name: os.environ[f"DB_{name}"] for name in ("HOST", "PORT", "USER", "PASSWORD", "NAME")},
    }
}
INSTALLED_APPS = ["queuety.contrib.django", "shop"]
TASKS = {
    "default": {"BACKEND": "queuety.contrib.django.Backend", "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": "queuety.contrib.django.Backend", "OPTIONS": {"MAX_ATTEMPTS": 3}},
    "other": {
        "BACKEND": f"django{'.' if find_spec('django.tasks') else '_'}tasks.backends.dummy.DummyBackend"
    },
}
QUEUETY = {"RETRY_BACKOFF": [0], "WORKER_SLEEP": 0.1}
SECRET_KEY = "for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Asia/Kathmandu"
