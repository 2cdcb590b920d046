"""Running a job inside its middleware. The first in the list is the outermost."""

import inspect
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from functools import partial
from types import CoroutineType
from typing import Any

from queuety.features.encryption import state
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition
from queuety.jobs.options import Middleware
from queuety.jobs.payloads.parameters import Arguments
from queuety.limits.gated import Blocked
from queuety.limits.rates import RateRule
from queuety.models import Outcome, Reason, Result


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
        if attempt.waits:
            attempt.waits.start_over()
        call = partial(definition.call, job, arguments)
        if definition.atomic and not definition.begins_its_transaction:
            value = rated(atomically(attempt, definition, partial(run_to_end, call)))
        else:
            value = run_to_end(lambda: rated(call()))
        attempt.returned = attempt.complete(value)
        return attempt.returned

    def rated(value: object) -> object:
        return _within_rates(attempt, value) if attempt.permits and inspect.iscoroutine(value) else value

    job = definition.build(arguments)
    own = _traced(attempt, "while building its middleware list: ", definition.middleware_for, job, arguments)
    call: Callable[[Any], object] = partial(_traced, attempt, "", body)
    for layer in reversed((*outer, *own)):
        if not isinstance(layer, without):
            call = partial(_through, attempt, layer, call)
    call(job)


def output_of(attempt: Attempt, definition: Definition) -> str | None:
    """What is kept of the job's return value. A child's is kept even with no `store_result`."""
    output = definition.output(attempt.payload, attempt.returned)
    if output is None and attempt.claim.is_called:
        output = definition.returned.encode(attempt.returned)
    if output is None or not attempt.cipher.is_encrypted:
        return output
    if not attempt.claim.run_id:
        return attempt.cipher.stored(output)
    lists = attempt.payload.get(state.LISTS)  # a run that was dispatched in clear stays so
    return output if lists is None else state.encrypt(attempt.cipher.keyring, output, lists)


def run_to_end(call: Callable[[], object]) -> object:
    """A job may end as a command's `main` does: `sys.exit(0)` is a return of None."""
    try:
        value = call()
    except SystemExit as ended:
        if _is_a_failure(ended):
            raise
        return None
    return _await_to_end(value) if type(value) is CoroutineType else value


async def _await_to_end(job: Coroutine[Any, Any, object]) -> object:
    try:
        return await job
    except SystemExit as ended:
        if _is_a_failure(ended):
            raise
        return None


def _is_a_failure(ended: SystemExit) -> bool:
    return not (ended.code is None or (isinstance(ended.code, int) and ended.code == 0))


def atomically(attempt: Attempt, definition: Definition, call: Callable[[], Any]) -> object:
    """Inside all middleware, so that one which calls the job again cannot repeat what has committed."""
    claim, steps = attempt.claim, attempt.steps or attempt.keep_steps({})

    def output(returned: object) -> str | None:
        attempt.returned = returned
        return output_of(attempt, definition)

    def ended(output: str | None) -> object:
        is_checked = attempt.transactions.joins
        attempt.committed = Result(
            claim.id, claim.token, Outcome.COMPLETED, output=output, is_atomic=is_checked
        )
        return attempt.returned

    async def on_loop() -> object:
        return ended(await steps.awhole_job(call, output))

    return (
        on_loop() if definition.is_async else ended(steps.whole_job(lambda: attempt.complete(call()), output))
    )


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
