"""Django and Queuety share one database, so a job can commit with the rows that it is about."""

import os
from urllib.parse import unquote, urlsplit

import pymysql

pymysql.install_as_MySQLdb()  # not needed with mysqlclient

_url = urlsplit(os.environ["QUEUETY_DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": _url.hostname,
        "PORT": _url.port,
        "USER": unquote(_url.username or ""),
        "PASSWORD": unquote(_url.password or ""),
        "NAME": _url.path.lstrip("/"),
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }
}
INSTALLED_APPS = ["orders", "billing"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
