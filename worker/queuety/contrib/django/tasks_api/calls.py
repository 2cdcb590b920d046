"""One call of a task, as a job's payload holds it."""

import inspect
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
from django.conf import settings
from django.utils import timezone

from queuety.contrib.django.tasks_api.api import Task, normalize_json
from queuety.errors import PayloadError
from queuety.jobs.payloads import Payload
from queuety.models import Priority

# The least of Django's priorities that each level takes. Those below are BACKGROUND.
_LEVELS = {Priority.URGENT: 50, Priority.HIGH: 10, Priority.NORMAL: 1, Priority.LOW: 0}


class Call(msgspec.Struct, frozen=True):
    """A schedule or another program may leave out any field. The task then has its own options."""

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    backend: str | None = None
    queue_name: str | None = None
    priority: int | None = None
    run_after: datetime | None = None
    enqueued_at: datetime | None = None  # the row has only whole seconds
    token: str | None = None  # the part of its result's id that cannot be guessed
    arg_names: list[str] | None = None  # so that a secret among `args` is masked

    @classmethod
    def of(cls, task: Task, backend: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Self:
        return cls(
            *(as_json(args), as_json(kwargs), backend, task.queue_name, int(task.priority)),
            *(task.run_after and in_utc(task.run_after), datetime.now(UTC), secrets.token_hex(16)),
            _names_of(task, len(args)) if args else None,
        )

    @classmethod
    def from_payload(cls, payload: Payload) -> Self:
        try:
            # Only `enqueue` of a newer release may add fields. From anyone else they are misplaced arguments.
            if "enqueued_at" not in payload and (unknown := payload.keys() - cls.__struct_fields__):
                raise msgspec.ValidationError(f"it has the unknown field {min(unknown)}")
            return msgspec.convert(payload, cls)
        except msgspec.ValidationError as error:
            raise PayloadError(
                f'the payload does not fit a task ({error}); write it like {{"args": [], "kwargs": {{}}}}'
            ) from None

    def payload(self) -> Payload:
        values: Payload = msgspec.to_builtins(self)
        return {name: value for name, value in values.items() if value is not None}

    def applied_to(self, task: Task) -> Task:
        options = {
            "backend": self.backend,
            "queue_name": self.queue_name,
            "priority": self.priority,
            "run_after": for_django(self.run_after),
        }
        changes: dict[str, Any] = {
            name: value for name, value in options.items() if value not in (None, getattr(task, name))
        }
        if not changes:
            return task
        # `using` would validate it again, and refuse a stored task whose queue has since left QUEUES.
        changed = object.__new__(type(task))
        for field in fields(task):
            object.__setattr__(changed, field.name, changes.get(field.name, getattr(task, field.name)))
        return changed


def level(priority: float) -> Priority:
    """Django has 201 priorities, and a queue has five. Its default is the jobs' own, so neither starves."""
    return next((each for each, least in _LEVELS.items() if priority >= least), Priority.BACKGROUND)


def as_json(value: object) -> Any:
    """What arrives of a value: a tuple as a list, a key as text. Django's errors say what cannot."""
    return value if value is None else json.loads(json.dumps(normalize_json(value)))


def for_django(moment: datetime | None) -> datetime | None:
    """Without USE_TZ, a project's times are naive and in its TIME_ZONE."""
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def in_utc(moment: datetime) -> datetime:
    if timezone.is_naive(moment):
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    return moment.astimezone(UTC)


def _names_of(task: Task, count: int) -> list[str]:
    """Of its first so many arguments. `*args` stands for all that it takes."""
    parameters = list(inspect.signature(task.func).parameters.values())[task.takes_context :]
    names = [[each.name] * (count if each.kind is each.VAR_POSITIONAL else 1) for each in parameters]
    return [name for each in names for name in each][:count]
