"""From plain JSON to the type that an argument's annotation names."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections import ChainMap, abc, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Any

import msgspec
from msgspec import inspect as types

from queuety.jobs.payloads import pydantic_models
from queuety.jobs.payloads.plain import TEXTUAL

Reader = abc.Callable[[object], object]  # raises msgspec.ValidationError


def reader(annotation: Any) -> Reader:
    """Raises TypeError for an annotation that no JSON can be converted to."""
    try:
        if pydantic_models.are_named_in(annotation):
            return pydantic_models.reader(annotation)
        return partial(_read, annotation, types.type_info(annotation))
    except TypeError:
        if typing.get_origin(annotation) not in (typing.Union, UnionType):
            raise
    # msgspec takes no union whose members look alike in JSON, such as `UUID | str`.
    members = typing.get_args(annotation)
    return partial(_read_first, members, [reader(member) for member in members])


def is_complete(annotation: Any) -> bool:
    """Whether it gives the type of every part of a value. `dict` and `list[Any]` do not."""
    if annotation in (Any, object, dict, list, tuple, set, frozenset):
        return False
    return all(map(is_complete, typing.get_args(annotation)))


def _read(annotation: Any, kind: types.Type, plain: object) -> object:
    try:
        return _convert(plain, annotation)
    except msgspec.ValidationError:
        return _convert(_mend_empty_objects(plain, kind), annotation)


def _read_first(members: tuple[Any, ...], readers: list[Reader], plain: object) -> object:
    if isinstance(plain, str | int | float | None) and type(plain) in members:
        return plain
    for read in readers:
        with suppress(msgspec.ValidationError):
            return read(plain)
    names = " | ".join(getattr(member, "__name__", str(member)) for member in members)
    raise msgspec.ValidationError(f"Expected `{names}`, got `{type(plain).__name__}`")


def _convert(plain: object, annotation: Any) -> Any:
    return msgspec.convert(plain, annotation, strict=False, dec_hook=_read_other)


def _read_other(annotation: Any, plain: Any) -> object:
    """The classes that msgspec leaves to us. It reports a ValueError or TypeError as a misfit."""
    kind, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (abc.Iterable, deque) and not isinstance(plain, str | dict):
        items = _convert(plain, abc.Sequence[parameters or Any])  # type: ignore[misc]
        return deque(items) if kind is deque else items
    if isinstance(plain, kind):
        return plain
    if pydantic_models.are_named_in(kind):
        return pydantic_models.reader(annotation)(plain)
    if issubclass(kind, dict):
        key, value = (*parameters, Any, Any)[:2]  # a Counter names only its keys
        mapping = kind()
        mapping.update(_convert(plain, dict[key, value]))  # type: ignore[valid-type]
        return mapping
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray | numpy.generic):
        return _read_numpy(numpy, kind, parameters, plain)
    if issubclass(kind, date):
        base = datetime if issubclass(kind, datetime) else date
        return kind.fromisoformat(_convert(plain, base).isoformat())
    if issubclass(kind, (*TEXTUAL, str, int, float)):
        try:
            return kind(_convert(plain, next((base for base in (int, float) if issubclass(kind, base)), str)))
        except (LookupError, ArithmeticError, OSError):
            raise ValueError(f"Invalid `{kind.__name__}`") from None
    raise TypeError(f"a {kind.__name__} cannot be made from JSON; take plain data, such as its id")


def _read_numpy(numpy: Any, kind: type, parameters: tuple[Any, ...], plain: object) -> object:
    try:
        if kind is numpy.ndarray:
            named = typing.get_args(parameters[1])[:1] if len(parameters) == 2 else ()
            is_concrete = named and named[0] in numpy.sctypeDict.values()
            return numpy.array(plain, named[0] if is_concrete else None)
        bases = ((numpy.bool_, bool), (numpy.integer, int), (numpy.floating, float))
        return kind(_convert(plain, next((base for own, base in bases if issubclass(kind, own)), str)))
    except OverflowError as error:
        raise ValueError(str(error)) from None


def _mend_empty_objects(value: object, kind: types.Type) -> object:
    """PHP writes an empty object as []. Turn it back wherever the annotation wants an object."""
    if isinstance(kind, types.Metadata):
        return _mend_empty_objects(value, kind.type)
    if isinstance(kind, types.UnionType):
        if value == [] and any(isinstance(member, types.CollectionType) for member in kind.types):
            return value
        for member in kind.types:
            value = _mend_empty_objects(value, member)
    elif isinstance(kind, types.CollectionType) and isinstance(value, list):
        return [_mend_empty_objects(item, kind.item_type) for item in value]
    elif isinstance(kind, types.DictType | types.DataclassType | types.TypedDictType | types.StructType):
        if not isinstance(value, dict):
            return {} if value == [] else value
        if isinstance(kind, types.DictType):
            return {key: _mend_empty_objects(item, kind.value_type) for key, item in value.items()}
        fields = {field.encode_name: field.type for field in kind.fields}
        return {
            key: _mend_empty_objects(item, fields.get(key, types.AnyType())) for key, item in value.items()
        }
    return value


def annotation_of(parameter: inspect.Parameter, target: Callable[..., object]) -> Any:
    """Each by itself, so that a name which only a type checker imports spoils no other."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    hint = typing.get_type_hints(holder, {}, _names(target), include_extras=True)[parameter.name]
    return hint.type if isinstance(hint, dataclasses.InitVar) else hint


def _names(target: Any) -> Mapping[str, Any]:
    """Those that the target's annotations may mention."""
    if not inspect.isclass(target):
        target = inspect.unwrap(target)
    if isinstance(target, functools.partial):
        return _names(target.func)
    own = {each.__name__: each for each in getattr(target, "__type_params__", ())}
    if hasattr(target, "__globals__"):
        return ChainMap(own, target.__globals__)
    lineage = (target if inspect.isclass(target) else type(target)).__mro__
    modules = (vars(sys.modules[kind.__module__]) for kind in lineage if kind.__module__ in sys.modules)
    return ChainMap(own, getattr(lineage[0].__init__, "__globals__", {}), *modules, dict(vars(lineage[0])))  # type: ignore[misc]
