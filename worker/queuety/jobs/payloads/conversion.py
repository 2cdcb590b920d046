"""From plain JSON and its shape to the type that an annotation names."""

import sys
import typing
from collections import abc, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from types import UnionType
from typing import Any

import msgspec
from msgspec import inspect as types

from queuety.jobs.payloads import annotations, arrival, fitting, pydantic_models, shapes
from queuety.jobs.payloads.plain import TEXTUAL
from queuety.jobs.payloads.shapes import Changed, Shape, Typed

# It raises msgspec.ValidationError, or Changed for a foreign value that nothing annotates.
Reader = Callable[[object, Shape | None], object]


class Conversion:
    """That of one parameter, or of the return value. Making it raises TypeError if no JSON could fit."""

    def __init__(self, target: Callable[..., object], name: str) -> None:
        hint, self._missing = annotations.of(target, name)
        self._names = annotations.names(target)
        self.read = _reader(hint)

    @property
    def is_outdated(self) -> bool:
        """Whether a name has been defined that was missing."""
        return bool(self._missing) and any(name in self._names for name in self._missing)

    def checked(self, given: object, plain: object, shape: Shape | None) -> object:
        """What will be read. Raises Changed if something of what was given would be lost."""
        try:
            received = self.read(plain, shape)
            if type(given) not in (str, int) or given != received:
                arrival.require_equal(given, received)
        except Changed as change:
            if not self._missing:
                raise
            cure = (
                f"define or import {self._missing[0]} in the job's module, and not only under TYPE_CHECKING"
            )
            raise Changed(change.cause, cure) from None
        return received


def _reader(annotation: Any) -> Reader:
    if annotation is Any:
        return shapes.restored
    try:
        if pydantic_models.are_named_in(annotation):
            return partial(_read_model, pydantic_models.reader(annotation))
        kind = types.type_info(annotation)
        return partial(_read, annotation, kind, fitting.names_every_part(kind))
    except TypeError:
        if typing.get_origin(annotation) not in (typing.Union, UnionType):
            raise
    # msgspec takes no union whose members look alike in JSON, such as `UUID | str`.
    return partial(_read_first, {member: _reader(member) for member in typing.get_args(annotation)})


def _read(annotation: Any, kind: types.Type, is_complete: bool, plain: object, shape: Shape | None) -> object:
    if shape is not None and not (is_complete and shapes.is_simple(shape)):
        with suppress(msgspec.ValidationError):
            value = _convert(fitting.prepared(plain, shape, kind), annotation)
            return fitting.finished(value, Typed(plain, shape), annotation)
    try:
        return _convert(plain, annotation)
    except msgspec.ValidationError:
        return _convert(fitting.prepared(plain, None, kind), annotation)


def _read_model(read: Callable[[object], object], plain: object, shape: Shape | None) -> object:
    """A model may ask for the text of a value, such as a `str` for a UUID."""
    for each in filter(None, dict.fromkeys((shapes.storable(shape), shapes.only_zones(shape)))):
        with suppress(msgspec.ValidationError):
            return read(shapes.restored(plain, each))
    return read(plain)


def _read_first(readers: dict[Any, Reader], plain: object, shape: Shape | None) -> object:
    """The member that is the value's own type comes first. A dict may stand for a record, and so has none."""
    value = shapes.restored(plain, shapes.storable(shape))
    own: Any = None if type(value) is dict else type(value)
    for member in sorted(readers, key=lambda each: (typing.get_origin(each) or each) is not own):
        with suppress(msgspec.ValidationError):
            return readers[member](plain, shape)
    names = " | ".join(getattr(member, "__name__", str(member)) for member in readers)
    raise msgspec.ValidationError(f"Expected `{names}`, got `{type(plain).__name__}`")


def _convert(plain: object, annotation: Any) -> Any:
    return msgspec.convert(plain, annotation, strict=False, dec_hook=_read_other)


def _read_other(annotation: Any, plain: Any) -> object:
    """The classes that msgspec leaves to us. It reports a ValueError or TypeError as a misfit."""
    kind, parameters = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (abc.Iterable, deque) and not isinstance(plain, str | dict):
        listed = list(plain) if isinstance(plain, deque) else plain
        items = _convert(listed, abc.Sequence[parameters or Any])  # type: ignore[misc]
        return deque(items, getattr(plain, "maxlen", None)) if kind is deque else items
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
        value = _convert(plain, base)
        return (
            kind.combine(value, value.timetz())
            if issubclass(kind, datetime)
            else kind.fromordinal(value.toordinal())
        )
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
