"""Shapes: the types that a value's plain JSON lacks, and the way back from the two to the value.

A shape names only the kinds that are listed here, and never code to import. They are a storage format.
"""

import ipaddress
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import cycle, repeat
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

# The classes that need no annotation, by how each is made again.
_CONVERTED: dict[str, type] = {
    "bytes": bytes,
    "bytearray": bytearray,
    "date": date,
    "datetime": datetime,
    "decimal": Decimal,
    "time": time,
    "timedelta": timedelta,
    "uuid": UUID,
}
_CALLED: dict[str, type] = {
    "counter": Counter,
    "fraction": Fraction,
    "frozenset": frozenset,
    "ipv4": ipaddress.IPv4Address,
    "ipv4_interface": ipaddress.IPv4Interface,
    "ipv4_network": ipaddress.IPv4Network,
    "ipv6": ipaddress.IPv6Address,
    "ipv6_interface": ipaddress.IPv6Interface,
    "ipv6_network": ipaddress.IPv6Network,
    "ordered_dict": OrderedDict,
    "path": PosixPath,
    "posix_path": PurePosixPath,
    "set": set,
    "tuple": tuple,
    "windows_path": PureWindowsPath,
    "zone": ZoneInfo,
}
_KINDS = {kind: name for name, kind in (_CONVERTED | _CALLED).items()}
_FACTORIES: dict[str, type] = {kind.__name__: kind for kind in (dict, float, int, list, set, str, Decimal)}

KEY = "key"  # a key that is not text. The object has its JSON, and the one part is that value's shape.


class Shape(Struct, frozen=True, omit_defaults=True):
    """None stands for that of plain JSON."""

    kind: str = ""  # none for a list or dict, of which only the parts differ from their JSON
    parts: "tuple[Shape | None, ...]" = ()  # of the items or values in order, or one for all
    keys: "tuple[Shape | None, ...]" = ()  # likewise
    zone: str = ""
    fold: int = 0
    maxlen: int | None = None
    factory: str = ""
    foreign: str = ""  # the name of a class that only an annotation can give back; it is never stored


class Typed(Struct, frozen=True):
    """A value as it is stored."""

    plain: Any
    shape: Shape | None = None

    @classmethod
    def of_list(cls, items: Sequence["Typed"]) -> "Typed":
        parts = _folded([each.shape for each in items])
        return cls([each.plain for each in items], Shape(parts=parts) if parts else None)

    @classmethod
    def of_dict(cls, fields: Mapping[str, "Typed"], keys: Sequence[Shape | None] = ()) -> "Typed":
        parts, keys = _folded([each.shape for each in fields.values()]), _folded(keys)
        shape = Shape(parts=parts, keys=keys) if parts or keys else None
        return cls({key: each.plain for key, each in fields.items()}, shape)

    def parts(self) -> list["Typed"]:
        """The items of a list, or the values of a dict."""
        items = self.plain.values() if isinstance(self.plain, dict) else self.plain
        return list(map(Typed, items, parts_of(self.shape)))

    def restored(self) -> Any:
        return restored(self.plain, self.shape)


class Changed(Exception):
    """How a value would change. It names types and never values, which may be secret."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure

    def __str__(self) -> str:
        return f"{self.cause}; {self.cure}"

    @classmethod
    def between(cls, before: str, after: str) -> "Changed":
        if before == after:
            return cls(f"a value of type {before} would not arrive as it is", "pass plain data in its place")
        return cls(
            f"a value of type {before} would arrive as {after}", f"annotate it as {before}, or convert it"
        )


def of(value: Any, inside: Shape | None = None) -> Shape:
    """For a value that is not plain JSON, given the shape of its parts."""
    kind, shape = type(value), inside or Shape()
    if isinstance(value, datetime | time):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else ""
        name = "datetime" if isinstance(value, datetime) else "time"
        # A test's frozen clock gives subclasses, which the app's code in production never sees.
        is_known = kind in _KINDS or kind.__module__.startswith("freezegun")
        return Shape(name, zone=zone, fold=value.fold, foreign="" if is_known else kind.__name__)
    if kind in _KINDS:
        return Shape(_KINDS[kind], shape.parts, shape.keys)
    if kind is deque:
        return Shape("deque", shape.parts, maxlen=value.maxlen)
    if kind is defaultdict and value.default_factory in (None, *_FACTORIES.values()):
        return Shape(
            "defaultdict", shape.parts, shape.keys, factory=getattr(value.default_factory, "__name__", "")
        )
    if isinstance(value, date) and kind.__module__.startswith("freezegun"):
        return Shape("date")
    return Shape(parts=shape.parts, keys=shape.keys, foreign=kind.__name__)


def parts_of(shape: Shape | None) -> Iterator[Shape | None]:
    """It never ends."""
    return cycle(shape.parts) if shape and shape.parts else repeat(None)


def keys_of(shape: Shape | None) -> Iterator[Shape | None]:
    return cycle(shape.keys) if shape and shape.keys else repeat(None)


def restored(plain: Any, shape: Shape | None) -> Any:
    """Raises Changed for a foreign value. It shares the plain parts with `plain`."""
    if shape is None:
        return plain
    if shape.foreign:
        raise Changed.between(shape.foreign, shape.kind or type(plain).__name__)
    if shape.kind == KEY:
        return restored(msgspec.json.decode(plain), next(parts_of(shape)))
    if isinstance(plain, list):
        plain = list(map(restored, plain, parts_of(shape)))
    elif isinstance(plain, dict):
        keys, values = map(restored, plain, keys_of(shape)), map(restored, plain.values(), parts_of(shape))
        plain = dict(zip(keys, values, strict=True))
    if shape.kind in _CONVERTED:
        value: Any = msgspec.convert(plain, _CONVERTED[shape.kind])
        return _in_zone(value, shape) if shape.zone or shape.fold else value
    if shape.kind == "deque":
        return deque(plain, shape.maxlen)
    if shape.kind == "defaultdict":
        return defaultdict(_FACTORIES.get(shape.factory), plain)
    return _CALLED[shape.kind](plain) if shape.kind in _CALLED else plain


def storable(shape: Shape | None) -> Shape | None:
    """A foreign value is stored as its plain JSON, with the shapes of its parts."""
    return _pruned(shape, lambda each: bool(each.kind))


def only_zones(shape: Shape | None) -> Shape | None:
    return _pruned(shape, lambda each: bool(each.zone or each.fold))


def is_simple(shape: Shape) -> bool:
    """Whether it has only dates, numbers and the like, which are the same from any annotation of theirs."""
    is_own = not (shape.zone or shape.fold) and (not shape.kind or shape.kind in _CONVERTED)
    return is_own and all(map(is_simple, filter(None, (*shape.parts, *shape.keys))))


def _pruned(shape: Shape | None, keeps: Callable[[Shape], bool]) -> Shape | None:
    if shape is None:
        return None
    parts, keys = (_folded([_pruned(each, keeps) for each in some]) for some in (shape.parts, shape.keys))
    if parts or keys or keeps(shape):
        return msgspec.structs.replace(shape, parts=parts, keys=keys, foreign="")
    return None


def _folded(shapes: Sequence[Shape | None]) -> tuple[Shape | None, ...]:
    """So the shape of a long list is short, if its items are alike."""
    if shapes and shapes.count(shapes[0]) < len(shapes):
        return tuple(shapes)
    return tuple(filter(None, shapes[:1]))


def _in_zone(value: Any, shape: Shape) -> Any:
    """Where this machine does not know the zone, the value keeps its offset."""
    with suppress(LookupError, ValueError, OSError):
        value = value.replace(tzinfo=ZoneInfo(shape.zone)) if shape.zone else value
    return value.replace(fold=shape.fold)
