"""Django and Queuety share one database, so a job commits with the rows that it is about."""

import os
from urllib.parse import unquote, urlsplit

import pymysql

pymysql.install_as_MySQLdb()  # not needed with mysqlclient

url = urlsplit(os.environ.get("QUEUETY_DATABASE_URL", "mysql://shop@127.0.0.1/shop"))  # a pool's pods have it
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": os.environ.get("DB_HOST", url.hostname),
        "PORT": os.environ.get("DB_PORT", url.port),
        "USER": os.environ.get("DB_USER", unquote(url.username)),
        "PASSWORD": os.environ.get("DB_PASSWORD", unquote(url.password or "")),
        "NAME": os.environ.get("DB_NAME", url.path[1:]),
        "CONN_MAX_AGE": 60,
    }
}
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "queuety.contrib.django",
    "orders",
    "billing",
]
TASKS = {"default": {"BACKEND": "queuety.contrib.django.Backend"}}  # only for Django's own @task

# The rest is for Django's admin, where you sign in for the dashboard.
DEBUG = True
SECRET_KEY = "only for this example"
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
