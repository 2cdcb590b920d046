"""The system checks of our entries in TASKS, and of their tasks."""

from collections import defaultdict
from collections.abc import Iterator

from django.core.checks import CheckMessage, Error, Warning

from queuety import checks
from queuety.contrib.django.tasks_api.api import Task, task_backends
from queuety.contrib.django.tasks_api.backend import Backend
from queuety.contrib.django.tasks_api.calls import level
from queuety.contrib.django.tasks_api.known_tasks import known_tasks
from queuety.errors import UsageError

_OPTIONS = ("MAX_ATTEMPTS", "ATOMIC", "ENCRYPTED")
_OTHER_OPTIONS = f"there are only {', '.join(_OPTIONS)}, and Queuety's settings go in settings.QUEUETY"


def check_backends() -> Iterator[CheckMessage]:
    for backend in task_backends.all():
        if isinstance(backend, Backend):
            tasks = [task for task in known_tasks.all if task.backend == backend.alias]
            yield from _check_settings(backend)
            yield from _check_queues(backend, tasks)
            yield from _check_priorities(tasks)


def _check_settings(backend: Backend) -> Iterator[CheckMessage]:
    try:
        if isinstance(task_backends.settings[backend.alias].get("QUEUES"), str):
            raise UsageError("QUEUES must be a list; put it in brackets")
        for name in backend.queues:
            checks.queue(name)
        checks.known_options("option", backend.options, _OPTIONS, _OTHER_OPTIONS)
        checks.max_attempts(backend.options.get("MAX_ATTEMPTS", 1))
        for name in "ATOMIC", "ENCRYPTED":
            if not isinstance(backend.options.get(name, False), bool):
                raise UsageError(f"{name} must be True or False")
    except UsageError as error:
        yield Error(f"in TASKS[{backend.alias!r}], {error}", id="queuety.E004")


def _check_queues(backend: Backend, tasks: list[Task]) -> Iterator[CheckMessage]:
    for task in tasks:
        if backend.queues and task.queue_name not in backend.queues:
            yield Error(
                f"the task {task.module_path} has the unknown queue {task.queue_name};"
                f" correct it, or add it to TASKS[{backend.alias!r}]['QUEUES']",
                id="queuety.E005",
            )


def _check_priorities(tasks: list[Task]) -> Iterator[CheckMessage]:
    alike = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.priority):
        alike[task.queue_name, level(task.priority)].append(task)
    for low, *_, high in (found for found in alike.values() if found[0].priority != found[-1].priority):
        yield Warning(
            f"the tasks {low.module_path} and {high.module_path} have the priorities {low.priority} and"
            f" {high.priority}, which count as equal;"
            " the five levels are below 0, 0, 1 to 9, 10 to 49, and from 50",
            id="queuety.W003",
        )
