"""The limits that a step's class gives in `config()` or as attributes, as PHP's steps do.

A class may use these names for ends of its own. So what makes no sense as a limit is only pointed out.
"""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

from queuety import checks
from queuety.jobs.definition import CLASS_LIMITS, middleware_list
from queuety.jobs.options import JobOptions
from queuety.limits.rates import RateLimited

log = logging.getLogger("queuety")

_CHECKS: Mapping[str, Callable[[Any], object]] = {
    "max_attempts": checks.max_attempts,
    "timeout": lambda value: checks.seconds("timeout", value),
    "backoff": lambda value: checks.backoff("backoff", value),
    "concurrency_group": checks.group,
    "concurrency_limit": checks.concurrency_limit,
    "cost_units": checks.cost_units,
    "middleware": lambda value: RateLimited(*value),
}


def with_those_of_class(step: type, options: JobOptions) -> JobOptions:
    """The decorator's options beat `config()`, which beats the attributes."""
    found: dict[str, Any] = {}
    for name, value in (*_given(step, _attributes).items(), *_given(step, _config).items()):
        if name not in CLASS_LIMITS:
            _ignore(step, f"{name} in config()", f"its limits are {', '.join(CLASS_LIMITS)}")
        elif value is not None:
            try:
                found[CLASS_LIMITS[name]] = _CHECKS[CLASS_LIMITS[name]](value)
            except (TypeError, ValueError) as error:
                _ignore(step, name, "write it as [max, window in seconds]" if name == "rate_limit" else error)
    rate, others = found.pop("middleware", None), options.get("middleware", ())
    if rate and callable(others):
        _ignore(step, "rate_limit", "the step computes its middleware, so put a RateLimited there")
    elif rate:
        return cast(JobOptions, found | options | {"middleware": (rate, *middleware_list(others))})
    return cast(JobOptions, found | options)


def _given(step: type, read: Callable[[type], Mapping[str, Any]]) -> Mapping[str, Any]:
    try:
        return read(step)
    except Exception as error:
        _ignore(step, "the limits", f"reading them at import raised {type(error).__name__}")
        return {}


def _attributes(step: type) -> Mapping[str, Any]:
    found = {name: getattr(step, name, None) for name in CLASS_LIMITS}
    if computed := [name for name, value in found.items() if inspect.isdatadescriptor(value)]:
        instance = step()
        found |= {name: getattr(instance, name) for name in computed}
    return {name: value for name, value in found.items() if not callable(value)}


def _config(step: type) -> Mapping[str, Any]:
    if not callable(method := getattr(step, "config", None)):
        return {}
    takes_self = inspect.isfunction(inspect.getattr_static(step, "config"))
    if len(inspect.signature(method).parameters) != takes_self:
        return {}
    config = method(step()) if takes_self else method()
    return config if isinstance(config, Mapping) else {}


def _ignore(step: type, what: str, why: object) -> None:
    log.warning("Queuety ignores %s of step %s: %s", what, step.__name__, why)
