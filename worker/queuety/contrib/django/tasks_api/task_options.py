"""A task's options as those of a dispatch."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from queuety import checks
from queuety.contrib.django.tasks_api.api import BaseTaskBackend, Task, task_backends
from queuety.contrib.django.tasks_api.calls import Call, as_json, in_utc, level
from queuety.errors import PayloadError
from queuety.features import unique
from queuety.jobs import payloads
from queuety.jobs.feature import Draft
from queuety.jobs.options import DispatchOptions, without_none
from queuety.jobs.payloads.parameters import Arguments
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


def read_backend(draft: Draft) -> None:
    """A call that names a backend gets the options which that has now, also when a schedule repeats it."""

    def with_options(job: NewJob, arguments: Arguments) -> NewJob:
        if (alias := Call.from_payload(dict(arguments)).backend) is None:
            return job
        if alias not in task_backends.settings:
            raise PayloadError(f"the payload names the backend {alias}, which is not in the setting TASKS")
        options = task_backends[alias].options
        attempts = checks.max_attempts(draft.given.get("max_attempts", options.get("MAX_ATTEMPTS", 1)))
        is_encrypted = job.is_encrypted or bool(options.get("ENCRYPTED"))
        return replace(job, max_attempts=attempts, is_encrypted=is_encrypted)

    draft.for_each_payload.append(with_options)


def read_unique(task: Task, draft: Draft) -> None:
    """Calls with the same arguments are duplicates, however they are written and whatever `using` says."""
    if draft.options.get("unique") is not True:
        return
    signature = inspect.signature(task.func, follow_wrapped=False)  # a decorator may add arguments
    defaults = {}
    for name, parameter in signature.parameters.items():
        with suppress(TypeError, ValueError):  # no call can spell such a default out
            defaults[name] = repr(as_json(parameter.default))

    def with_key(job: NewJob, _: Arguments) -> NewJob:
        call = Call.from_payload(payloads.decode(job.payload))
        try:
            given = signature.bind_partial(*[None] * task.takes_context, *call.args, **call.kwargs).arguments
        except TypeError:  # which the task will fail with
            given = {"*": call.args, "**": call.kwargs}
        named = {name: value for name, value in given.items() if repr(value) != defaults.get(name)}
        return unique.also_by(job, {"call": named})

    draft.for_each_payload.append(with_key)


class TaskRequest(DispatchRequest):
    """For a task that is given in the place of a job. It keeps what `using` has changed."""

    def __init__(self, task: Task, defined: Task, given: DispatchOptions, registry: Registry) -> None:
        options = _changed(*(options_of(each, each.get_backend()) for each in (defined, task)))
        options.pop("max_attempts", None)  # a stored schedule would keep it; see `read_backend`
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
