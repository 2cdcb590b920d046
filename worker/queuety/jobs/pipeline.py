"""Running a job inside its middleware. The first in the list is the outermost."""

import inspect
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition
from queuety.jobs.options import Middleware
from queuety.jobs.payloads.parameters import Arguments
from queuety.limits.gated import Blocked
from queuety.limits.rates import RateRule
from queuety.models import Reason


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
        value = definition.call(job, arguments)
        if attempt.permits and inspect.iscoroutine(value):
            value = _within_rates(attempt, value)
        attempt.returned = attempt.complete(value)
        return attempt.returned

    job = definition.build(arguments)
    own = _traced(attempt, "while building its middleware list: ", definition.middleware_for, job, arguments)
    call: Callable[[Any], object] = partial(_traced, attempt, "", body)
    for layer in reversed((*outer, *own)):
        if not isinstance(layer, without):
            call = partial(_through, attempt, layer, call)
    call(job)


async def _within_rates(attempt: Attempt, job: Coroutine[Any, Any, object]) -> object:
    """An async job begins only when the loop gets to it, and by then its start may no longer be counted.

    Asking again blocks the loop for one transaction, so that nothing comes between the answer and the start.
    """
    attempt.began = None
    with closing(job):
        while late := [
            r for r, permit in attempt.permits.items() if isinstance(r, RateRule) and permit.has_run_out
        ]:
            if (wait := attempt.acquire(late[0])) is not None:
                raise Blocked(Reason.RATE, wait)
        attempt.began = time.monotonic()
        return await job


def _through(attempt: Attempt, layer: Middleware, call_next: Callable[[Any], object], job: Any) -> object:
    return _traced(attempt, f"in middleware {type(layer).__name__}: ", layer.handle, job, call_next)


def _traced(attempt: Attempt, place: str, function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except BaseException as error:
        if attempt.blame is None or attempt.blame[0] is not error:
            attempt.blame = (error, place)
        raise
