"""An instance of a class job as a payload. A worker calls the class again, with the instance's fields."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from queuety.errors import PayloadError
from queuety.jobs import payloads
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.wording import shortened

_MAKINGS = 20  # after so many that agree, a value is no matter of chance
_TIME = re.compile(r"\d\d:\d\d|\d{10}")  # of day, or since the epoch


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
        converted = _comparable(arguments)  # before the class can change them
        rebuilt = self._rebuilt(arguments)
        if changed := (
            self._changed_fields(rebuilt, arguments, converted) or self._lost_attributes(rebuilt, arguments)
        ):
            raise self._unfit(
                f"would have another `{min(changed)}` in the worker, which calls the class again"
            )

    def _rebuilt(self, arguments: Arguments) -> object:
        try:
            return type(self._job)(**arguments)
        except Exception as error:
            raise self._unfit(
                f"could not be made again from its fields ({shortened(repr(error))})"
            ) from error

    def _changed_fields(self, rebuilt: object, arguments: Arguments, converted: Arguments) -> set[str]:
        given, after = _comparable(self), _comparable(self._parameters.of_instance(rebuilt))
        return {
            name
            for name in converted.keys() & after.keys()
            if after[name] not in (converted[name], given[name])
            and not isinstance(after[name], type)
            and not (_is_reordered(after[name], converted[name]) and self._is_a_set(name, arguments))
        }

    def _is_a_set(self, name: str, arguments: Arguments) -> bool:
        """The order that `list(set(items))` leaves means nothing."""
        items = list(arguments[name])
        return len(getattr(self._rebuilt(arguments | {name: items * 2}), name)) == len(items)

    def _lost_attributes(self, rebuilt: object, arguments: Arguments) -> set[str]:
        """Of those that are no fields. What the class makes anew, such as the time, may differ."""
        attributes = _attributes(self._job)
        own = _comparable({name: attributes[name] for name in attributes.keys() - self.keys()})
        made = _read(rebuilt, own)
        lost = {name for name in own if own[name] != made[name]}
        if self._may_lack_an_argument(attributes):
            return lost
        lost -= {name for name in lost if _is_a_time(made[name])}
        for _ in range(_MAKINGS):
            if lost:
                again = _read(self._rebuilt(arguments), lost)
                lost = {name for name in lost if again[name] == made[name]}
        return lost

    def _may_lack_an_argument(self, attributes: Container[str]) -> bool:
        """Nothing keeps `**kwargs`, an `InitVar` reads as its default, and a model may hide a field."""
        if hasattr(self._job, "__pydantic_fields_set__"):
            return not self.keys() >= self._job.__pydantic_fields_set__
        kind = type(self._job)
        return self._parameters.takes_any or any(
            name not in attributes and not hasattr(getattr(kind, name, None), "__get__") for name in self
        )

    def _unfit(self, problem: str) -> PayloadError:
        kind = type(self._job).__name__
        return PayloadError(
            f"this {kind} {problem}; keep each argument unchanged in an attribute of its name,"
            f" or dispatch the arguments: app.dispatch({kind}, {{...}})"
        )


def _fields(parameters: Parameters, job: Any) -> Arguments:
    fields = parameters.of_instance(job)
    at_default = parameters.at_default(fields)
    left_out = {name for name in at_default if isinstance(_json(fields[name]), type)}  # such as a logger
    if hasattr(job, "__pydantic_fields_set__"):  # what is unset stays so, and is not validated
        declared = type(job).model_fields
        for name in fields.keys() - job.__pydantic_fields_set__:
            if name in at_default or (name in declared and fields[name] == declared[name].default):
                left_out.add(name)
        fields |= job.__pydantic_extra__ or {}
    return {name: value for name, value in fields.items() if name not in left_out}


def _attributes(job: object) -> dict[str, object]:
    """But for Python's own, and what a `cached_property` can work out again."""
    state: Any = object.__getstate__(job)
    found = (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}
    return {
        name: value
        for name, value in (found | (found.get("__pydantic_private__") or {})).items()
        if not name.startswith("__") and not _is_computed(getattr(type(job), name, None))
    }


def _is_computed(member: object) -> bool:
    return hasattr(member, "__get__") and not hasattr(member, "__set__")


def _read(job: object, names: Iterable[str]) -> Arguments:
    return {name: _json(getattr(job, name, ...)) for name in names}


def _is_a_time(value: object) -> bool:
    """One in whole seconds looks like a constant."""
    return isinstance(value, str | int | float) and bool(_TIME.search(str(value)))


def _is_reordered(one: object, other: object) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return sorted(map(repr, one)) == sorted(map(repr, other))
    return False


def _comparable(values: Mapping[str, object]) -> Arguments:
    return {name: _json(value) for name, value in values.items()}


def _json(value: object) -> object:
    """Or the class of a value that has none, such as a client."""
    try:
        return payloads.decode(payloads.encode({"": value}).text)[""]
    except PayloadError:
        return type(value)
