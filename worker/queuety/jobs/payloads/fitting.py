"""Where a value's own types count, and where its annotation does.

The annotation decides wherever it names a type. The shape fills in what that leaves open: a part that may be
anything, a time's zone, and which collection stands for a `Sequence`.
"""

import functools
import inspect
import typing
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import msgspec
from msgspec import inspect as types

from queuety.jobs.payloads import shapes
from queuety.jobs.payloads.plain import fields_of, is_a
from queuety.jobs.payloads.shapes import Shape, Typed

_ARRAYS = (types.CollectionType, types.TupleType, types.NamedTupleType)
_RECORDS = (types.DataclassType, types.TypedDictType, types.StructType)
_OBJECTS = (types.DictType, *_RECORDS)
_TIMES = (types.DateTimeType, types.TimeType)
# In a union, msgspec would read the text of these as a number or as None.
_MISTAKABLE: dict[str, type] = {
    "decimal": types.DecimalType,
    "bytes": types.BytesType,
    "bytearray": types.ByteArrayType,
}
_OTHER = types.RawType()  # for a part that msgspec will ignore or refuse


def names_every_part(kind: types.Type) -> bool:
    """Whether msgspec knows the one type of each part that such a value can hold."""
    waiting: list[object] = [kind]
    seen: set[int] = set()  # a class may hold itself
    while waiting:
        if isinstance(each := waiting.pop(), types.AnyType | types.CustomType):
            return False
        if any(_has_member(each, member) for member in _MISTAKABLE.values()):
            return False
        if isinstance(each, tuple):
            waiting += each
        elif isinstance(each, types.Type | types.Field) and id(each) not in seen:
            seen.add(id(each))
            waiting += msgspec.structs.astuple(each)
    return True


def prepared(plain: Any, shape: Shape | None, kind: types.Type) -> Any:
    """What msgspec is given to convert. Raises Changed for a foreign value that nothing annotates."""
    if shape and shape.kind in _MISTAKABLE and _has_member(kind, _MISTAKABLE[shape.kind]):
        return shapes.restored(plain, shape)
    kind = _chosen(plain, kind)
    if _is_open(kind):
        return shapes.restored(plain, shape)
    if isinstance(kind, types.CustomType):
        if isinstance(plain, list | dict) and _has_open_items(kind.cls):
            for part in Typed(plain, shape).parts():
                part.restored()  # raises for a foreign one
        return shapes.restored(plain, shapes.storable(shape))
    if isinstance(kind, _TIMES):
        return shapes.restored(plain, shapes.only_zones(shape))
    if isinstance(plain, list):
        if not plain and isinstance(kind, _OBJECTS):
            return {}  # PHP writes an empty object so
        return list(map(prepared, plain, shapes.parts_of(shape), _item_kinds(kind)))
    if not isinstance(plain, dict):
        return plain
    if isinstance(kind, types.DictType):
        keys = map(_key, plain, shapes.keys_of(shape), repeat(kind.key_type))
        values = map(prepared, plain.values(), shapes.parts_of(shape), repeat(kind.value_type))
        return dict(zip(keys, values, strict=True))
    fields = {field.encode_name: field.type for field in kind.fields} if isinstance(kind, _RECORDS) else {}
    return {
        key: prepared(value, part, fields.get(key, _OTHER))
        for (key, value), part in zip(plain.items(), shapes.parts_of(shape), strict=False)
    }


def finished(value: Any, stored: Typed, annotation: Any) -> Any:
    """msgspec makes a list for every `Sequence`, and a plain dict for every `Mapping`. This undoes that."""
    plain, shape = stored.plain, stored.shape
    if shape is None or not isinstance(plain, list | dict):
        return value
    if type(value) is type(plain) and len(value) == len(plain):
        places = list(value) if isinstance(value, dict) else range(len(value))
        for place, part in zip(places, stored.parts(), strict=True):
            value[place] = finished(value[place], part, annotation)
    elif isinstance(plain, dict) and not is_a(value, "pydantic", "BaseModel"):
        _finish_fields(value, dict(zip(plain, stored.parts(), strict=True)))
    if shape.kind and type(value) in (list, set, dict):
        outside = msgspec.structs.replace(shape, parts=(), keys=())
        if _allows(annotation, type(shapes.restored(type(plain)(), outside)), type(value)):
            return shapes.restored(value, outside)
    return value


def _finish_fields(record: Any, parts: dict[str, Typed]) -> None:
    is_struct = isinstance(record, msgspec.Struct)
    keys = (
        dict(zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True)) if is_struct else {}
    )
    for name, value in (fields_of(record) or {}).items():
        part = parts.get(keys.get(name, name))
        if part and part.shape and isinstance(part.plain, list | dict):
            own = finished(value, part, _hints(record.__class__).get(name))
            if own is not value:
                (msgspec.structs.force_setattr if is_struct else object.__setattr__)(record, name, own)


def _chosen(plain: object, kind: types.Type) -> types.Type:
    """Of a union, the member that reads this JSON. msgspec allows only one for each kind of JSON."""
    if isinstance(kind, types.Metadata):
        return _chosen(plain, kind.type)
    if not isinstance(kind, types.UnionType):
        return kind
    members = [_chosen(plain, member) for member in kind.types]
    for member in members:
        if isinstance(member, types.StructType) and member.tag is not None:
            tag = plain.get(member.tag_field) if isinstance(plain, dict) else plain
            if tag == member.tag or (isinstance(plain, list) and plain[:1] == [member.tag]):
                return member
    preferred = (
        (_ARRAYS, _OBJECTS) if isinstance(plain, list) else (_OBJECTS if isinstance(plain, dict) else _TIMES,)
    )
    fitting = (
        each for wanted in (*preferred, types.CustomType) for each in members if isinstance(each, wanted)
    )
    return next(fitting, _OTHER)


def _is_open(kind: types.Type) -> bool:
    return isinstance(kind, types.AnyType) or (isinstance(kind, types.CustomType) and kind.cls is object)


def _has_member(kind: object, member: type) -> bool:
    if isinstance(kind, types.Metadata):
        return _has_member(kind.type, member)
    members = kind.types if isinstance(kind, types.UnionType) else ()
    return any(isinstance(_chosen(None, each), member) for each in members)


def _has_open_items(annotation: Any) -> bool:
    """As `deque` and `OrderedDict[str, Any]` do, which msgspec leaves to us."""
    is_standard = (typing.get_origin(annotation) or annotation).__module__.startswith("collections")
    return is_standard and typing.get_args(annotation)[-1:] in ((), (Any,))


def _item_kinds(kind: types.Type) -> Iterable[types.Type]:
    if isinstance(kind, types.CollectionType):
        return repeat(kind.item_type)
    named: list[types.Type] = []
    if isinstance(kind, types.TupleType):
        named += kind.item_types
    elif isinstance(kind, types.NamedTupleType | types.StructType):
        named += [_OTHER] * (getattr(kind, "tag", None) is not None) + [field.type for field in kind.fields]
    return chain(named, repeat(_OTHER))


def _key(text: str, shape: Shape | None, kind: types.Type) -> object:
    if shape is None or shape.kind != shapes.KEY:
        return prepared(text, shape, kind)
    if isinstance(kind, types.StrType):
        return text
    return shapes.restored(text, shape if _is_open(kind) else shapes.storable(shape))


def _allows(annotation: Any, own: type, made: type) -> bool:
    """Whether it names an abstract class of the value's own, and does not ask for what msgspec has made."""
    named = _classes(annotation)
    return made not in named and any(inspect.isabstract(each) and issubclass(own, each) for each in named)


def _classes(annotation: Any) -> list[type]:
    outer = typing.get_origin(annotation) or annotation
    inner = [each for argument in typing.get_args(annotation) for each in _classes(argument)]
    return [outer, *inner] if isinstance(outer, type) else inner


@functools.lru_cache(256)
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
