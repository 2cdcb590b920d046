"""The values that an app has at hand, as plain JSON and the shapes that give them back.

Other libraries' types are recognised without importing them: an app that passes one has done that.
"""

import copy
import dataclasses
import ipaddress
import math
import sys
from collections import UserString
from collections.abc import Collection, Iterable, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from queuety.jobs.payloads import pydantic_models, shapes
from queuety.jobs.payloads.shapes import Shape, Typed

MAX_DEPTH = 64

# Each of these is made again by calling its class with its text.
TEXTUAL = (
    *(PurePath, ZoneInfo, Fraction, UserString),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)


class NotJson(Exception):
    def __init__(self, cause: str, cure: str = "pass plain data, such as an id") -> None:
        super().__init__(f"is not JSON ({cause}); {cure}")


class PlainText(str):
    """A class of ours that needs no annotation, and arrives as a `str`."""

    __slots__ = ()


class TooMany(Exception):
    """More values than could fit."""


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def fields_of(value: object) -> dict[str, Any] | None:
    """Those of a dataclass, an attrs class, a Struct or a pydantic model. None for anything else."""
    kind: Any = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif isinstance(value, msgspec.Struct):
        names = kind.__struct_fields__
    else:
        return pydantic_models.fields_of(value) if is_a(value, "pydantic", "BaseModel") else None
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def unwrapped(value: Any) -> Any:
    """The built-in value that a subclass, a lazy translation or a numpy number stands for."""
    if isinstance(value, Enum | bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if is_a(value, "django.utils.functional", "Promise"):
        return unwrapped(str(value))
    return _of_numpy(value) if is_a(value, "numpy", "generic") else value


def is_set(value: object) -> bool:
    return isinstance(value, Set) and not isinstance(value, MappingView)


def in_order(members: Iterable[object]) -> list[object]:
    """A set's members, in an order that is the same in every process."""
    return sorted(members, key=lambda member: _rank(member, flatten(member).plain))


def flatten(value: object, room: int = sys.maxsize) -> Typed:
    return _typed(Flattener(room).flat(value))


class Flattener:
    """Makes plain JSON of values, and gives up once they have more items than fit in `room` bytes."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._shapes = 0  # made so far, so that a plain list or dict need not look at its parts again

    def flat(self, value: Any, depth: int = 1) -> Any:
        """Its JSON, as a `Typed` unless that is all of it."""
        kind = type(value)
        if kind is str:
            if not value.isascii():
                _require_unicode(value)
        elif kind is int:
            if value.bit_length() > 10_000:
                raise NotJson("the number is too long", "pass it as text")
        elif kind is float:
            if not math.isfinite(value):
                raise NotJson(f"JSON has no {value}", "pass None in its place")
        elif kind is list:
            return self._items(value, depth)
        elif kind is dict:
            return self._object(value, depth)
        elif value is not None and kind is not bool:
            if _stands_for_a_builtin(value):
                return self.flat(value.value if isinstance(value, Enum) else unwrapped(value), depth)
            inside = _typed(self._other(value, depth))
            self._shapes += 1
            return Typed(inside.plain, shapes.of(value, inside.shape))
        return value

    def name(self, key: str) -> str:
        return self.flat(key if type(key) is str else str.__str__(key))  # type: ignore[no-any-return]

    def _items(self, items: Collection[object], depth: int) -> Any:
        before = self._enter(len(items), depth)
        flat = [self.flat(item, depth + 1) for item in items]
        return flat if self._shapes == before else Typed.of_list(list(map(_typed, flat)))

    def _object(self, mapping: Mapping[Any, object], depth: int) -> Any:
        before = self._enter(len(mapping), depth)
        flat = {self._key(key, depth): self.flat(item, depth + 1) for key, item in mapping.items()}
        if self._shapes == before and len(flat) == len(mapping):
            return flat
        keys = list(map(_typed, flat))
        fields = {key.plain: _typed(item) for key, item in zip(keys, flat.values(), strict=True)}
        if len(fields) < len(mapping):
            raise NotJson("two keys have the same text", "use keys of one type")
        return Typed.of_dict(fields, [key.shape for key in keys])

    def _key(self, key: object, depth: int) -> str | Typed:
        if type(flat := self.flat(key, depth + 1)) is str:
            return flat
        if isinstance((typed := _typed(flat)).plain, str):
            return typed
        self._shapes += 1
        return Typed(msgspec.json.encode(typed.plain).decode(), Shape(shapes.KEY, (typed.shape,)))

    def _enter(self, size: int, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise RecursionError
        self._room -= 2 * size  # at least a character and a comma for each
        if self._room < 0:
            raise TooMany
        return self._shapes

    def _other(self, value: Any, depth: int) -> object:
        if isinstance(value, Enum):
            return _typed(self.flat(value.value, depth)).plain
        if isinstance(value, date | time | timedelta | UUID | Decimal | bytes | bytearray | memoryview):
            return _text(value)
        if isinstance(value, str | int | float):
            return self.flat(unwrapped(value))
        if type(value) is tuple:
            return self._items(value, depth)
        if isinstance(value, TEXTUAL) or pydantic_models.is_url(value):
            return self.flat(str(value))
        if is_a(value, "pydantic", "BaseModel"):
            model = pydantic_models.dump(value, flatten)
            return Typed(self.flat(model.plain, depth), model.shape)
        if (fields := fields_of(value)) is not None:
            return self._record(value, fields, depth)
        if isinstance(value, Mapping) and not hasattr(value, "getlist") and not hasattr(value, "getall"):
            return self._object(value, depth)
        if is_set(value):
            members = zip(value, _typed(self._items(value, depth)).parts(), strict=True)
            ranked = sorted(members, key=lambda pair: _rank(pair[0], pair[1].plain))
            return Typed.of_list([member for _, member in ranked])
        if isinstance(value, Sequence | MappingView):
            return self._items(value, depth)  # type: ignore[arg-type]
        if is_a(value, "numpy", "ndarray"):
            if value.size > self._room:
                raise TooMany
            return self.flat(_of_numpy(value), depth)
        raise NotJson(f"it has a value of type {value.__class__.__name__}", _cure(value))

    def _record(self, value: object, fields: dict[str, Any], depth: int) -> object:
        flat = self._object({name: each for name, each in fields.items() if each is not msgspec.UNSET}, depth)
        if not isinstance(value, msgspec.Struct):
            return flat
        parts = dict(zip(_typed(flat).plain, _typed(flat).parts(), strict=True))
        twin = copy.copy(value)  # which msgspec lays out, with the Struct's own tags and names
        for name, each in parts.items():
            msgspec.structs.force_setattr(twin, name, each.plain)
        laid_out = msgspec.to_builtins(twin)
        if isinstance(laid_out, dict):
            names = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
            return Typed.of_dict(
                {key: parts.get(names.get(key, ""), Typed(each)) for key, each in laid_out.items()}
            )
        tag = [Typed(each) for each in laid_out[: value.__struct_config__.tag is not None]]
        return Typed.of_list([*tag, *parts.values()][: len(laid_out)])


def _typed(flat: object) -> Typed:
    return flat if type(flat) is Typed else Typed(flat)


def _rank(member: object, plain: object) -> str:
    return repr(plain if isinstance(plain, list | dict) else member)


def _stands_for_a_builtin(value: object) -> bool:
    """Libraries give these in the place of text and numbers, and apps use them as such."""
    return (
        is_a(value, "numpy", "generic")
        or is_a(value, "django.utils.functional", "Promise")
        or is_a(value, "django.utils.safestring", "SafeString")
        or is_a(value, "django.db.models.enums", "Choices")
        or isinstance(value, PlainText)
    )


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise NotJson("it has text with a lone surrogate", "decode it strictly, or pass bytes") from None


def _text(value: Any) -> object:
    if isinstance(value, datetime | time) and not _is_storable(value.tzinfo):
        raise NotJson(
            f"its time zone, a {type(value.tzinfo).__name__}, has no name to store",
            "use .astimezone() with a ZoneInfo, or with UTC",
        )
    if isinstance(value, datetime):
        if value != value:
            raise NotJson("JSON has no NaT", "pass None in its place")
        value = datetime.combine(value.date(), value.timetz())  # no longer of pandas' or another subclass
    elif isinstance(value, date):
        value = date(value.year, value.month, value.day)
    elif isinstance(value, timedelta):
        value = timedelta(value.days, value.seconds, value.microseconds)
    return msgspec.to_builtins(value)


def _is_storable(zone: tzinfo | None) -> bool:
    """By its name, or by its offset if that is all it has. Each of pytz's objects stands for one offset."""
    if isinstance(zone, ZoneInfo):
        return zone.key is not None
    return zone is None or hasattr(zone, "localize") or zone.utcoffset(None) is not None


def _of_numpy(value: Any) -> object:
    if value.dtype.kind not in "biufUSO" or value.dtype.char == "g":
        raise NotJson(f"it has numpy's {value.dtype}", "convert it first, as with .astype(str)")
    return value.tolist()


def _cure(value: object) -> str:
    kind = value.__class__  # not `type`, which is the wrapper's for Django's request.user
    if hasattr(kind, "_meta") or hasattr(kind, "_sa_class_manager"):
        return "pass its id, and load it in the job"
    if isinstance(value, Mapping):
        return "it may have several values for a key, so make a dict of those that the job needs"
    if hasattr(kind, "read") or hasattr(kind, "fileno"):
        return "store the file, and pass its name"
    if hasattr(kind, "to_dict"):
        return "pass its .to_dict(), or store it and pass its name"
    if isinstance(value, Iterable):
        return "make a list() of its items, or of their ids"
    return "pass plain data, such as an id"
