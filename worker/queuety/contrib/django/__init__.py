"""Queuety as a Django app. Add "queuety.contrib.django" to INSTALLED_APPS.

`app` is the project's Queuety app, and `Backend` serves Django's Tasks API. Each is loaded on first use,
since Django imports this package before it is set up, and only `Backend` needs the Tasks API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Backend", "app"]

if TYPE_CHECKING:
    from queuety.contrib.django.project import app
    from queuety.contrib.django.tasks_api.backend import Backend
else:

    def __getattr__(name: str) -> object:
        if module := {"app": "project", "Backend": "tasks_api.backend"}.get(name):
            return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
