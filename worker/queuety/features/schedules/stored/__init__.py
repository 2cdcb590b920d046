"""Stored schedules: those that are set at run time. Each is one row, and outlives every release."""

import json
from typing import Any, cast

import msgspec
from msgspec import Struct

from queuety import checks
from queuety.errors import NewerRelease, UsageError
from queuety.features.encryption.keyring import KeyMissing
from queuety.features.schedules import Overlap
from queuety.features.schedules.recurrence import Recurrence
from queuety.jobs.options import DispatchOptions
from queuety.jobs.payloads import packing
from queuety.jobs.registry import Registry
from queuety.jobs.request import DispatchRequest
from queuety.models import NewJob

_LENGTHS = ("delay", "expires", "debounce", "debounce_max")


class Stored(Struct, frozen=True):
    """A row's content. Its JSON is a storage format."""

    job: NewJob  # as the code that set it would dispatch it
    options: dict[str, Any]  # those that were given, and so override the job's own in every release
    recurrence: Recurrence
    overlap: Overlap

    @classmethod
    def decode(cls, name: str, content: str) -> "Stored":
        try:
            return msgspec.json.decode(content, type=cls)
        except msgspec.DecodeError:
            raise NewerRelease(f"the schedule {name}") from None

    def encode(self) -> str:
        return packing.dump(msgspec.to_builtins(self))


def storable_options(request: DispatchRequest) -> dict[str, Any]:
    given, job = dict(request.given), request.template
    if not isinstance(job.expires, int | float | None):
        raise UsageError("the job of a stored schedule takes a length of time in expires=, and no datetime")
    given |= {name: checks.delay(name, given[name]) for name in _LENGTHS if name in given}
    checked = {"priority": job.priority, "tags": job.tags, "metadata": json.loads(job.metadata or "{}")}
    given |= {name: value for name, value in checked.items() if name in given}
    return cast(dict[str, Any], msgspec.to_builtins(given, enc_hook=int))


class JobMaker:
    """Gives the jobs of stored schedules the options that their handlers have in this release."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._requests: dict[tuple[str, str], DispatchRequest] = {}

    def job_of(self, stored: Stored) -> NewJob:
        """One that no longer fits its handler is dispatched as it was set, and so fails in plain sight.

        Raises KeyMissing, since its options may depend on its payload.
        """
        self._registry.keyring.require_key_of(stored.job.payload if stored.job.is_encrypted else "")
        if definition := self._registry.find(stored.job.handler):
            if definition.is_encrypted and not self._registry.keyring:
                raise KeyMissing
            try:
                if (key := (definition.name, json.dumps(stored.options))) not in self._requests:
                    options = cast(DispatchOptions, stored.options)
                    self._requests[key] = DispatchRequest(
                        definition.name, definition, options, self._registry.keyring
                    )
                return self._requests[key].renewed(stored.job)
            except KeyMissing:
                raise
            except Exception:  # also of the app's own functions
                pass
        return stored.job
