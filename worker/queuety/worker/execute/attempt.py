"""One attempt at a job, or one call of its `failed()` hook, and what came of it."""

import asyncio
import logging
import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from queuety.backoff import retry_delay
from queuety.errors import JobCancelled, JobTimeout, PayloadError
from queuety.features import encryption
from queuety.jobs import context, failed_hook, payloads, pipeline
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.time_limits import Limit, Source
from queuety.limits.gated import Blocked
from queuety.limits.rates import RateOverride
from queuety.middleware import RateLimited
from queuety.models import Outcome, Reason, Result
from queuety.php import rows
from queuety.pool.context import PoolContext
from queuety.worker.execute import resuming
from queuety.worker.execute.isolation import Isolation
from queuety.worker.execute.leftovers import Leftovers
from queuety.worker.execute.outcomes import Ending, Unreadable, judge, with_effects, without_secrets
from queuety.worker.execute.task_scope import TaskScope

log = logging.getLogger("queuety")

_STOPPING_SECONDS = 0.5

Threads = list[threading.Thread]  # those that were there before an attempt


class AttemptRunner:
    """Each method must be called in a copy of the context variables, which then belong to the attempt."""

    def __init__(self, worker_context: PoolContext) -> None:
        self._context = worker_context
        self._registry = worker_context.registry
        self._settings = worker_context.settings
        self._supervised = worker_context.options.supervised
        self._random = random.Random()  # not the one that a job may seed
        self._pid = os.getpid()
        self._leftovers = Leftovers(after_hooks=self._supervised and bool(self._registry.start_hooks))

    def run(self, attempt: Attempt, job: Definition, scope: TaskScope, threads: Threads) -> Ending:
        began = time.monotonic()
        raised: BaseException | None = None
        try:
            with attempt.environment.on_thread(), Isolation():
                try:
                    context.enter(attempt)
                    ending = Ending(self._run(attempt, job))
                except BaseException as error:
                    raised = error  # whatever the clean-up around the job makes of it
                    raise
                finally:
                    attempt.time_limits.end()
        except BaseException as error:  # also SystemExit: a job does not end its worker
            ending = self._failure(attempt, job, error if raised is None else raised)
            raised = None  # its traceback has this frame
        if attempt.effects or attempt.is_final:
            ending = with_effects(attempt, ending)
        if passed := self._conclude(attempt, ending):
            with _outlasting(attempt, passed):
                self._leftovers.watch(threads, scope.calls_left, began, (ended := threading.Event()).set)
                ended.wait()
        return without_secrets(attempt, ending)

    async def run_on_loop(
        self, attempt: Attempt, job: Definition, scope: TaskScope, threads: Threads
    ) -> Ending:
        """For an async job with no middleware, which needs no thread to wait for it."""
        began = time.monotonic()
        try:
            with Isolation(on_loop=True):
                try:
                    context.enter(attempt)
                    arguments = _arguments(attempt, job)
                    with self._time_limit(attempt, job.timeout):
                        attempt.began = time.monotonic()
                        call: Any = pipeline.run_to_end(partial(job.call, job.build(arguments), arguments))
                        attempt.returned = await scope.run(attempt.environment.on_loop(call))
                    ending = Ending(_success(attempt, job))
                finally:
                    attempt.time_limits.end()
        except BaseException as error:
            ending = self._failure(attempt, job, error)
        if passed := self._conclude(attempt, ending):
            with _outlasting(attempt, passed):
                wake = partial(
                    asyncio.get_running_loop().call_soon_threadsafe, (ended := asyncio.Event()).set
                )
                self._leftovers.watch(threads, scope.calls_left, began, wake)
                while not ended.is_set():
                    with suppress(asyncio.CancelledError):  # by a job that cancels all tasks
                        await ended.wait()
        return without_secrets(attempt, ending)

    def call_failed_hook(self, attempt: Attempt, job: Definition, error: BaseException) -> None:
        claim = attempt.claim
        # The hook's own errors are logged, so what is suppressed is its time limit or an exit.
        with suppress(BaseException), attempt.environment.on_thread(), Isolation():
            context.enter(attempt)
            with self._time_limit(attempt, None):
                failed_hook.call(job, claim.id, claim.nonce, claim.payload, claim.types, error)
        attempt.time_limits.end()

    def _run(self, attempt: Attempt, job: Definition) -> Result:
        claim = attempt.claim
        if resuming.may_resume(claim, job) and (done := resuming.resume(attempt)):
            return done
        arguments = _arguments(attempt, job)
        if claim.is_durable and attempt.steps:
            attempt.keep_waits(attempt.steps).resume()
        runtime = rows.Runtime.of(claim.payload) or rows.NO_RUNTIME
        outer = self._registry.middleware_around(job)
        if claim.overriding_rate:
            outer = (RateOverride(claim.overriding_rate, (*outer, *job.fixed_middleware)), *outer)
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
        ending = judge(attempt, job, error)
        if ending.result.reason is Reason.ENCRYPTION:
            delay = self._context.note_missing_key(encryption.problem(job.name, ending.error))
            return Ending(replace(ending.result, delay=delay))
        if ending.result.outcome is not Outcome.FAILED or ending.result.delay is not None:
            return ending
        runtime = rows.Runtime.of(attempt.claim.payload) or rows.NO_RUNTIME
        backoff = runtime.backoff or job.backoff or self._settings.retry_backoff
        jitter = self._random.uniform(0, self._settings.retry_jitter)
        delay = retry_delay(backoff, attempt.claim.attempt, jitter)
        return Ending(replace(ending.result, delay=delay), ending.error)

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
        if attempt.time_limits.was_cancelled or (ending.raised(JobCancelled) and attempt.stopping()):
            return Limit(Source.OPTION, 0, time.monotonic())  # its time was up when it was cancelled
        return attempt.time_limits.passed if ending.raised(JobTimeout) else None


@contextmanager
def _outlasting(attempt: Attempt, passed: Limit) -> Iterator[None]:
    """The attempt lasts while any of it runs: its retry must not overlap it, nor its locks be freed."""
    attempt.time_limits.announce(passed)
    yield
    attempt.time_limits.announce(None)


def _success(attempt: Attempt, job: Definition) -> Result:
    claim = attempt.claim
    if attempt.committed:
        return attempt.committed
    if attempt.waits and (waiting := attempt.waits.result):
        return waiting
    if attempt.began is None:
        return Result(claim.id, claim.token, Outcome.SKIPPED)
    return Result(claim.id, claim.token, Outcome.COMPLETED, output=pipeline.output_of(attempt, job))


def _arguments(attempt: Attempt, job: Definition) -> Arguments:
    claim = attempt.claim
    if claim.is_called_off:
        raise JobCancelled("its batch, its parent or its tag was cancelled")
    if claim.is_still_stopping:
        raise Blocked(Reason.STOPPING, _STOPPING_SECONDS)
    if claim.payload is None:
        raise Unreadable("the payload is too large to read; store the data elsewhere and pass its id")
    try:
        text, types = attempt.cipher.payload_of(claim.payload, claim.types)
        attempt.payload = rows.without_reserved_keys(payloads.decode(text))
        attempt.payload_text = text
    except PayloadError as error:
        raise Unreadable(error) from None
    try:
        attempt.arguments = job.arguments(attempt.payload, types, ignore_unknown=not claim.checked)
        return attempt.arguments
    except PayloadError as error:
        if claim.checked:
            raise  # it fitted once, so the code has changed, and another pod's may suit it
        raise Unreadable(error) from None
