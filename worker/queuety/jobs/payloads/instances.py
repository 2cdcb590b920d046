"""An instance of a class job as a payload. A worker calls the class again, with the instance's fields."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from queuety.errors import PayloadError
from queuety.jobs import payloads
from queuety.jobs.payloads import Payload
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.wording import shortened


class Instance(dict[str, Any]):
    def __init__(self, parameters: Parameters, job: object) -> None:
        super().__init__(_fields(parameters, job))
        self._parameters = parameters
        self._job = job

    @property
    def defaults(self) -> list[str]:
        return self._parameters.at_default(self)

    def require_same_when_rebuilt(self, arguments: Arguments) -> None:
        """From the `arguments` that a worker will have."""
        kind, converted = type(self._job), _as_json(arguments)  # before the class can change them
        try:
            rebuilt = kind(**arguments)
        except Exception as error:
            raise self._unfit(
                f"could not be made again from its fields ({shortened(repr(error))})"
            ) from error
        for name in (*self._changed_fields(rebuilt, converted), *self._lost_attributes(rebuilt)):
            raise self._unfit(f"would have another `{name}` in the worker, which calls the class again")

    def _changed_fields(self, rebuilt: object, converted: Payload) -> list[str]:
        given, after = _as_json(self), _as_json(self._parameters.of_instance(rebuilt))
        return [
            name
            for name in converted.keys() & after.keys()
            if not (_is_alike(after[name], converted[name]) or _is_alike(after[name], given.get(name)))
        ]

    def _lost_attributes(self, rebuilt: object) -> list[str]:
        """Of those that are no fields. One may differ, as the time of its making does, but not be empty."""
        own, made = _attributes(self._job), _attributes(rebuilt)
        before = _as_json({name: own[name] for name in own if name not in self and not name.startswith("__")})
        after = _as_json(made)
        if self._may_lack_an_argument(own):
            return [name for name in before.keys() & after.keys() if before[name] != after[name]]
        empty = {name for name, value in after.items() if not value}
        if self._parameters.takes_any:
            empty |= own.keys() - made.keys()
        return [name for name, value in before.items() if value and name in empty]

    def _may_lack_an_argument(self, own: Container[str]) -> bool:
        """An `InitVar` reads as the default of its class, and a model's signature may leave a field out."""
        kind = type(self._job)
        return not self.keys() >= getattr(self._job, "__pydantic_fields_set__", set()) or any(
            name not in own and not hasattr(getattr(kind, name, None), "__get__") for name in self
        )

    def _unfit(self, problem: str) -> PayloadError:
        kind = type(self._job).__name__
        return PayloadError(
            f"this {kind} {problem}; keep each argument unchanged in an attribute of its name,"
            f" or dispatch the arguments: app.dispatch({kind}, {{...}})"
        )


def _fields(parameters: Parameters, job: Any) -> Arguments:
    fields = parameters.of_instance(job)
    if hasattr(job, "__pydantic_fields_set__"):  # what is unset stays so, and is not validated
        for name in set(parameters.at_default(fields)) - job.__pydantic_fields_set__:
            del fields[name]
        fields |= job.__pydantic_extra__ or {}
    return fields


def _attributes(job: object) -> dict[str, object]:
    state: Any = object.__getstate__(job)
    return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}


def _is_alike(one: object, other: object) -> bool:
    """A list may be in another order, as after `list(set(items))`."""
    if isinstance(one, list) and isinstance(other, list):
        return one == other or sorted(map(repr, one)) == sorted(map(repr, other))
    return one == other


def _as_json(values: Mapping[str, object]) -> dict[str, object]:
    """But for those that have none, such as a client."""
    found = {}
    for name, value in values.items():
        with suppress(PayloadError):
            found[name] = payloads.decode(payloads.encode({name: value}).text)[name]
    return found
