"""A job as its author defined it. Functions and classes come out in one shape."""

import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from queuety import checks
from queuety.errors import UsageError
from queuety.jobs import hints
from queuety.jobs import options as job_options
from queuety.jobs.feature import Draft
from queuety.jobs.options import DispatchOptions, JobOptions, Middleware, SharedOptions
from queuety.jobs.payloads import Payload, annotations, packing
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.jobs.payloads.returns import Returns
from queuety.models import NewJob, Seconds

# What PHP's classes call their limits, each with the option that it stands for.
CLASS_LIMITS = {
    "tries": "max_attempts",
    "max_attempts": "max_attempts",
    "timeout": "timeout",
    "backoff": "backoff",
    "concurrency_group": "concurrency_group",
    "concurrency_limit": "concurrency_limit",
    "cost_units": "cost_units",
    "rate_limit": "middleware",
}

log = logging.getLogger("queuety")


class Needless(Exception):
    """The job has lost its purpose, and is completed as skipped."""


class Definition:
    is_step = False
    follow_up: str | None = None  # as in `NewJob`
    begins_its_transaction = False  # if it is atomic, `call` puts only a part of itself in that

    def __init__(self, target: Callable[..., Any], options: JobOptions, *, built_in: bool = False) -> None:
        """A job that is `built_in` runs none of the app's code, and so none of its middleware."""
        checks.known_options("job option", options, JobOptions.__annotations__, instead=hints.OPTIONS)
        _require_runnable(target)
        self.target = target
        self.as_step = self  # the app puts in how the job runs as a step of a workflow
        self.built_in = built_in
        self.is_class = inspect.isclass(target)
        if "name" not in options and not hasattr(target, "__name__"):
            raise UsageError(f"a {type(target).__name__} has no name of its own; give the job a name=")
        self.name = checks.handler(options.get("name", getattr(target, "__name__", None)))
        self.aliases = tuple(map(checks.handler, _names(options.get("aliases"))))
        self.injected = _names(options.get("injected"))
        self.parameters = self._parameters()
        for name in _class_limits(target) if inspect.isclass(target) and not self.is_step else ():
            if CLASS_LIMITS[name] not in options:
                log.warning(
                    "the attribute `%s` of job %s sets no limit; for one, write @app.job(%s=...)",
                    *(name, self.name, CLASS_LIMITS[name]),
                )
        backoff, timeout = options.get("backoff"), options.get("timeout")
        self.backoff = None if backoff is None else checks.backoff("backoff", backoff)
        self.timeout = None if timeout is None else checks.seconds("timeout", timeout)

        self.give_up_on = _exception_classes(options.get("give_up_on") or ())
        self.returned = Returns(self.name, self.body)
        self.returns = None  # the same, if the job stores its result
        if options.get("store_result"):
            if self.is_step:
                raise UsageError(
                    f"what step {self.name} returns goes to its run's state; remove store_result"
                )
            self.returns = self.returned

        self.atomic = bool(options.get("atomic"))
        self.fair = bool(options.get("fair"))
        self.options = job_options.without_none(
            {name: options.get(name) for name in SharedOptions.__annotations__}
        )
        self._computed: dict[str, Callable[..., object]] = {}
        self.readers: list[Callable[[Draft], None]] = []
        draft = job_options.read(NewJob(self.name, ""), self, {})
        if self.is_step:
            job_options.require_fit_for_a_step(draft)
        self.queue, self.priority = draft.job.queue, draft.job.priority
        self.max_attempts, self.limits = draft.job.max_attempts, draft.job.limits
        self.is_encrypted = draft.job.is_encrypted
        self.computes_group = callable(options.get("concurrency_group"))

        middleware = options.get("middleware", ())
        self._middleware_of = (
            self.parameters.caller("middleware", middleware) if callable(middleware) else None
        )
        self.fixed_middleware = () if callable(middleware) else middleware_list(middleware)
        failed = options.get("failed")
        self._failed = self.parameters.caller("failed", failed, leading=1) if failed else None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def body(self) -> Callable[..., Any]:
        return getattr(self.target, "handle", self.target) if self.is_class else self.target

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.body)

    @property
    def computes_middleware(self) -> bool:
        return self._middleware_of is not None or self._has_method("middleware")

    @property
    def has_failed_hook(self) -> bool:
        return self._failed is not None or self._has_method("failed")

    def arguments(self, payload: Payload, types: str | None, *, ignore_unknown: bool) -> Arguments:
        found = packing.load_types(payload, types)
        if self.is_class and (defaults := packing.load_defaults(payload, types)):
            payload = self.parameters.without_unknown(payload, defaults)
        return self.parameters.convert(payload, found, ignore_unknown=ignore_unknown)

    def build(self, arguments: Arguments) -> Any:
        """What middleware sees as `job`."""
        return self.target(**arguments) if self.is_class else SimpleNamespace(**arguments)

    def call(self, job: Any, arguments: Arguments) -> object:
        return job.handle() if self.is_class else self.target(**vars(job))

    def output(self, payload: Payload, returned: object) -> str | None:
        """What is kept of a run's return value, packed with its types."""
        return self.returns.encode(returned) if self.returns else None

    def computed(self, option: str) -> Callable[[Arguments], object]:
        """For an option that the job gives as a function of its arguments."""
        if option not in self._computed:
            self._computed[option] = self.parameters.caller(option, self.options[option])
        return lambda arguments: self._computed[option](lambda: self._with_defaults(arguments))

    def group_for(self, arguments: Arguments) -> str | None:
        if not self.computes_group:
            return self.limits.group
        return checks.computed_group(self.computed("concurrency_group")(arguments))

    def middleware_for(self, job: Any, arguments: Arguments) -> tuple[Middleware, ...]:
        layers = self.fixed_middleware
        if self._middleware_of:
            layers = middleware_list(self._middleware_of(lambda: self._with_defaults(arguments)))
        return layers + middleware_list(job.middleware()) if self._has_method("middleware") else layers

    def call_failed(self, arguments: Callable[[], Arguments], error: BaseException) -> object:
        """The arguments are read only if the hook needs them: they may be why the job was buried."""
        if self._failed:
            return self._failed(lambda: self._with_defaults(arguments()), error)
        return self.build(arguments()).failed(error)

    def _parameters(self) -> Parameters:
        return Parameters(self.name, self.target, self.injected, DispatchOptions.__annotations__)

    def _with_defaults(self, arguments: Arguments) -> Arguments:
        return self.parameters.of_instance(self.build(arguments)) if self.is_class else arguments

    def _has_method(self, name: str) -> bool:
        return self.is_class and callable(getattr(self.target, name, None))


def middleware_list(layers: object) -> tuple[Middleware, ...]:
    if not isinstance(layers, Iterable):
        raise UsageError(f"middleware must be a list, not {type(layers).__name__}; put it in brackets")
    checked = tuple(layers)
    for layer in checked:
        if inspect.isclass(layer):
            raise UsageError(f"middleware {layer.__name__} is a class; write {layer.__name__}() instead")
        if not callable(handle := getattr(layer, "handle", None)) or inspect.iscoroutinefunction(handle):
            raise UsageError(f"middleware {type(layer).__name__} needs a plain `def handle(job, call_next)`")
    return checked


def _class_limits(kind: type) -> dict[str, Any]:
    """The attributes that are named as limits, but for methods and the defaults of arguments."""
    arguments = annotations.signature(kind).parameters
    found = {name: getattr(kind, name, None) for name in CLASS_LIMITS if name not in arguments}
    return {
        name: value for name, value in found.items() if isinstance(value, Seconds | int | str | list | tuple)
    }


def _exception_classes(given: object) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise UsageError("give_up_on must be classes of exceptions, such as (PermissionError, KeyError)")
    return classes


def _names(given: Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _require_runnable(target: object) -> None:
    if not callable(target):
        raise UsageError(f"a job must be a function or a class, not {target!r}; give options by keyword")
    body = getattr(target, "handle", None) if inspect.isclass(target) else target
    name = getattr(target, "__name__", target)
    if not callable(body):
        raise UsageError(f"job class {name} has no `handle` method; add one")
    bodies = (body, type(body).__call__)
    if any(map(inspect.isgeneratorfunction, bodies)) or any(map(inspect.isasyncgenfunction, bodies)):
        raise UsageError(f"job {name} is a generator, so calling it would run nothing; remove its `yield`")
