"""The Tasks API under one set of names: `django.tasks` from Django 6.0, and its backport before."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING or find_spec("django.tasks"):
    from django.tasks import base, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json
elif find_spec("django_tasks"):
    from django_tasks import base, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.exceptions import TaskResultDoesNotExist
    from django_tasks.utils import normalize_json
else:
    raise ImportError("before Django 6.0, Queuety's backend needs the Tasks API; install django-tasks>=0.12")

if TYPE_CHECKING:  # Django's own classes are generic only in their stubs
    Task = base.Task[..., Any]
    TaskResult = base.TaskResult[..., Any]
else:
    Task, TaskResult = base.Task, base.TaskResult

TaskContext = base.TaskContext
TaskError = base.TaskError
Status = base.TaskResultStatus

__all__ = [
    "BaseTaskBackend",
    "InvalidTask",
    "Status",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "TaskResultDoesNotExist",
    "is_task",
    "normalize_json",
    "signals",
    "task_backends",
]


def is_task(value: object) -> TypeGuard[Task]:
    return issubclass(type(value), base.Task)  # isinstance would wake a lazy object
