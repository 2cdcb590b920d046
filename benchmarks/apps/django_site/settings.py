import os
from urllib.parse import urlsplit

_url = urlsplit(os.environ["BENCH_URL"])
_app, _backend = {
    "queuety": ("queuety.contrib.django", "queuety.contrib.django.Backend"),
    "peer": ("django_tasks_db", "django_tasks_db.DatabaseBackend"),
}[os.environ["BENCH_BACKEND"]]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": _url.hostname,
        "PORT": _url.port,
        "USER": _url.username,
        "PASSWORD": _url.password,
        "NAME": _url.path.lstrip("/"),
        "CONN_MAX_AGE": 600,  # with Django's default the peer would connect twice for each task
    }
}
INSTALLED_APPS = [_app, "benchmarks.apps.django_site"]
TASKS = {"default": {"BACKEND": _backend}}
