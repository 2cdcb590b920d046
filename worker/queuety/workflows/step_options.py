"""The limits that a step's class gives in `config()` or as attributes, as PHP's steps do."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

from queuety.errors import UsageError
from queuety.jobs.definition import CLASS_LIMITS, JobOptions, Middleware, class_limits, middleware_list
from queuety.middleware.rate import RateLimited

log = logging.getLogger("queuety")


def with_those_of_class(step: type, options: JobOptions) -> JobOptions:
    """The decorator's options beat `config()`, which beats the attributes."""
    found: dict[str, Any] = {}
    for source in (class_limits(step), _config(step)):
        found |= {CLASS_LIMITS[name]: value for name, value in source.items() if value is not None}
    if rate := found.pop("middleware", None):
        return cast(JobOptions, found | options | {"middleware": _after_rate(step, rate, options)})
    return cast(JobOptions, found | options)


def _config(step: type) -> dict[str, Any]:
    if not callable(method := getattr(step, "config", None)):
        return {}
    takes_self = inspect.isfunction(inspect.getattr_static(step, "config"))
    if len(inspect.signature(method).parameters) != takes_self or inspect.signature(step).parameters:
        return {}  # it is a method of the app's own
    config = method(step()) if takes_self else method()
    if not isinstance(config, Mapping):
        return {}
    if unknown := [str(name) for name in config if name not in CLASS_LIMITS]:
        log.warning(
            "config() of step %s gives %s, which Queuety ignores; its limits are %s",
            *(step.__name__, ", ".join(unknown), ", ".join(CLASS_LIMITS)),
        )
    return {name: value for name, value in config.items() if name in CLASS_LIMITS}


def _after_rate(step: type, rate: object, options: JobOptions) -> tuple[Middleware, ...]:
    if not isinstance(rate, Sequence) or isinstance(rate, str) or len(rate) != 2:
        raise UsageError(f"rate_limit of step {step.__name__} must be [max, window in seconds]")
    if callable(others := options.get("middleware", ())):
        raise UsageError(
            f"step {step.__name__} computes its middleware; put its rate_limit there, as RateLimited"
        )
    return (RateLimited(*rate), *middleware_list(others))
