"""The follow-up of a task that did not see its end. It does what Celery's main process would."""

import json
import logging
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.backends.base import Backend, DisabledBackend
from celery.canvas import maybe_signature
from celery.exceptions import ChordError, NotRegistered, TaskRevokedError, TimeLimitExceeded, WorkerLostError
from kombu import serialization

from queuety.contrib.celery import canvas, chords, tracing
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message, from_text, key
from queuety.contrib.celery.runs import Run
from queuety.contrib.celery.task_job import ENDED, JOIN
from queuety.errors import Defer, JobTimeout
from queuety.features.follow_ups import End, Fate
from queuety.features.follow_ups.service import UNKNOWN
from queuety.features.steps import sql as steps
from queuety.features.tags import sql as tags
from queuety.jobs import context
from queuety.jobs.definition import Definition, Needless
from queuety.jobs.payloads import Payload
from queuety.jobs.sql import stopping, table
from queuety.models import UNFINISHED, JobStatus

log = logging.getLogger("queuety")

_UNLOCK = "celery.chord_unlock"  # it joins a chord on a backend that counts no parts
_STOPPING_SECONDS = 0.25
_BACKOFF = (1, 2, 5, 15, 60)


class EndingJob(Definition):
    def __init__(self, host: Host) -> None:
        def ended() -> None:
            _Ending(host).report()

        super().__init__(ended, {"name": ENDED, "max_attempts": 10, "backoff": _BACKOFF}, built_in=True)

    def arguments(self, payload: Payload, types: str | None, *, ignore_unknown: bool) -> dict[str, Any]:
        return {}


class _Ending:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._attempt = context.attempt()
        self._end = End.of(self._attempt.claim.metadata)
        self._run = Run()
        self._is_requeued = False

    def report(self) -> None:
        self._require_ended()
        run = self._run
        with run.holding():
            try:
                self._report()
            except Exception as error:
                if not tracing.arose_in(error, Backend._call_task_errbacks):
                    raise
                log.exception("an errback of task %s raised an error", self._end.handler)
        run.end()

    def _require_ended(self) -> None:
        end = self._end
        dropped = Message.of(self._attempt.payload) if end.fate is Fate.DUPLICATE else None
        if dropped and end.job_id in self._attempt.transact(lambda db: tags.jobs_with(db, [key(dropped.id)])):
            raise Needless  # the job that stands for it has the same id
        if end.fate in (Fate.DUPLICATE, Fate.DELETED):
            return
        status, is_stopping = self._attempt.transact(
            lambda db: (table.status(db, end.job_id), stopping.among(db, [end.job_id]))
        )
        has_completed = status == JobStatus.COMPLETED and end.fate not in (Fate.COMPLETED, Fate.SKIPPED)
        if status in UNFINISHED or has_completed:
            raise Needless  # a person has retried it
        if is_stopping:  # and may yet store a state
            raise Defer(_STOPPING_SECONDS)

    def _report(self) -> None:
        host, end, payload = self._host, self._end, self._attempt.payload
        message, known = Message.of(payload), host.app._registry.find(end.handler)
        task = getattr(known, "task", None) or _stand_in(host, end.handler)
        if message is None:
            self._tell(tracing.request_by_name(host, task, payload, end.job_id, end.nonce))
            return
        try:
            request = tracing.request_for(host, task, message)
        except Exception as error:  # of the serializer, as it was for the task itself
            _fail_unread(task, message, error)
        else:
            self._tell(request)

    def _tell(self, request: Any) -> None:
        end = self._end
        request.on_reject = self._on_reject
        if request.type in (JOIN, _UNLOCK):
            self._fail_chord(request)
        elif end.fate not in (Fate.BURIED, Fate.COMPLETED):
            self._revoke(request)
        elif not (self._go_on_from_commit(request) or self._go_on_from_backend(request)):
            self._fail(request)

    def _revoke(self, request: Any) -> None:
        end = self._end
        reason = {
            Fate.CANCELLED: "terminated" if end.was_running else "revoked",
            Fate.DUPLICATE: f"duplicate: {end.message}",
        }.get(end.fate, str(end.fate))
        terminated = end.fate is Fate.CANCELLED and end.was_running
        request._announce_revoked(reason, terminated, None, end.fate is Fate.EXPIRED)
        tracing.abandon_chain(request, TaskRevokedError(reason), states.REVOKED)

    def _fail(self, request: Any) -> None:
        end = self._end
        limit = request.time_limits[0] or request.task.time_limit
        if end.kind == UNKNOWN:
            error = NotRegistered(request.type)
            signals.task_unknown.send(
                self._host.consumer, message=request.message, exc=error, name=request.type, id=request.id
            )
            tracing.fail(request, error)
        elif end.kind == JobTimeout.__name__ and limit:
            error = TimeLimitExceeded(limit)
            request.on_timeout(False, limit)
        else:
            error = WorkerLostError(f"{end.kind}: {end.message}" if end.kind else "its result was not saved")
            request.on_failure(_info_of(error))
            if self._is_requeued:  # its attempts are used up
                tracing.fail(request, error)
            if str(request.id) in self._run.held_ids:  # by `retry_on_worker_lost`
                return
        tracing.abandon_chain(request, error, states.FAILURE)

    def _fail_chord(self, request: Any) -> None:
        try:
            raise ChordError(
                f"the job that joins the chord was {self._end.fate}. {self._end.message}".strip()
            )
        except ChordError as error:
            given = request.args[1] if request.type == _UNLOCK else request.kwargs["callback"]
            callback = maybe_signature(given, app=self._host.celery)
            chords.fail(request.task.backend, callback, error)

    def _go_on_from_commit(self, request: Any) -> bool:
        """For an atomic task whose worker died after its commit."""
        outputs = self._attempt.transact(lambda db: steps.committed_output(db, self._end.job_id))
        for output in filter(None, outputs):
            if (stored := json.loads(self._attempt.cipher.read(output))) is True:
                tracing.after_ignore(request)
            elif stored:  # or it has replaced itself
                text, kind, encoding = stored
                _succeed(
                    self._run, request, serialization.loads(from_text(text), kind, encoding, accept=[kind])
                )
            return True
        return False

    def _go_on_from_backend(self, request: Any) -> bool:
        """Another backend has its result as soon as it returns. A chord's member has sent what follows it."""
        backend = request.task.backend
        if isinstance(backend, DisabledBackend) or getattr(backend, "counts_a_part_once", False):
            return False
        if backend.get_state(request.id) != states.SUCCESS:
            return False
        if not request.chord:
            _succeed(self._run, request, backend.get_result(request.id))
        return True

    def _on_reject(self, _log: object, _errors: object, requeue: bool) -> None:
        self._is_requeued = requeue


def _succeed(run: Run, request: Any, returned: object) -> None:
    own, app = request._context, request.app
    lineage = {"parent_id": request.id, "root_id": own.root_id or request.id}
    try:
        with run.holding():
            for callback in own.callbacks or ():
                maybe_signature(callback, app=app).apply_async((returned,), **lineage)
            if own.chain:
                following = maybe_signature(own.chain[-1], app=app)
                following.apply_async((returned,), chain=own.chain[:-1], **lineage)
            request.task.backend.mark_as_done(request.id, returned, own, not request.ignore_result)
    except Exception as error:  # the tracer would have failed the task too
        tracing.fail(request, error)
        tracing.abandon_chain(request, error, states.FAILURE)


def _fail_unread(task: Any, message: Message, error: Exception) -> None:
    """Its body has what follows it, and the headers only its id."""
    task.backend.mark_as_failure(message.id, error, request=Context(message.headers))
    waiting = ({"options": {"task_id": task_id}} for task_id in message.waiting)
    canvas.abandon(task.backend, waiting, error, states.FAILURE)


def _stand_in(host: Host, name: str) -> Any:
    """For a task that this worker lacks."""
    task = type("UnknownTask", (host.celery.Task,), {"name": name})()
    task.bind(host.celery)
    return task


def _info_of(error: BaseException) -> Any:
    try:
        raise error
    except BaseException:
        return ExceptionInfo()
