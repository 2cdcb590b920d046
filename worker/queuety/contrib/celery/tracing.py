"""Running a task through Celery's own request and tracer, and saying what has come of it."""

import functools
import json
import logging
import math
import os
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import copy
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import celery
from celery import signals, states
from celery.app import trace
from celery.backends.base import DisabledBackend
from celery.exceptions import Ignore, SoftTimeLimitExceeded, TaskRevokedError
from celery.utils.imports import symbol_by_name
from celery.worker import state as worker_state
from celery.worker import strategy
from kombu import serialization
from kombu.exceptions import EncodeError
from msgspec.structs import replace

from queuety.contrib.celery import canvas
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message, as_text, within_limit
from queuety.contrib.celery.runs import Run
from queuety.errors import Bury, JobCancelled, JobTimeout
from queuety.jobs import context, pipeline
from queuety.jobs.definition import Definition
from queuety.jobs.error_masking import masker_for
from queuety.jobs.payloads.masking import MASK
from queuety.jobs.time_limits import CANCELLED, Source
from queuety.models import Failure, Outcome, Reason, Result

if TYPE_CHECKING:
    from queuety.contrib.celery.task_job import TaskJob

_KILL_SECONDS = 1  # after a hard limit that the task has swallowed, or cannot get
_FAILS_A_REJECTED_TASK = celery.VERSION >= (5, 7)
_UNENDED = (states.PENDING, states.STARTED, states.RETRY)
_QUOTED = ("args", "kwargs", "exc", "traceback", "return_value")
_IGNORED, _REPLACED = object(), object()


class _HardLimit(BaseException):
    """Celery would kill the process, so neither `except Exception` nor the tracer gets this."""


class _Terminated(BaseException):
    """Likewise."""


def request_for(host: Host, task: Any, message: Message, **more: Any) -> Any:
    """It raises what the serializer does, as for one that the app does not accept."""
    opened = message.opened(host.accept)
    kind = symbol_by_name(task.Request)
    utc = host.celery.uses_utc_timezone()
    return kind(opened, app=host.celery, hostname=host.hostname, task=task, utc=utc, **more)


def request_by_name(host: Host, task: Any, kwargs: dict[str, Any], job_id: int, nonce: int) -> Any:
    """For a job that has no message, since Queuety has dispatched it: by a schedule, a batch or a command."""
    task_id = str(uuid.UUID(int=nonce << 64 | job_id))
    headers, properties, body, _ = host.celery.amqp.as_task_v2(task_id, task.name, (), kwargs)
    headers["ignore_result"] = task.ignore_result
    properties["delivery_info"] = {"exchange": "", "routing_key": context.attempt().claim.queue}
    return request_for(host, task, Message("", None, None, headers, properties), body=body, decoded=True)


def receive(host: Host, task: Any, message: Message) -> Any:
    """Before the job's middleware, which needs its arguments."""
    if context.attempt().claim.attempt > 1:
        message.properties.setdefault("delivery_info", {})["redelivered"] = True
    return Run(request_for(host, task, message)).request


def run(host: Host, task: Any, job: "TaskJob", arguments: dict[str, Any]) -> object:
    attempt = context.attempt()
    if attempt.is_final:
        raise Bury("a middleware has called the task again, after its end was told")
    attempt.effects = attempt.conclusion = None  # a middleware may call it again
    received, claim = Run.current(), attempt.claim
    if received and received.attempt is attempt:
        request = received.request
    else:
        request = request_by_name(host, task, arguments, claim.id, claim.nonce)
    running = Run(request)
    try:
        return _Trace(host, task, job, running).run()
    except (JobCancelled, JobTimeout) as error:
        if attempt.effects is None:  # Celery would have killed it, and its follow-up says so
            outcome = Outcome.CANCELLED if isinstance(error, JobCancelled) else Outcome.BURIED
            failure = Failure.of(error) if outcome is Outcome.BURIED else None
            attempt.conclusion, attempt.is_final = (
                Result(claim.id, claim.token, outcome, failure=failure),
                True,
            )
        raise
    finally:
        attempt.is_final |= bool(attempt.effects) and _has_told_its_canvas(request)
        running.holds_back = False
        worker_state.task_ready(request)


class _Trace:
    def __init__(self, host: Host, task: Any, job: "TaskJob", running: Run) -> None:
        self._host, self._task, self._job, self._running = host, task, job, running
        self._request = running.request
        self._is_requeued = False

    def run(self) -> object:
        request, running = self._request, self._running
        request.on_reject = self._on_reject
        for logger in strategy.logger, trace.logger:
            logger.addFilter(_mask_secrets)
        if strategy.logger.isEnabledFor(logging.INFO):
            about = {"id": request.id, "name": request.name, "eta": request.eta}
            about |= {"args": request.argsrepr, "kwargs": request.kwargsrepr}
            strategy.logger.info(trace.LOG_RECEIVED, about, extra={"data": about})
        if request.expires and self._revoke_if_expired():
            self._conclude(Outcome.EXPIRED)
            return None
        signals.task_received.send(sender=self._host.consumer, request=request)
        request.on_accepted(os.getpid(), time.monotonic())
        returned, info, seconds, shown = self._trace()
        running.holds_back = _may_hold_back(running)
        with suppress(MemoryError):  # the task's, which it raises again
            request.on_success((True, returned, seconds) if info else (False, shown, seconds))
        if info is None:
            self._end()
            return returned
        self._after_error(info.state, info.retval)
        return None

    def _trace(self) -> Any:
        request, task, limits = self._request, self._task, self._running.attempt.time_limits
        if (tracer := self._host.tracers.get(task)) is None:
            tracer = self._host.tracers[task] = _build_tracer(self._host, task, self._job)
        hard, soft = request.time_limits
        hard, soft = float(hard or task.time_limit or 0), float(soft or task.soft_time_limit or 0)
        fields = {**vars(request._context), "is_eager": False}
        fields["chain"] = copy(request._context.chain)  # Celery 5.5 pops the next step, even if sending fails
        limits.cancel_raises = _Terminated
        try:
            with (
                limits.limit(hard, Source.OPTION, _HardLimit, _KILL_SECONDS),
                limits.limit(soft, Source.OPTION, SoftTimeLimitExceeded, math.inf),
            ):
                return tracer(request.id, request.args, request.kwargs, fields)
        except _Terminated:
            raise JobCancelled(CANCELLED) from None
        except SystemExit as error:  # which would otherwise count as a return
            raise Bury(f"the task called sys.exit({error.code!r})") from error
        finally:
            limits.cancel_raises = JobCancelled

    def _revoke_if_expired(self) -> bool:
        request = self._request
        if request.eta and request.expires <= request.eta:  # whatever this machine's clock says
            request.expires = min(request.expires, datetime.now(UTC))
        with self._running.holding() if _may_hold_back(self._running) else nullcontext():
            if not request.revoked():
                return False
            worker_state.revoked.discard(request.id)
            abandon_chain(request, TaskRevokedError("expired"), states.REVOKED)
        return True

    def _after_error(self, state: str, error: Any) -> None:
        running = self._running
        if state == states.IGNORED:
            if not (running.is_replaced or running.effects.rewrite):
                after_ignore(self._request)
            self._end()
        elif running.has_succeeded:  # and then a hook has failed
            self._end()
        elif state == states.RETRY and error.sig is not None:
            self._end(error.exc or error)
            if error.exc:
                raise error.exc  # for the middleware
        elif self._is_requeued:
            running.effects.rewrite = self._job.redelivery(running.attempt)
            self._end(error)
        else:
            self._after_failure(state, error)

    def _after_failure(self, state: str, error: Any) -> None:
        request = self._request
        is_marked = state == states.FAILURE or (
            state == states.REJECTED and _FAILS_A_REJECTED_TASK and not error.requeue
        )
        if not is_marked:
            fail(request, error)
        abandon_chain(request, error, states.FAILURE)
        if not (self._running.effects.rewrite or isinstance(error, tuple(self._task.throws or ()))):
            self._conclude(Outcome.BURIED, Failure.of(error))
            raise error  # for the middleware
        self._end(error)

    def _on_reject(self, _log: object, _errors: object, requeue: bool) -> None:
        self._is_requeued = requeue

    def _end(self, cause: BaseException | None = None) -> None:
        """The job is completed, unless a retry has rewritten it."""
        attempt, effects = self._running.attempt, self._running.effects
        if effects.rewrite and attempt.committed:  # an atomic job's row never runs again
            effects.jobs.append(effects.rewrite)
            effects.rewrite = None
        if effects.rewrite:
            self._conclude(
                Outcome.DEFERRED, Failure.of(cause) if cause else Failure("Retry", "it asked for it")
            )
        else:
            self._running.end()

    def _conclude(self, outcome: Outcome, failure: Failure | None = None) -> None:
        claim = self._running.attempt.claim
        result = Result(claim.id, claim.token, outcome, failure=failure)
        self._running.end(replace(result, reason=Reason.REQUESTED) if outcome is Outcome.DEFERRED else result)


class _Info(trace.TraceInfo):  # type: ignore[misc]
    """A task that fails after its body has returned must leave none of its next steps behind."""

    def handle_failure(self, task: Any, *args: object, **kwargs: object) -> object:
        if (running := _own_run(task)) and running.after_body:
            if arose_in(self.retval, task.on_success, task.after_return):
                running.has_succeeded = True
            else:
                running.roll_back(running.after_body)
        return super().handle_failure(task, *args, **kwargs)


def _mask_secrets(record: logging.LogRecord) -> bool:
    """A filter for Celery's lines, which quote a task's arguments and its error."""
    running, about = Run.current(), record.args
    if running and isinstance(about, dict) and ("exc" in about or MASK in str(running.attempt.payload)):
        mask = masker_for(running.attempt)
        about |= {name: mask(str(about[name])) for name in _QUOTED if name in about}
        if record.exc_info:
            record.exc_text = mask(logging.Formatter().formatException(record.exc_info))
    return True


def arose_in(error: BaseException, *functions: Callable[..., object]) -> bool:
    codes = {getattr(each, "__code__", None) for each in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def fail(request: Any, error: BaseException) -> None:
    """Where Celery would leave the task with no final state."""
    request.task.backend.mark_as_failure(
        request.id, error, request=request._context, store_result=request.store_errors
    )


def abandon_chain(request: Any, error: BaseException, state: str) -> None:
    canvas.abandon(request.task.backend, request._context.chain or (), error, state)


def after_ignore(request: Any) -> None:
    """A state that the task has stored by itself stays. Those who wait for it are let go."""
    backend = request.task.backend
    if isinstance(backend, DisabledBackend):
        return
    state, error = backend.get_state(request.id), TaskRevokedError("ignored")
    if state in _UNENDED and request.store_errors:
        backend.store_result(request.id, error, states.REVOKED, request=request._context)
    if request.chord:
        own = (state, backend.get_result(request.id)) if state in states.READY_STATES else None
        backend.on_chord_part_return(request._context, *(own or (states.REVOKED, error)))
    abandon_chain(request, error, states.REVOKED)


def as_committed(host: Host, task: Any, returned: object) -> str:
    """What an atomic task's transaction stores, so that its next step follows even if its worker dies."""
    if returned is _IGNORED or returned is _REPLACED:
        return json.dumps(returned is _IGNORED)
    try:
        kind, encoding, data = serialization.dumps(returned, host.celery.conf.result_serializer)
    except EncodeError:
        if not task.ignore_result:
            raise
        return as_committed(host, task, None)
    return within_limit(json.dumps([as_text(data), kind, encoding]), f"the result of task {task.name}")


def _may_hold_back(running: Run) -> bool:
    """Another backend counts a chord's part at once, and its last count must not go without the callback."""
    request = running.request
    return not request.chord or getattr(request.task.backend, "counts_a_part_once", False)


def _has_told_its_canvas(request: Any) -> bool:
    """Another backend has a task's end at once, and those that wait for it act on that."""
    backend, own = request.task.backend, request._context
    is_other = not (isinstance(backend, DisabledBackend) or getattr(backend, "counts_a_part_once", False))
    return is_other and bool(own.chord or own.chain or own.callbacks)


def _build_tracer(host: Host, task: Any, job: Definition) -> Any:
    """Through its module, and as late as this, since Sentry patches it in a worker's start."""
    if not hasattr(task.run, "marks_the_body"):
        task.run = _as_body(task, task.run, job)
        task.on_replace = _as_replacement(task, task.on_replace, job)
    return trace.build_tracer(task.name, task, host.celery.loader, host.hostname, Info=_Info, app=host.celery)


def _own_run(task: Any) -> Run | None:
    running = Run.current()
    return running if running and running.request and running.request.task is task else None


def _as_body(task: Any, function: Callable[..., object], job: Definition) -> Callable[..., object]:
    """Celery has no signal for the end of a task's body."""

    @functools.wraps(function)
    def body(*args: object, **kwargs: object) -> object:
        if not (running := _own_run(task)) or running.is_in_body:
            return function(*args, **kwargs)
        running.is_in_body, running.holds_back = True, False
        call = functools.partial(function, *args, **kwargs)
        try:
            returned = _atomically(running, job, call) if job.atomic else call()
            running.after_body = running.savepoint()
            return returned
        finally:
            running.attempt.time_limits.lift_soft()
            running.is_in_body, running.holds_back = False, _may_hold_back(running)

    vars(body)["marks_the_body"] = True
    return body


def _atomically(running: Run, job: Definition, call: Callable[[], object]) -> object:
    """`Ignore` is no failure, and so commits. With it a task ends that has replaced itself."""
    ignored = []

    def to_commit() -> object:
        try:
            return call()
        except Ignore as error:
            ignored.append(error)
            return _REPLACED if running.is_replaced else _IGNORED

    returned = pipeline.atomically(running.attempt, job, to_commit)
    if ignored:
        raise ignored[0]
    return returned


def _as_replacement(task: Any, function: Callable[..., object], job: Definition) -> Callable[..., object]:
    """It raises `Ignore`, which would roll its own messages back in a transaction of the task's."""

    def on_replace(*args: object, **kwargs: object) -> object:
        if not (running := _own_run(task)) or task.request.is_eager:
            return function(*args, **kwargs)
        try:
            with nullcontext() if job.atomic else running.holding():
                return function(*args, **kwargs)
        except Ignore:
            running.is_replaced = True
            raise

    return on_replace
