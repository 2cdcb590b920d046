"""Pydantic's models and types, for an app that uses them. Pydantic is no dependency of ours."""

import dataclasses
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from types import NoneType
from typing import Any

import msgspec

from queuety.jobs.payloads import shapes
from queuety.jobs.payloads.shapes import Shape, Typed

_OPEN = (Any, object, dict, list, tuple, set)


def are_named_in(annotation: object) -> bool:
    if isinstance(annotation, type) and hasattr(annotation, "__get_pydantic_core_schema__"):
        return "pydantic" in sys.modules
    return any(map(are_named_in, typing.get_args(annotation)))


def is_url(value: object) -> bool:
    return type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string")


def fields_of(model: Any) -> dict[str, Any]:
    declared = {name: value for name, value in vars(model).items() if name in type(model).model_fields}
    return declared | (model.__pydantic_extra__ or {}) | (model.__pydantic_private__ or {})


def fields_by_key(kind: Any) -> dict[str, str | None] | None:
    """The keys that a model or pydantic's dataclass takes, each with the field that gets its value.

    None if it takes any key: it keeps the others, is told to ignore them, or sees them in a validator first.
    """
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    validators = kind.__pydantic_decorators__
    if "extra" in config or any(each.info.mode != "after" for each in validators.model_validators.values()):
        return None
    if any(each.info.mode == "before" for each in validators.root_validators.values()):
        return None
    keys: dict[str, str | None] = dict.fromkeys(validators.computed_fields)  # its own dump has them
    for name, field in (
        getattr(kind, "model_fields", None) or getattr(kind, "__pydantic_fields__", {})
    ).items():
        alias = field.validation_alias or field.alias
        if not alias or config.get("populate_by_name") or config.get("validate_by_name"):
            keys[name] = name
        for each in getattr(alias, "choices", [alias] if alias else []):
            keys |= {each: name} if isinstance(each, str) else {each.path[0]: None}
    return keys


def is_open(kind: Any, name: str) -> bool:
    """Whether a model's field takes values as they come, as `Any` and `dict[str, Any]` do."""
    if not hasattr(kind, "model_fields"):
        return False
    field = kind.model_fields.get(name)
    named = _leaves(field.annotation) if field else []
    return any(each in _OPEN for each in named) and all(
        each in (*_OPEN, str, int, NoneType) for each in named
    )


def _leaves(annotation: Any) -> list[Any]:
    arguments = typing.get_args(annotation)
    return [leaf for each in arguments for leaf in _leaves(each)] if arguments else [annotation]


def dump(model: Any, flatten: Callable[[object], Typed]) -> Typed:
    """In the first form that its class reads back as equal. Where it can be, an unset field stays unset."""
    back = None
    for by_alias, exclude_unset in product(
        (True, False), (False,) if _has_made_defaults(model) else (True, False)
    ):
        form = {"by_alias": by_alias, "exclude_unset": exclude_unset, "round_trip": True, "warnings": False}
        with suppress(ValueError):
            typed = Typed(msgspec.json.decode(model.model_dump_json(**form)))
            with suppress(TypeError):  # a set of models has no form in Python
                typed = _with_shape(typed.plain, model.model_dump(**form), flatten)
            # Its validators are given JSON, as far as that is enough.
            for shape in dict.fromkeys((shapes.only_zones(typed.shape), typed.shape)):
                with suppress(ValueError):
                    value = shapes.restored(typed.plain, shape)
                    if (back := _validate(model.__pydantic_validator__, value)) == model:
                        return Typed(typed.plain, shape)
    after = {} if back is None else fields_of(back)
    changed = next(
        (f".{name}" for name, value in fields_of(model).items() if after and after.get(name) != value), ""
    )
    raise ValueError(f"{type(model).__name__}{changed} would not be read back as it is")


def _has_made_defaults(value: object) -> bool:
    """Whether a factory has filled some field, as with today's date. In the worker it would make another."""
    if hasattr(value, "model_fields_set"):
        for name, field in type(value).model_fields.items():  # type: ignore[attr-defined]
            if name not in value.model_fields_set and field.default_factory not in (None, list, dict, set):
                return True
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(map(_has_made_defaults, value.values() if isinstance(value, dict) else value))
    is_record = hasattr(value, "model_fields_set") or dataclasses.is_dataclass(type(value))
    return is_record and _has_made_defaults(getattr(value, "__dict__", None))


def _with_shape(plain: Any, original: Any, flatten: Callable[[object], Typed]) -> Typed:
    """Pydantic's JSON, with the shape of each part that it writes as we do."""
    if isinstance(original, set | frozenset) and isinstance(plain, list):
        plain.sort(key=repr)  # pydantic lists a set in the order of this process
        with suppress(Exception):  # only pydantic can write its members
            members = sorted(flatten(original).parts(), key=lambda each: repr(each.plain))
            if (typed := Typed.of_list(members)).plain == plain:
                return Typed(plain, shapes.storable(shapes.of(original, typed.shape)))
        return Typed(plain)
    if isinstance(plain, list) and isinstance(original, list | tuple) and len(plain) == len(original):
        typed = Typed.of_list([_with_shape(*pair, flatten) for pair in zip(plain, original, strict=True)])
        return Typed(plain, shapes.of((), typed.shape) if type(original) is tuple else typed.shape)
    if isinstance(plain, dict) and isinstance(original, dict) and len(plain) == len(original):
        fields = {
            key: _with_shape(plain[key], each, flatten)
            for key, each in zip(plain, original.values(), strict=True)
        }
        keys = _shape_if_same(dict.fromkeys(plain), dict.fromkeys(original), flatten)
        return Typed.of_dict(fields, keys.keys if keys else ())
    return Typed(plain, None if type(plain) is type(original) else _shape_if_same(plain, original, flatten))


def _shape_if_same(plain: object, original: object, flatten: Callable[[object], Typed]) -> Shape | None:
    with suppress(Exception):  # only pydantic can write it
        if (typed := flatten(original)).plain == plain:
            return shapes.storable(typed.shape)
    return None


def _validate(validator: Any, value: object) -> object:
    if _is_json(value):
        return validator.validate_json(msgspec.json.encode(value))
    return validator.validate_python(value, strict=False)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return (
        all(map(_is_json, value)) if type(value) is list else type(value) in (str, int, float, bool, NoneType)
    )


def reader(annotation: object) -> Callable[[object], object]:
    """It fails as msgspec does, and never repeats a value, which may be a secret."""
    pydantic = sys.modules["pydantic"]
    try:
        adapter = pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition(". ")[0]) from None

    def read(value: object) -> object:
        try:
            return _validate(adapter, value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
            raise msgspec.ValidationError(first["msg"] + (f" - at `${place}`" if place else "")) from None

    return read
