"""A job's parameters, and the conversion of a payload to their annotations."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from queuety.errors import PayloadError, UsageError
from queuety.jobs import hints, payloads
from queuety.jobs.payloads import Payload, annotations, arrival, shapes
from queuety.jobs.payloads.conversion import Conversion
from queuety.jobs.payloads.packing import Shapes
from queuety.jobs.payloads.plain import flatten
from queuety.jobs.payloads.quoting import quoted
from queuety.jobs.payloads.shapes import Changed, Shape
from queuety.wording import shortened

Arguments = dict[str, Any]
T = TypeVar("T")

_EMPTY = (list, dict, set, frozenset, tuple)  # the factories that always make the same
_NOT_GIVEN = object()


class Parameters:
    def __init__(
        self,
        job_name: str,
        target: Callable[..., object],
        injected: Collection[str] = (),
        options: Collection[str] = (),
    ) -> None:
        """The `injected` are supplied by a decorator, and so are none of the job's arguments.

        `options` are the names of the dispatch options, which a caller may take for arguments.
        """
        self._options = options
        self._job_name = job_name
        self._target = target
        self._injected = injected
        self._signature = signature(job_name, target, injected)
        self._conversions: dict[str, Conversion] = {}
        self._named: dict[str, inspect.Parameter] = {}
        self.takes_any = False
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes_any = True
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise UsageError(f"job {job_name} takes {parameter} by position only; give it a keyword")
            else:
                self._named[name] = parameter

    @property
    def required(self) -> set[str]:
        return {name for name, parameter in self._named.items() if parameter.default is parameter.empty}

    @property
    def by_name(self) -> dict[str, bool] | None:
        """Whether each is required. None for a job that takes any."""
        return None if self.takes_any else {name: name in self.required for name in self._named}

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
            raise self._misfit(
                f"it must keep its argument `{error.name}` as an attribute; or dispatch the arguments:"
                f" app.dispatch({type(instance).__name__}, {{...}})"
            ) from None

    def at_default(self, arguments: Mapping[str, object]) -> list[str]:
        defaults = self._defaults
        return [
            name for name, each in arguments.items() if name in defaults and _is_same(each, defaults[name])
        ]

    def without_unknown(self, payload: Payload, defaults: Collection[str]) -> Payload:
        """A newer release's class may have more fields. Those that are at its `defaults` ask for nothing."""
        return {name: each for name, each in payload.items() if name in self._named or name not in defaults}

    def taken_from(self, values: Mapping[str, T]) -> dict[str, T]:
        """Those of the values that the job takes. The others are not even looked at."""
        if self.takes_any:
            return {name: value for name, value in values.items() if name not in self._injected}
        return {name: values[name] for name in self._named if name in values}

    def convert(self, payload: Payload, found: Shapes, *, ignore_unknown: bool) -> Arguments:
        """The job's arguments, with the defaults that its signature shows."""
        return self._arguments(payload, found, {}, ignore_unknown)

    def checked(self, given: Mapping[str, object], payload: Payload, found: Shapes) -> Arguments:
        """The arguments that a worker will make of the payload. They must equal what was `given`."""
        return self._arguments(payload, found, given, False)

    def spellings(self, payload: Payload) -> tuple[Payload, Payload]:
        """The call that a payload makes, written with no default and with all of them."""
        full = self._plain_defaults | {name: self._normal(name, value) for name, value in payload.items()}
        short = {
            name: value
            for name, value in full.items()
            if repr(value) != repr(self._plain_defaults.get(name, ...))  # since True == 1
        }
        return short, full

    def defaults(self, names: Collection[str]) -> Arguments:
        """For those of these arguments that have one. A name that the job does not take is an error."""
        for name in names:
            if name not in self._named and not self.takes_any:
                raise self._unknown(name)
        return {name: default for name, default in self._defaults.items() if name in names}

    def caller(self, option: str, function: Callable[..., Any], *, leading: int = 0) -> Callable[..., Any]:
        """Wrap a function of the job's arguments, so that it is given only those that it names."""
        wanted = list(annotations.signature(function).parameters.values())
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
            if required and parameter.name not in self._named and not self.takes_any:
                raise UsageError(
                    f"{option} of job {self._job_name} asks for `{parameter.name}`;"
                    f" name the job's own arguments: {', '.join(self._named) or 'it has none'}"
                )

        def call(arguments: Callable[[], Arguments], *first: object) -> Any:
            given = arguments() if wanted else {}
            return function(*first, **(given if takes_all else _known(given, names)))

        return call

    def _arguments(
        self, payload: Payload, found: Shapes, given: Mapping[str, object], ignore_unknown: bool
    ) -> Arguments:
        arguments = {}
        for name, parameter in self._named.items():
            if name in payload:
                arguments[name] = self._converted(
                    name, payload[name], found.get(name), given.get(name, _NOT_GIVEN)
                )
            elif parameter.default is parameter.empty:
                raise self._missing(name)
            elif not inspect.isclass(self._target):  # a class may make its defaults with a factory
                arguments[name] = parameter.default
        for name in payload.keys() - self._named.keys():
            if self.takes_any and name not in self._injected:
                arguments[name] = self._converted(
                    name, payload[name], found.get(name), given.get(name, _NOT_GIVEN)
                )
            elif not ignore_unknown:
                raise self._unknown(name)
        return arguments

    def _converted(
        self, name: str, plain: object, shape: Shape | None = None, given: object = _NOT_GIVEN
    ) -> object:
        try:
            if name not in self._named:
                value = shapes.restored(plain, shape)
                if shape and given is not _NOT_GIVEN:
                    arrival.require_equal(given, value)
                return value
            if plain is None and self._named[name].default is None:
                return None
            # Made at first use, when the names that the annotation mentions have been defined.
            if (conversion := self._conversions.get(name)) is None or conversion.is_outdated:
                conversion = self._conversions[name] = Conversion(self._target, name)
            return (
                conversion.read(plain, shape)
                if given is _NOT_GIVEN
                else conversion.checked(given, plain, shape)
            )
        except Changed as change:
            raise self._misfit(f"`{shortened(name, 60)}`: {quoted(change, 2000)}") from None
        except msgspec.ValidationError as error:
            raise self._misfit(f"`{name}`: {quoted(error)}") from None
        except NameError as error:
            raise UsageError(
                f"the class of `{name}` in job {self._job_name} has an annotation that cannot be read"
                f" ({error}); import it in its module, and not only under TYPE_CHECKING"
            ) from None
        except TypeError as error:
            raise UsageError(f"job {self._job_name} cannot read `{name}` from JSON: {error}") from None

    def _normal(self, name: str, value: object) -> object:
        """One JSON for all that convert to the same argument, such as "42" and 42."""
        with suppress(PayloadError):  # the conversion may make a value that has none
            if name in self._named:
                arrived = self._converted(name, value)
                again = payloads.as_plain(arrived)
                if arrived is value or again == value or self._arrives_as(name, again, arrived):
                    return again
        return value

    def _arrives_as(self, name: str, plain: object, argument: object) -> bool:
        """Not so for a secret that hides itself in JSON: two calls would then look alike."""
        try:
            shape = shapes.only_zones(flatten(argument).shape)
            arrival.require_equal(argument, self._converted(name, plain, shape))
        except Changed:
            return False
        return True

    @cached_property
    def _defaults(self) -> Arguments:
        """But for those that a factory makes anew, such as the time."""
        factories = _factories(self._target)
        found = {name: each.default for name, each in self._named.items() if each.default is not each.empty}
        return {
            name: factories[name]() if name in factories else default
            for name, default in found.items()
            if factories.get(name, list) in _EMPTY
        }

    @cached_property
    def _plain_defaults(self) -> Payload:
        """But for those that no payload could spell."""
        found = {}
        for name, default in self._defaults.items():
            with suppress(UsageError):
                if self._arrives_as(name, plain := payloads.as_plain(default), default):
                    found[name] = self._normal(name, plain)
        return found

    def _missing(self, name: str) -> PayloadError:
        cure = ""
        if name in ("self", "cls"):
            cure = "; a method is a job only once it is bound; for the running job call current_job()"
        elif hasattr(self._target, "__wrapped__"):
            cure = f'; if a decorator supplies it, write @app.job(injected=["{name}"])'
        return self._misfit(f"`{name}` is missing{cure}")

    def _unknown(self, name: str) -> PayloadError:
        cure = f"it takes {', '.join(self._named) or 'nothing'}"
        if name in self._injected:
            cure = "it is injected, so leave it out"
        elif name in ("countdown", "eta"):
            cure += f"; to delay the job, {hints.OPTIONS[name]} in .options()"
        elif name in self._options:
            cure += f"; for the dispatch option, write .options({name}=...).dispatch()"
        return self._misfit(f"`{shortened(name, 60)}` is unknown; {cure}")

    def _misfit(self, problem: str) -> PayloadError:
        return PayloadError(f"the payload does not fit job {self._job_name}: {problem}")


def signature(job_name: str, target: Callable[..., object], injected: Collection[str]) -> inspect.Signature:
    """Without what is injected."""
    try:
        whole = annotations.signature(target)
    except ValueError:
        raise UsageError(f"job {job_name} has no signature to read; call it from a function") from None
    for name in injected:
        if name not in whole.parameters:
            raise UsageError(
                f"job {job_name} has no parameter {name!r} to be injected;"
                f" it takes {', '.join(whole.parameters) or 'nothing'}"
            )
    return whole.replace(parameters=[each for each in whole.parameters.values() if each.name not in injected])


def _factories(target: Any) -> dict[str, Any]:
    """Of the fields of a class that have one."""
    found: dict[str, Any] = {}
    if isinstance(target, type) and dataclasses.is_dataclass(target):
        found = {each.name: each.default_factory for each in dataclasses.fields(target)}
    elif isinstance(target, type) and issubclass(target, msgspec.Struct):
        found = {each.name: each.default_factory for each in msgspec.structs.fields(target)}
    elif hasattr(target, "__attrs_attrs__"):
        found = {each.name: getattr(each.default, "factory", None) for each in target.__attrs_attrs__}
    elif hasattr(target, "model_fields"):
        found = {name: each.default_factory for name, each in target.model_fields.items()}
    return {name: factory for name, factory in found.items() if callable(factory)}


def _is_same(value: object, default: object) -> bool:
    """A default that has been filled in this process, such as a shared list, is no longer the class's."""
    if type(value) is not type(default) or (isinstance(default, list | dict | set) and default):
        return False
    with suppress(PayloadError):
        return payloads.encode({"": value}) == payloads.encode({"": default})
    return value is default


def _known(values: Mapping[str, object], names: typing.Container[str]) -> Arguments:
    return {name: value for name, value in values.items() if name in names}
