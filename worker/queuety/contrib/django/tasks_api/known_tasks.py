"""The tasks that this process has imported. A row's handler is only ever looked up here, never imported."""

import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any

from queuety.contrib.django.project import app
from queuety.contrib.django.tasks_api.api import Task, is_task
from queuety.contrib.django.tasks_api.task_job import TaskJob
from queuety.errors import UsageError


class KnownTasks:
    def __init__(self) -> None:
        self._jobs: dict[str, TaskJob] = {}
        self._lock = threading.Lock()

    @property
    def all(self) -> list[Task]:
        return [job.task for job in self._jobs.values()]

    def add(self, task: Task) -> None:
        """The copies that `using` makes change nothing. A module that is reloaded brings a new function."""
        with self._lock:
            if (job := self._jobs.get(task.module_path)) is None:
                self._jobs[task.module_path] = TaskJob(_as_defined(task))
            elif job.task.func is not task.func:
                job.task = task

    def add_imported(self) -> None:
        """Also those of other backends, since `using(backend=...)` may send them here."""
        for module in list(sys.modules.values()):
            for value in list(_contents(module).values()):
                if is_task(value):
                    with suppress(UsageError):  # it could not be enqueued here either
                        self.add(value)

    def is_atomic(self, task: Task) -> bool:
        return self._jobs[task.module_path].is_atomic

    def find(self, path: str) -> Task | None:
        return job.task if (job := self._jobs.get(path)) else _imported(path)


def _as_defined(task: Task) -> Task:
    """A task of another backend first comes here as a copy, with the options of one call."""
    defined = _imported(task.module_path)
    return defined if defined and defined.func is task.func else task


def _imported(path: str) -> Task | None:
    module, _, name = path.rpartition(".")
    found = _contents(sys.modules.get(module)).get(name)
    return found if is_task(found) else None


def _contents(module: object) -> dict[str, Any]:
    """Read past the module's own hooks, with which a lazy one would import itself."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


known_tasks = KnownTasks()
app._find_task = known_tasks.find
