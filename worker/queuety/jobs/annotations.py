"""The annotation of one parameter, whatever kind of callable has it."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any


def resolve(parameter: inspect.Parameter, target: Callable[..., object]) -> Any:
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
