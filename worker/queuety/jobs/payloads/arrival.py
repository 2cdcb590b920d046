"""The check that a job would get the values that were dispatched."""

import sys
from collections.abc import Mapping, MappingView, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from queuety.jobs.payloads.plain import Flattener, fields_of, in_order, is_a, is_set, unwrapped

_SCALARS = (str, int, float, bool, type(None))
_ARRIVE_AS_TEXT = (date, time, UUID, Decimal)  # where no annotation asks for them back


class Changed(Exception):
    """How a value would change. It names types and never values, which may be secret."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure

    def __str__(self) -> str:
        return f"{self.cause}; {self.cure}"


class _Altered(Changed):
    """A plain value has become another of its type, as by a validator."""


def require_equal(given: Any, received: Any, *, annotated: bool) -> None:
    """Plain JSON may become whatever its annotation asks for, if nothing of it is lost.

    Where a value is `annotated` in every part, it may also become the list or text that is asked for.
    """
    if type(given) not in _SCALARS:
        given = unwrapped(given)
    if type(given) in _SCALARS:
        comparable = type(received) is type(given) or (type(given) is int and type(received) is float)
        if comparable and given != received:
            raise _Altered(*_changed(given, received).args)
    elif isinstance(given, Enum):
        if given != received and not (annotated and given.value == received):
            raise _changed(given, received)
    elif (fields := fields_of(given)) is not None:
        if type(received) is not type(given):
            raise _changed(given, received)
        _require_equal_fields(given, fields, fields_of(received) or {})
    elif isinstance(given, Mapping):
        if isinstance(received, Mapping):
            _require_equal_mappings(given, received, annotated)
        elif (fields := fields_of(received)) is not None:
            for name in given.keys() & fields.keys():
                with suppress(_Altered):  # the annotation has asked for that
                    require_equal(given[name], fields[name], annotated=True)
    elif isinstance(given, Sequence | Set | MappingView) and not isinstance(
        given, bytes | bytearray | memoryview
    ):
        _require_equal_items(given, received, annotated)
    elif is_a(given, "numpy", "ndarray"):
        if is_a(received, "numpy", "ndarray"):
            if given.shape != received.shape or given.tolist() != received.tolist():
                raise _changed(given, received)
            if given.dtype != received.dtype and given.dtype.kind in "biuf":
                raise Changed(
                    f"an array of {given.dtype} would arrive as one of {received.dtype}",
                    f"annotate it as NDArray[np.{given.dtype}]",
                )
        elif annotated:
            require_equal(given.tolist(), received, annotated=True)
        else:
            raise _changed(given, received)
    elif not _is_equal(given, received, annotated):
        raise _changed(given, received)


def _is_equal(given: object, received: object, annotated: bool) -> bool:
    if isinstance(received, str):
        return isinstance(given, _ARRIVE_AS_TEXT) or (annotated and str(given) == received)
    if isinstance(given, datetime) and isinstance(received, datetime):
        return given - received == timedelta(0)  # `==` is never true in the hour that a time zone repeats
    if isinstance(given, Decimal):
        return str(given) == str(received) or given == received or given == Decimal(str(received))
    return bool(given == received)


def _require_equal_fields(record: object, given: dict[str, Any], received: dict[str, Any]) -> None:
    for name, value in given.items():
        try:
            require_equal(value, received.get(name, Ellipsis), annotated=False)
            if name not in received or (received[name] is None) != (value is None):
                raise Changed("the value would be lost", "pass it as an argument of its own")
        except Changed as change:
            raise Changed(f"in {type(record).__name__}.{name}, {change.cause}", change.cure) from None


def _require_equal_mappings(given: Mapping[Any, Any], received: Mapping[Any, Any], annotated: bool) -> None:
    if given.keys() == received.keys():
        for key, value in given.items():
            require_equal(value, received[key], annotated=annotated)
        return
    if len(received) < len(given):
        raise Changed("keys that its annotation does not name would be lost", "name them, or leave them out")
    for (key, value), (new_key, new_value) in zip(given.items(), received.items(), strict=False):
        if isinstance(key, int | float) and isinstance(new_key, str):
            kind = type(key).__name__
            raise Changed(f"keys of type {kind} would arrive as str", f"annotate it as dict[{kind}, ...]")
        require_equal(key, new_key, annotated=annotated)
        require_equal(value, new_value, annotated=annotated)


def _require_equal_items(given: Any, received: Any, annotated: bool) -> None:
    if not (annotated or isinstance(given, list | tuple | set | frozenset) or type(given) is type(received)):
        raise _changed(given, received)
    if isinstance(received, Set):
        strays = [each for each in given if type(each) not in _SCALARS and not _has(received, each)]
        # With no order to pair them by, they are paired by their JSON.
        by_json = {repr(_json(member)): member for member in received} if strays else {}
        for stray in strays:
            require_equal(stray, by_json.get(repr(_json(stray)), next(iter(received))), annotated=annotated)
    elif isinstance(received, Sequence):
        if is_set(given):
            given = [member for member, _ in in_order(given, map(_json, given))]
        for item, new_item in zip(given, received, strict=False):
            require_equal(item, new_item, annotated=annotated)


def _has(members: Set[object], value: object) -> bool:
    with suppress(TypeError):  # it cannot be hashed
        return value in members
    return False


def _json(value: object) -> object:
    return Flattener(sys.maxsize).plain(value)


def _changed(given: object, received: object) -> Changed:
    before, after = type(given).__name__, type(received).__name__
    if before == after:
        return Changed(f"a value of type {before} would not arrive as it is", "pass plain data in its place")
    return Changed(
        f"a value of type {before} would arrive as {after}", f"annotate it as {before}, or convert it"
    )
