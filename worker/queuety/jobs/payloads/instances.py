"""An instance of a class job as a payload. A worker calls the class again, with the instance's fields."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from msgspec import UNSET

from queuety.errors import PayloadError
from queuety.jobs import payloads
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.wording import shortened

_MAKINGS = 20  # after so many that agree, a value is no matter of chance
_TIME = re.compile(r"\d\d:\d\d|(\d\D?){10}")  # of day, after a date, or since the epoch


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
        changed = self._changed_fields(rebuilt, converted)
        reordered = {name for name in changed if self._is_a_set(name, rebuilt, arguments)}
        if lost := changed - reordered or self._lost_attributes(rebuilt, arguments, bool(reordered)):
            raise self._unfit(f"would have another `{min(lost)}` in the worker, which calls the class again")

    def _rebuilt(self, arguments: Arguments) -> object:
        try:
            return type(self._job)(**arguments)
        except Exception as error:
            raise self._unfit(
                f"could not be made again from its fields ({shortened(repr(error))})"
            ) from error

    def _changed_fields(self, rebuilt: object, converted: Arguments) -> set[str]:
        given, after = _comparable(self), _comparable(self._parameters.of_instance(rebuilt))
        return {
            name
            for name in converted.keys() & after.keys()
            if after[name] not in (converted[name], given[name]) and not isinstance(after[name], type)
        }

    def _is_a_set(self, name: str, rebuilt: object, arguments: Arguments) -> bool:
        """The order that `list(set(items))` leaves means nothing. Such a class drops a repeated item."""
        items, after = arguments[name], getattr(rebuilt, name)
        if not (isinstance(items, list) and _is_reordered(_json(after), _json(self[name]))):
            return False
        return len(getattr(self._rebuilt(arguments | {name: items[:1] + items[:-1]}), name)) < len(items)

    def _lost_attributes(self, rebuilt: object, arguments: Arguments, in_any_order: bool) -> set[str]:
        """Of those that are no fields."""
        attributes = _attributes(self._job)
        own = _comparable({name: attributes[name] for name in attributes.keys() - self.keys()})
        made = _read(rebuilt, own)
        lost = {
            name
            for name in own
            if own[name] != made[name] and not (in_any_order and _is_reordered(own[name], made[name]))
        }
        if lost:  # an annotation may have made 5.0 of 5, and so another value of what is worked out from it
            with suppress(PayloadError):
                unconverted = _read(self._rebuilt(self), {name: own[name] for name in lost})
                lost = {name for name in lost if own[name] != unconverted[name]}
        if self._may_lack_an_argument(attributes):  # it may be in any object that the class has made
            objects = {name for name in own.keys() - lost if isinstance(own[name], type)}
            return lost | {name for name in objects if attributes[name] is not getattr(rebuilt, name, ...)}
        timeless = {name: made[name] for name in lost if not _are_times(own[name], made[name])}
        return self._constants(timeless, arguments)

    def _constants(self, made: Arguments, arguments: Arguments) -> set[str]:
        """Those of these attributes that the class does not make anew each time, as it does a `uuid4()`."""
        for _ in range(_MAKINGS):
            if made:
                again = _read(self._rebuilt(arguments), made)
                made = {name: value for name, value in made.items() if again[name] == value}
        return set(made)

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
    left_out = set(parameters.at_default({name: each for name, each in fields.items() if each is UNSET}))
    if hasattr(job, "__pydantic_fields_set__"):  # what is unset stays so, and is not validated
        unset = {name: fields[name] for name in fields.keys() - job.__pydantic_fields_set__}
        left_out.update(parameters.at_default(unset))
        for name, field in type(job).model_fields.items():
            if name in unset and name not in left_out and unset[name] == field.default:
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


def _read(job: object, expected: Arguments) -> Arguments:
    """An expected `_user` may be one that the property `user` loads at its first use."""
    for name, value in expected.items():
        if name.startswith("_") and value is not None and getattr(job, name, ...) is None:
            with suppress(Exception):
                getattr(job, name.lstrip("_"))
    return {name: _json(getattr(job, name, ...)) for name in expected}


def _are_times(one: object, other: object) -> bool:
    """One in whole seconds looks like a constant."""
    return bool(_TIME.search(str(other))) and re.split(r"\d+", str(one)) == re.split(r"\d+", str(other))


def _is_reordered(one: object, other: object) -> bool:
    """Also a text that is joined from the same parts."""
    return sorted(str(one)) == sorted(str(other))


def _comparable(values: Mapping[str, object]) -> Arguments:
    return {name: _json(value) for name, value in values.items()}


def _json(value: object) -> object:
    """Or the class of a value that has none, such as a client."""
    try:
        return payloads.as_plain(value)
    except PayloadError:
        return type(value)
