"""A job's parameters, and the conversion of a payload to their annotations."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import msgspec
from msgspec import inspect as types

from queuety.errors import PayloadError, UsageError
from queuety.jobs.payload import Payload

Arguments = dict[str, Any]


class Parameters:
    def __init__(self, job_name: str, target: Callable[..., object]) -> None:
        self._job_name = job_name
        self._target = target
        self._signature = inspect.signature(target)
        self._named: dict[str, inspect.Parameter] = {}
        self._takes_any = False
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._takes_any = True
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise UsageError(f"job {job_name} takes {parameter} by position only; give it a keyword")
            else:
                self._named[name] = parameter

    def bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Arguments:
        """A call's arguments by name. What is missing or unknown is left for `convert` to find."""
        try:
            return {**self._signature.bind_partial(*args, **_known(kwargs, self._named)).arguments, **kwargs}
        except TypeError as error:
            raise self._misfit(str(error)) from None

    def of_instance(self, instance: object) -> Arguments:
        try:
            return {name: getattr(instance, name) for name in self._named}
        except AttributeError as error:
            raise self._misfit(f"it must keep its argument `{error.name}` as an attribute") from None

    def convert(self, payload: Payload, *, ignore_unknown: bool) -> Arguments:
        """The job's arguments, with the defaults that its signature shows."""
        arguments = {}
        for name, parameter in self._named.items():
            if name in payload:
                arguments[name] = self._converted(name, payload[name])
            elif parameter.default is parameter.empty:
                raise self._misfit(f"`{name}` is missing")
            elif not inspect.isclass(self._target):  # a class may make its defaults with a factory
                arguments[name] = parameter.default
        for name in payload.keys() - self._named.keys():
            if self._takes_any:
                arguments[name] = payload[name]
            elif not ignore_unknown:
                raise self._unknown(name)
        return arguments

    def defaults(self, names: Collection[str]) -> Arguments:
        """For those of these arguments that have one. A name that the job does not take is an error."""
        for name in names:
            if name not in self._named and not self._takes_any:
                raise self._unknown(name)
        known = (self._named[name] for name in names if name in self._named)
        return {each.name: each.default for each in known if each.default is not each.empty}

    def caller(self, option: str, function: Callable[..., Any], *, leading: int = 0) -> Callable[..., Any]:
        """Wrap a function of the job's arguments, so that it is given only those that it names."""
        wanted = list(inspect.signature(function).parameters.values())
        if len(wanted) < leading:
            raise UsageError(f"{option} of job {self._job_name} must take the error as its first argument")
        del wanted[:leading]
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted)
        names = {parameter.name for parameter in wanted}
        for parameter in wanted:
            required = parameter.default is parameter.empty and parameter.kind not in (
                parameter.VAR_KEYWORD,
                parameter.VAR_POSITIONAL,
            )
            if required and parameter.name not in self._named and not self._takes_any:
                raise UsageError(
                    f"{option} of job {self._job_name} asks for `{parameter.name}`;"
                    f" name the job's own arguments: {', '.join(self._named) or 'it has none'}"
                )

        def call(arguments: Callable[[], Arguments], *first: object) -> Any:
            given = arguments() if wanted else {}
            return function(*first, **(given if takes_all else _known(given, names)))

        return call

    def _converted(self, name: str, value: object) -> object:
        kind = self._annotations.get(name, Any)
        if value is None and self._named[name].default is None:
            return None
        try:
            try:
                return msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                return msgspec.convert(_mend_empty_objects(value, types.type_info(kind)), kind, strict=False)
        except msgspec.ValidationError as error:
            raise self._misfit(f"`{name}`: {error}") from None
        except (TypeError, NameError) as error:
            raise UsageError(f"job {self._job_name} cannot read `{name}` from JSON: {error}") from None

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """Resolved at first use, when the names that they mention have been defined."""
        source = self._target
        if inspect.isclass(source) and inspect.isfunction(source.__init__):  # a Struct or NamedTuple has none
            source = source.__init__
        try:
            return typing.get_type_hints(source, include_extras=True)
        except NameError as error:
            raise UsageError(
                f"the annotations of job {self._job_name} cannot be read ({error}); import it in its module"
            ) from None

    def _unknown(self, name: str) -> PayloadError:
        return self._misfit(f"`{name}` is unknown; it takes {', '.join(self._named) or 'nothing'}")

    def _misfit(self, problem: str) -> PayloadError:
        return PayloadError(f"the payload does not fit job {self._job_name}: {problem}")


def _known(values: Mapping[str, object], names: typing.Container[str]) -> Arguments:
    return {name: value for name, value in values.items() if name in names}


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
