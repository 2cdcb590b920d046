"""Reading signatures and annotations, which may mention names that are defined later or never."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

RETURN = "return"

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature(target: Callable[..., object]) -> inspect.Signature:
        return inspect.signature(target, annotation_format=Format.FORWARDREF)

else:
    signature = inspect.signature


class Annotation(NamedTuple):
    hint: Any
    missing: tuple[str, ...] = ()  # names that are not defined, and count as Any


def of(target: Callable[..., object], name: str) -> Annotation:
    """That of a parameter, or of RETURN. Each by itself, so that a missing name spoils no other."""
    whole = signature(target)
    written = whole.return_annotation if name == RETURN else whole.parameters[name].annotation
    if written is inspect.Parameter.empty:
        return Annotation(Any)
    holder, missing = SimpleNamespace(__annotations__={name: written}), dict[str, Any]()
    while True:
        try:
            hint = typing.get_type_hints(holder, {}, {**names(target), **missing}, include_extras=True)[name]
        except NameError as error:
            if not error.name or error.name in missing:
                raise
            missing[error.name] = Any
        except (AttributeError, TypeError):
            if not missing:
                raise
            return Annotation(Any, tuple(missing))  # as for `np.ndarray` or `Sequence[int]`
        else:
            return Annotation(hint.type if isinstance(hint, dataclasses.InitVar) else hint, tuple(missing))


def names(target: Any) -> Mapping[str, Any]:
    """Those that the target's annotations may mention. It shows those that are defined later, too."""
    if not inspect.isclass(target):
        target = inspect.unwrap(target)
    if isinstance(target, functools.partial):
        return names(target.func)
    own = {each.__name__: each for each in getattr(target, "__type_params__", ())}
    if hasattr(target, "__globals__"):
        return ChainMap(own, target.__globals__)
    lineage = (target if inspect.isclass(target) else type(target)).__mro__
    modules = (vars(sys.modules[kind.__module__]) for kind in lineage if kind.__module__ in sys.modules)
    return ChainMap(own, getattr(lineage[0].__init__, "__globals__", {}), *modules, dict(vars(lineage[0])))  # type: ignore[misc]
