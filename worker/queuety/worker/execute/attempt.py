"""One attempt at a job, or one call of its `failed()` hook, and what came of it."""

import asyncio
import logging
import os
import random
import threading
import time
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from queuety import checks
from queuety.backoff import retry_delay
from queuety.errors import Bury, Defer, JobCancelled, JobTimeout, PayloadError, Retry, Unstorable, UsageError
from queuety.features.steps.checkpoints import HandedBack, is_only
from queuety.jobs import context, failed_hook, payloads, pipeline
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition, Needless
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.time_limits import Interrupted, Limit, Source
from queuety.limits.gated import Blocked, Prefetched
from queuety.middleware import RateLimited
from queuety.models import Failure, Outcome, Reason, Result
from queuety.php import rows
from queuety.pool.context import PoolContext
from queuety.worker.execute import leftovers, resuming
from queuety.worker.execute.event_loop import TaskScope

log = logging.getLogger("queuety")

Threads = list[threading.Thread]  # those that were there before an attempt


class _Unreadable(PayloadError):
    """A payload that no later attempt could read either."""


class Ending(Struct, frozen=True):
    result: Result
    error: BaseException | None = None


class AttemptRunner:
    """Each method must be called in a copy of the context variables, which then belong to the attempt."""

    def __init__(self, worker_context: PoolContext) -> None:
        self._registry = worker_context.registry
        self._settings = worker_context.settings
        self._supervised = worker_context.options.supervised
        self._random = random.Random()  # not the one that a job may seed
        self._pid = os.getpid()
        self._hooks_work = (
            leftovers.work_in_pools() if self._supervised and self._registry.start_hooks else []
        )

    def run(self, attempt: Attempt, job: Definition, scope: TaskScope, threads: Threads) -> Ending:
        began = time.monotonic()
        try:
            with attempt.environment.on_thread():
                try:
                    context.enter(attempt)
                    ending = Ending(self._run(attempt, job))
                finally:
                    attempt.time_limits.end()
        except BaseException as error:  # also SystemExit: a job does not end its worker
            ending = self._failure(attempt, job, error)
        if passed := self._conclude(attempt, ending):
            self._outlast(attempt, passed, list(scope.calls or ()), began, threads)
        return ending

    async def run_on_loop(
        self, attempt: Attempt, job: Definition, scope: TaskScope, threads: Threads
    ) -> Ending:
        """For an async job with no middleware, which needs no thread to wait for it."""
        began = time.monotonic()
        try:
            try:
                context.enter(attempt)
                arguments = _arguments(attempt, job)
                with self._time_limit(attempt, job.timeout):
                    attempt.began = time.monotonic()
                    call: Any = job.call(job.build(arguments), arguments)
                    attempt.returned = await scope.run(attempt.environment.on_loop(call))
                ending = Ending(_success(attempt, job))
            finally:
                attempt.time_limits.end()
        except BaseException as error:
            ending = self._failure(attempt, job, error)
        if passed := self._conclude(attempt, ending):
            await asyncio.to_thread(self._outlast, attempt, passed, list(scope.calls or ()), began, threads)
        return ending

    def call_failed_hook(self, attempt: Attempt, job: Definition, error: BaseException) -> None:
        claim = attempt.claim
        # The hook's own errors are logged, so what is suppressed is its time limit or an exit.
        with suppress(BaseException), attempt.environment.on_thread():
            context.enter(attempt)
            with self._time_limit(attempt, None):
                failed_hook.call(job, claim.id, claim.nonce, claim.payload, claim.types, error)
        attempt.time_limits.end()

    def _run(self, attempt: Attempt, job: Definition) -> Result:
        claim = attempt.claim
        if resuming.may_resume(claim, job) and (done := resuming.resume(attempt)):
            return done
        arguments = _arguments(attempt, job)
        runtime = rows.Runtime.of(claim.payload) or rows.NO_RUNTIME
        outer = self._registry.middleware_around(job)
        if runtime.rate_limit:
            outer = (*outer, RateLimited(*runtime.rate_limit))
        with self._time_limit(attempt, job.timeout if runtime.timeout is None else runtime.timeout):
            if not claim.group and job.computes_group and (group := job.group_for(arguments)):
                # Written without knowledge of the job. It moves to its group's lane, and is claimed there.
                return Result(claim.id, claim.token, Outcome.DEFERRED, reason=Reason.CONCURRENCY, group=group)
            pipeline.run(attempt, job, arguments, outer)
        return _success(attempt, job)

    def _failure(self, attempt: Attempt, job: Definition, error: BaseException) -> Ending:
        attempt.time_limits.end()  # again, in case an interruption struck the first call
        if attempt.committed and attempt.committed.is_atomic:
            log.warning(
                "job %d raised %r after its transaction; it completes if that has committed",
                attempt.claim.id,
                error,
            )
        result = _judge(attempt, error)
        if result.outcome is not Outcome.FAILED or result.delay is not None:
            return Ending(result, error)
        if isinstance(error, job.give_up_on):
            return Ending(replace(result, outcome=Outcome.BURIED), error)
        runtime = rows.Runtime.of(attempt.claim.payload) or rows.NO_RUNTIME
        backoff = runtime.backoff or job.backoff or self._settings.retry_backoff
        jitter = self._random.uniform(0, self._settings.retry_jitter)
        return Ending(replace(result, delay=retry_delay(backoff, attempt.claim.attempt, jitter)), error)

    def _time_limit(self, attempt: Attempt, own: float | None) -> AbstractContextManager[None]:
        if own is None:
            return attempt.time_limits.limit(self._settings.max_execution_time, Source.SETTING)
        return attempt.time_limits.limit(own, Source.OPTION)

    def _conclude(self, attempt: Attempt, ending: Ending) -> Limit | None:
        """Returns the time limit that the attempt has passed, if what it left running is to be waited for."""
        if os.getpid() != self._pid:
            os._exit(ending.error is not None)  # the job forked, and this is its child
        if not self._supervised:
            return None
        if isinstance(ending.error, JobCancelled) and attempt.stopping():
            return Limit(Source.OPTION, 0, time.monotonic())  # its time was up when it was cancelled
        return attempt.time_limits.passed if isinstance(ending.error, JobTimeout) else None

    def _outlast(
        self,
        attempt: Attempt,
        passed: Limit,
        calls: list[Future[Any]],
        began: float,
        threads: Threads,
    ) -> None:
        """The attempt lasts while any of it runs: its retry must not overlap it, nor its locks be freed."""
        attempt.time_limits.announce(passed)
        leftovers.outlast(threads, self._hooks_work, calls, began)
        attempt.time_limits.announce(None)


def _success(attempt: Attempt, job: Definition) -> Result:
    claim = attempt.claim
    if attempt.committed:
        return attempt.committed
    if attempt.began is None:
        return Result(claim.id, claim.token, Outcome.SKIPPED)
    return Result(
        claim.id, claim.token, Outcome.COMPLETED, output=job.output(attempt.payload, attempt.returned)
    )


def _arguments(attempt: Attempt, job: Definition) -> Arguments:
    claim = attempt.claim
    if claim.batch_is_cancelled:
        raise JobCancelled("its batch was cancelled")
    if claim.payload is None:
        raise _Unreadable("the payload is too large to read; store the data elsewhere and pass its id")
    try:
        attempt.payload = rows.without_reserved_keys(payloads.decode(claim.payload))
    except PayloadError as error:
        raise _Unreadable(error) from None
    try:
        return job.arguments(attempt.payload, claim.types, ignore_unknown=not claim.checked)
    except PayloadError as error:
        if claim.checked:
            raise  # it fitted once, so the code has changed, and another pod's may suit it
        raise _Unreadable(error) from None


def _judge(attempt: Attempt, error: BaseException) -> Result:
    deferred = Result(attempt.claim.id, attempt.claim.token, Outcome.DEFERRED)
    if is_only(error, HandedBack):
        cause = Failure("Checkpoint", "its worker is leaving, and another goes on from its checkpoint")
        return replace(deferred, reason=Reason.CHECKPOINT, failure=cause)
    if isinstance(error, Needless):
        return replace(deferred, outcome=Outcome.SKIPPED)
    if isinstance(error, Prefetched):
        return replace(deferred, reason=error.reason, run_alone=True)
    if isinstance(error, Blocked):
        return replace(deferred, delay=error.delay, reason=error.reason)
    if isinstance(error, Defer):
        try:
            return replace(deferred, delay=checks.delay("Defer", error.seconds), reason=Reason.REQUESTED)
        except UsageError as nonsense:
            error = nonsense
    if isinstance(error, Retry) and error.after is not None:
        try:
            delay = checks.delay("after of Retry", error.after)
            return replace(deferred, outcome=Outcome.FAILED, failure=Failure.of(error), delay=delay)
        except UsageError as nonsense:
            error = nonsense
    if isinstance(error, JobCancelled):
        return replace(deferred, outcome=Outcome.CANCELLED)
    if is_only(error, Interrupted):
        return replace(deferred, failure=Failure("Shutdown", "the worker was told to stop"))
    if isinstance(error, _Unreadable):
        return replace(deferred, outcome=Outcome.BURIED, failure=Failure.of(PayloadError(error)))
    if isinstance(error, Bury) or is_only(error, Unstorable):
        return replace(deferred, outcome=Outcome.BURIED, failure=Failure.of(error))
    place = attempt.blame[1] if attempt.blame and attempt.blame[0] is error else ""
    return replace(deferred, outcome=Outcome.FAILED, failure=Failure.of(error, context=place))
