"""The Tasks API of whichever Django this is."""

from importlib import import_module
from importlib.util import find_spec

_package = "django.tasks" if find_spec("django.tasks") else "django_tasks"
tasks, signals, exceptions = (import_module(_package + name) for name in ("", ".signals", ".exceptions"))
InvalidTask = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
