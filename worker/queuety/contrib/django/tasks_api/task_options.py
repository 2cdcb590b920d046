"""A task's options as those of a dispatch."""

from collections.abc import Mapping
from typing import Any, cast

from queuety.contrib.django.tasks_api.api import BaseTaskBackend, Task
from queuety.contrib.django.tasks_api.calls import in_utc, level
from queuety.jobs.options import DispatchOptions, without_none
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchRequest
from queuety.models import NewJob

_IN_A_CALL = ("backend", "queue_name", "priority")


def options_of(task: Task, backend: BaseTaskBackend) -> DispatchOptions:
    return {
        "queue": task.queue_name,
        "priority": level(task.priority),
        "at": task.run_after and in_utc(task.run_after),
        "max_attempts": backend.options.get("MAX_ATTEMPTS", 1),
        "encrypted": backend.options.get("ENCRYPTED") or None,
    }


class TaskRequest(DispatchRequest):
    """For a task that is given in the place of a job. It keeps what `using` has changed."""

    def __init__(self, task: Task, defined: Task, given: DispatchOptions, registry: Registry) -> None:
        options = _changed(*(options_of(each, each.get_backend()) for each in (defined, task)))
        self._fields = _changed(
            *({name: getattr(each, name) for name in _IN_A_CALL} for each in (defined, task))
        )
        given = cast(DispatchOptions, options | without_none(given))
        super().__init__(task.module_path, registry.find(task.module_path), given, registry.keyring)

    def plain_row(self, payload: Mapping[str, object]) -> NewJob:
        is_changed = self._fields and isinstance(payload, Mapping)
        return super().plain_row({**self._fields, **payload} if is_changed else payload)


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in after.items() if value != before[name]}
