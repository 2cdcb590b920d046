"""The check that a job would get the values that were dispatched."""

from collections.abc import Collection, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from queuety.jobs.payloads import pydantic_models
from queuety.jobs.payloads.plain import NotJson, fields_of, flatten, in_order, is_a, is_set, unwrapped
from queuety.jobs.payloads.shapes import Changed
from queuety.wording import shortened

_SCALARS = (str, int, float, bool, type(None))


class _Altered(Changed):
    """A plain value has become another of its type, as by a validator."""


def require_equal(given: Any, received: Any) -> None:
    """A value may become whatever its annotation asks for, if nothing of it is lost."""
    if is_a(received, "pydantic", "RootModel") and type(given) is not type(received):
        with suppress(_Altered):
            require_equal(given, received.root)
        return
    if type(given) not in _SCALARS:
        given = unwrapped(given)
    if type(given) in _SCALARS:
        comparable = type(received) is type(given) or (type(given) is int and type(received) is float)
        if comparable and given != received:
            raise _Altered(*_changed(given, received).args)
    elif isinstance(given, Enum):
        if given != received and given.value != received:
            raise _changed(given, received)
    elif (fields := fields_of(given)) is not None:
        if type(received) is not type(given):
            raise _changed(given, received)
        _require_equal_fields(given, fields, fields_of(received) or {})
    elif isinstance(given, Mapping):
        if isinstance(received, Mapping):
            _require_equal_mappings(given, received)
        elif (fields := fields_of(received)) is not None:
            _require_known_keys(given, type(received), fields)
    elif isinstance(given, Sequence | Set | MappingView) and not isinstance(
        given, bytes | bytearray | memoryview
    ):
        _require_equal_items(given, received)
    elif is_a(given, "numpy", "ndarray"):
        if is_a(received, "numpy", "ndarray"):
            if given.shape != received.shape or given.tolist() != received.tolist():
                raise _changed(given, received)
            if given.dtype != received.dtype and given.dtype.kind in "biuf":
                raise Changed(
                    f"an array of {given.dtype} would arrive as one of {received.dtype}",
                    f"annotate it as NDArray[np.{given.dtype}]",
                )
        else:
            require_equal(given.tolist(), received)
    elif not _is_equal(given, received):
        raise _changed(given, received)


def _is_equal(given: object, received: object) -> bool:
    if isinstance(received, str):
        return isinstance(given, date | time | UUID | Decimal) or str(given) == received
    if isinstance(given, datetime) and isinstance(received, datetime):
        if isinstance(given.tzinfo, ZoneInfo) and isinstance(received.tzinfo, timezone):
            return False
        return not given - received  # `==` is never true in the hour that a time zone repeats
    if isinstance(given, Decimal):
        return str(given) == str(received) or given == received or given == Decimal(str(received))
    return bool(given == received)


def _require_equal_fields(record: object, given: dict[str, Any], received: dict[str, Any]) -> None:
    for name, value in given.items():
        try:
            require_equal(value, received.get(name, Ellipsis))
            _require_no_foreign(type(record), name, value)
            if name not in received or (received[name] is None) != (value is None):
                raise Changed("the value would be lost", "pass it as an argument of its own")
        except Changed as change:
            raise Changed(f"in {type(record).__name__}.{name}, {change.cause}", change.cure) from None


def _require_known_keys(given: Mapping[Any, Any], kind: Any, fields: dict[str, Any]) -> None:
    """For a dict that has become a record."""
    names = _fields_by_key(kind, fields)
    for key, value in given.items():
        if names is not None and key not in names:
            raise _unknown(key, kind.__name__, names)
        if (name := key if names is None else names[key]) in fields:
            with suppress(_Altered):  # the annotation has asked for that
                require_equal(value, fields[name])
            _require_no_foreign(kind, name, value)


def _require_no_foreign(kind: type, name: str, value: object) -> None:
    """In an open field of a model. An enum would arrive there as its value, which may even equal it."""
    if pydantic_models.is_open(kind, name):
        with suppress(NotJson):  # only pydantic can write it, and it has come back equal
            flatten(value).restored()


def _fields_by_key(kind: Any, fields: Collection[str]) -> Mapping[str, str | None] | None:
    if hasattr(kind, "__pydantic_decorators__"):
        return pydantic_models.fields_by_key(kind)
    if not issubclass(kind, msgspec.Struct):
        return {name: name for name in fields}
    names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    tag = kind.__struct_config__.tag_field
    return {**names, tag: None} if tag else names


def _unknown(key: object, owner: str, known: Collection[str] = ()) -> Changed:
    cure = f"it takes {shortened(', '.join(known), 200)}" if known else "name it there, or leave it out"
    return Changed(f"the key `{shortened(str(key), 60)}` is unknown to {owner}, and would be lost", cure)


def _require_equal_mappings(given: Mapping[Any, Any], received: Mapping[Any, Any]) -> None:
    if given.keys() == received.keys():
        for key, value in given.items():
            require_equal(value, received[key])
        return
    if len(received) < len(given):
        raise _unknown(next(key for key in given if key not in received), "its annotation")
    for (key, value), (new_key, new_value) in zip(given.items(), received.items(), strict=False):
        if isinstance(key, int | float | tuple | None) and isinstance(new_key, str):
            kind = type(key).__name__
            raise Changed(f"keys of type {kind} would arrive as str", f"annotate it as dict[{kind}, ...]")
        require_equal(key, new_key)
        require_equal(value, new_value)


def _require_equal_items(given: Any, received: Any) -> None:
    if isinstance(received, Set):
        strays = [each for each in given if type(each) not in _SCALARS and not _has(received, each)]
        # With no order to pair them by, they are paired by their JSON.
        by_json = {repr(_json(member)): member for member in received} if strays else {}
        for stray in strays:
            require_equal(stray, by_json.get(repr(_json(stray)), next(iter(received))))
    elif isinstance(received, Sequence):
        if is_set(given):
            given = in_order(given)
        for item, new_item in zip(given, received, strict=False):
            require_equal(item, new_item)


def _has(members: Set[object], value: object) -> bool:
    with suppress(TypeError):  # it cannot be hashed
        return value in members
    return False


def _json(value: object) -> object:
    return flatten(value).plain


def _changed(given: object, received: object) -> Changed:
    return Changed.between(type(given).__name__, type(received).__name__)
