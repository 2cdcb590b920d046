"""Running a job inside its middleware. The first in the list is the outermost."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition, Middleware
from queuety.jobs.parameters import Arguments


def run(
    attempt: Attempt,
    definition: Definition,
    arguments: Arguments,
    outer: Sequence[Middleware],
    without: type | tuple[()] = (),
) -> None:
    """Afterwards `attempt.began` says whether the job was reached, and `blame` where an error arose."""

    def body(job: Any) -> object:
        attempt.began = attempt.began or time.monotonic()
        attempt.returned = attempt.finish(definition.call(job, arguments))
        return attempt.returned

    job = definition.build(arguments)
    own = _traced(attempt, "while building its middleware list: ", definition.middleware_for, job, arguments)
    call: Callable[[Any], object] = partial(_traced, attempt, "", body)
    for layer in reversed((*outer, *own)):
        if not isinstance(layer, without):
            call = partial(_through, attempt, layer, call)
    call(job)


def _through(attempt: Attempt, layer: Middleware, call_next: Callable[[Any], object], job: Any) -> object:
    return _traced(attempt, f"in middleware {type(layer).__name__}: ", layer.handle, job, call_next)


def _traced(attempt: Attempt, place: str, function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except BaseException as error:
        if attempt.blame is None or attempt.blame[0] is not error:
            attempt.blame = (error, place)
        raise
