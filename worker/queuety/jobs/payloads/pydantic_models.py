"""Pydantic's models and types, for an app that uses them. Pydantic is no dependency of ours."""

import dataclasses
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import Any

import msgspec


def are_named_in(annotation: object) -> bool:
    if isinstance(annotation, type) and hasattr(annotation, "__get_pydantic_core_schema__"):
        return "pydantic" in sys.modules
    return any(map(are_named_in, typing.get_args(annotation)))


def is_url(value: object) -> bool:
    return type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string")


def fields_of(model: Any) -> dict[str, Any]:
    declared = {name: value for name, value in vars(model).items() if name in type(model).model_fields}
    return declared | (model.__pydantic_extra__ or {}) | (model.__pydantic_private__ or {})


def dump(model: Any) -> object:
    """In the first form that its class reads back as equal. Where it can be, an unset field stays unset."""
    back = None
    for by_alias, exclude_unset in product(
        (True, False), (False,) if _has_made_defaults(model) else (True, False)
    ):
        form = {"by_alias": by_alias, "exclude_unset": exclude_unset, "round_trip": True, "warnings": False}
        with suppress(ValueError):
            if (back := model.model_validate_json(text := model.model_dump_json(**form))) == model:
                plain = msgspec.json.decode(text)
                with suppress(TypeError):  # a set of models has no form in Python
                    _sort_sets(plain, model.model_dump(**form))
                return plain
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


def _sort_sets(plain: object, original: object) -> None:
    """Pydantic lists a set in the order of this process."""
    if isinstance(plain, list) and isinstance(original, set | frozenset):
        plain.sort(key=repr)
    elif isinstance(plain, list) and isinstance(original, list | tuple):
        for pair in zip(plain, original, strict=False):
            _sort_sets(*pair)
    elif isinstance(plain, dict) and isinstance(original, dict):
        for pair in zip(plain.values(), original.values(), strict=False):
            _sort_sets(*pair)


def reader(annotation: object) -> Callable[[object], object]:
    """It fails as msgspec does, and never repeats a value, which may be a secret."""
    pydantic = sys.modules["pydantic"]
    try:
        adapter = pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition(". ")[0]) from None

    def read(plain: object) -> object:
        try:
            return adapter.validate_json(msgspec.json.encode(plain))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
            raise msgspec.ValidationError(first["msg"] + (f" - at `${place}`" if place else "")) from None

    return read
