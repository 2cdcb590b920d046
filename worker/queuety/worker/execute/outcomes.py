"""From whatever a job has raised to the outcome of its attempt."""

import contextlib
import logging
from collections.abc import Iterator
from traceback import walk_tb

from msgspec import Struct
from msgspec.structs import replace

from queuety import checks
from queuety.errors import Bury, Defer, JobCancelled, PayloadError, Retry, Unstorable, UsageError
from queuety.features import canary
from queuety.features.durable.model import Waiting
from queuety.features.encryption.keyring import KeyAwaited
from queuety.features.steps.checkpoints import HandedBack
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition, Needless
from queuety.jobs.error_masking import masker_for
from queuety.jobs.time_limits import Interrupted
from queuety.limits.gated import Blocked
from queuety.models import Failure, Outcome, Reason, Result

log = logging.getLogger("queuety")

# Of the errors in a group, the gravest decides. So a `Defer` in one task hides no failure of another.
_GRAVITY = (Outcome.SKIPPED, Outcome.DEFERRED, Outcome.FAILED, Outcome.CANCELLED, Outcome.BURIED)


class Unreadable(PayloadError):
    """A payload that no later attempt could read either."""


class Ending(Struct, frozen=True):
    result: Result
    error: BaseException | None = None

    def raised(self, kind: type[BaseException]) -> bool:
        """Unlike `isinstance`, this runs none of the error's own code."""
        return issubclass(type(self.error), kind)


def judge(attempt: Attempt, job: Definition, error: BaseException) -> Ending:
    """A failure that has no `delay` is to get the job's backoff."""
    try:
        error = _original(error)
        asked = [(each, _asked_by(each, attempt, job)) for each in _members(error)]
        gravest, result = max(asked, key=lambda pair: _gravity(pair[1]))
    except BaseException:  # the error's own code, as in a property
        gravest, result = error, _plain(attempt, Outcome.FAILED)
    if result.outcome is Outcome.FAILED and result.delay is None and result.failure is None:
        gravest = error
        if issubclass(type(error), job.give_up_on):
            result = replace(result, outcome=Outcome.BURIED)
    if result.outcome in (Outcome.FAILED, Outcome.BURIED) and result.failure is None:
        place = attempt.blame[1] if attempt.blame and attempt.blame[0] is error else ""
        result = replace(result, failure=Failure.of(gravest, context=place))
    if attempt.waits and (blames := attempt.waits.blamed_for(_with_causes(error))):
        result = replace(result, blames=blames)
    return Ending(result, gravest)


def with_effects(attempt: Attempt, ending: Ending) -> Ending:
    """The job's own end stands, unless its middleware has put a failure off, or has failed a success."""
    own, outer = attempt.conclusion, ending.result
    if attempt.is_final:
        own, stands = own or (outer if outer.outcome.succeeded else _plain(attempt, Outcome.COMPLETED)), True
        if outer.failure and own.outcome.succeeded:
            log.warning(
                "job %d had succeeded before its middleware raised %s", own.job_id, outer.failure.kind
            )
    elif own is None:
        stands = outer.outcome.succeeded
    else:
        stands = own.outcome is Outcome.DEFERRED or outer.outcome is not Outcome.DEFERRED
    return Ending(replace(own or outer, effects=attempt.effects), ending.error) if stands else ending


def without_secrets(attempt: Attempt, ending: Ending) -> Ending:
    if not (failure := ending.result.failure):
        return ending
    mask = masker_for(attempt)
    failure = failure.saying(mask(failure.message), failure.trace and mask(failure.trace))
    return Ending(replace(ending.result, failure=failure), ending.error)


def _original(error: BaseException) -> BaseException:
    """Any `@contextmanager` assigns to the error that passes it. A frozen one raises another at that."""
    last = [frame for frame, _ in walk_tb(error.__traceback__)][-2:]
    is_refusal = (
        len(last) == 2 and last[0].f_globals is vars(contextlib) and last[1].f_code.co_name == "__setattr__"
    )
    if is_refusal and error.__context__ is not None:
        return error.__context__
    return error


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Only those of `raise ... from`. An error that was merely being handled has led to no failure."""
    left, seen = [error], set()
    with contextlib.suppress(Exception):  # of the error's own code
        while left:
            for member in _members(left.pop()):
                if id(member) not in seen:
                    seen.add(id(member))
                    yield member
                    left += [] if member.__cause__ is None else [member.__cause__]


def _gravity(result: Result) -> tuple[int, float]:
    return _GRAVITY.index(result.outcome), -1 if result.delay is None else result.delay


def _plain(attempt: Attempt, outcome: Outcome) -> Result:
    return Result(attempt.claim.id, attempt.claim.token, outcome)


def _asked_by(error: BaseException, attempt: Attempt, job: Definition) -> Result:
    deferred, failed = _plain(attempt, Outcome.DEFERRED), _plain(attempt, Outcome.FAILED)
    if isinstance(error, Waiting) and attempt.waits and (waiting := attempt.waits.result):
        return waiting
    if isinstance(error, HandedBack):
        cause = Failure("Checkpoint", "its worker is leaving, and another goes on from its checkpoint")
        return replace(deferred, reason=Reason.CHECKPOINT, failure=cause)
    if isinstance(error, Interrupted):
        return replace(deferred, failure=Failure("Shutdown", "the worker was told to stop"))
    if isinstance(error, KeyAwaited):
        return replace(deferred, reason=Reason.ENCRYPTION)
    if isinstance(error, Needless):
        return _plain(attempt, Outcome.SKIPPED)
    if isinstance(error, JobCancelled):
        return _plain(attempt, Outcome.CANCELLED)
    if isinstance(error, Blocked):
        return replace(deferred, delay=error.delay, reason=error.reason)
    try:
        if isinstance(error, Defer):
            return replace(deferred, delay=checks.delay("Defer", error.seconds), reason=Reason.REQUESTED)
        if isinstance(error, Retry) and error.after is not None:
            return replace(failed, delay=checks.delay("after of Retry", error.after))
    except UsageError as nonsense:
        return replace(failed, failure=Failure.of(nonsense))
    # No later attempt would do better, unless the release before gets it.
    hopeless = failed if canary.is_canary(attempt.worker) else _plain(attempt, Outcome.BURIED)
    if isinstance(error, Unreadable):
        return replace(hopeless, failure=Failure.of(PayloadError(error)))
    if isinstance(error, Unstorable) and not isinstance(error, job.give_up_on):
        return hopeless
    if isinstance(error, (Bury, *job.give_up_on)) or (attempt.waits and attempt.waits.has_stored(error)):
        return _plain(attempt, Outcome.BURIED)
    return failed
