"""For workers, as wsgi.py is for the web: `queuety --app shop.worker:app work`."""

import os

import django
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from shop.queue import app

__all__ = ["app"]

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()
autodiscover_modules("jobs")
connections.close_all()  # the pool forks next, and its children must not share a connection
