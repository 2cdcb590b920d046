"""The job that runs a task, and sends Django's signals for it."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.db import transaction
from django.dispatch import Signal

from queuety import checks
from queuety.contrib.django.project import app
from queuety.contrib.django.tasks_api import result_ids, results, sql
from queuety.contrib.django.tasks_api.api import Status, Task, TaskContext, TaskResult, signals
from queuety.contrib.django.tasks_api.calls import Call, as_json, for_django, level
from queuety.contrib.django.tasks_api.task_options import read_backend, read_unique
from queuety.errors import Bury, PayloadError, Unstorable, UsageError
from queuety.jobs import context, payloads
from queuety.jobs.context import Attempt
from queuety.jobs.payloads.returns import MAX_RESULT_BYTES


class TaskJob:
    def __init__(self, task: Task) -> None:
        self.task = task
        backend = task.get_backend()
        self.is_atomic = backend.options.get("ATOMIC") is True
        app.job(
            self._run_async if inspect.iscoroutinefunction(task.func) else self._run,
            name=task.module_path,
            queue=task.queue_name,
            priority=level(task.priority),
            max_attempts=_max_attempts(task),  # for a schedule; `enqueue` gives that of the backend it uses
            store_result=True,
            atomic=self.is_atomic,
            encrypted=bool(backend.options.get("ENCRYPTED")),
            failed=self._failed,
        )
        if definition := app._registry.find(task.module_path):
            definition.readers += read_backend, partial(read_unique, task)

    def _run(self, **payload: Any) -> Any:
        result = self._running(context.attempt(), payload)
        sender = type(result.task.get_backend())
        signals.task_started.send(sender, task_result=result)
        # The work is done, whatever they raise. An atomic task's is done only once it has committed.
        announce = partial(signals.task_finished.send_robust, sender, task_result=result)
        if self.is_atomic:
            transaction.on_commit(announce, using=app._alias)  # ahead of the task's own, which may raise
        _succeed(result, self._call(result))
        if not self.is_atomic:
            announce()
        return result.return_value

    async def _run_async(self, **payload: Any) -> Any:
        attempt = context.attempt()
        if self._needs_the_log(attempt):
            result = await asyncio.to_thread(self._running, attempt, payload)
        else:
            result = self._running(attempt, payload)
        sender = type(result.task.get_backend())
        await _from_the_loop(signals.task_started, signals.task_started.send, sender, result)
        _succeed(result, await self._call(result))
        await _from_the_loop(signals.task_finished, signals.task_finished.send_robust, sender, result)
        return result.return_value

    def _failed(self, error: BaseException) -> None:
        """Called once for each burial, also after a crash or by a person's word."""
        job_id = context.attempt().buried_id
        if stored := app._database.run(lambda db: results.read(db, job_id)):
            result = results.of_stored(self.task, results.id_of(job_id, stored[0]), stored)
            try:
                raise error
            except BaseException:  # receivers find it in sys.exc_info()
                signals.task_finished.send_robust(type(result.task.get_backend()), task_result=result)

    def _needs_the_log(self, attempt: Attempt) -> bool:
        """A job that a person has retried is at attempt 1 again. Only a context is worth that read."""
        return attempt.backend is not None and (attempt.claim.attempt > 1 or self.task.takes_context)

    def _running(self, attempt: Attempt, payload: payloads.Payload) -> TaskResult:
        claim, now = attempt.claim, datetime.now(UTC)
        try:
            call = Call.from_payload(payload)
        except PayloadError as error:
            raise Bury(str(error)) from None
        log = attempt.transact(lambda db: sql.logged(db, claim.id)) if self._needs_the_log(attempt) else ()
        history = results.History.of(call, now - timedelta(seconds=claim.waited), log)
        history.count_up_to(claim.attempt - 1)
        history.start(attempt.worker, now)
        return history.result(self.task, result_ids.of(claim.id, call, claim.nonce), call, Status.RUNNING)

    def _call(self, result: TaskResult) -> Any:
        first = [TaskContext(task_result=result)] if self.task.takes_context else []
        return self.task.func(*first, *result.args, **result.kwargs)


def _max_attempts(task: Task) -> int:
    with suppress(UsageError):  # the system check reports it
        return checks.max_attempts(task.get_backend().options.get("MAX_ATTEMPTS", 1))
    return 1


def _succeed(result: TaskResult, returned: object) -> None:
    """A value that cannot be stored is found before the signal would announce a success."""
    value = as_json(returned)
    try:
        payloads.encode_value(value, "result", MAX_RESULT_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    finished_at = for_django(datetime.now(UTC))
    for name, changed in {
        "_return_value": value,
        "status": Status.SUCCESSFUL,
        "finished_at": finished_at,
    }.items():
        object.__setattr__(result, name, changed)  # as Django's own backends do


async def _from_the_loop(
    signal: Signal, send: Callable[..., object], sender: type, result: TaskResult
) -> None:
    """A receiver may use the ORM, and so needs a thread. Django's own only logs."""
    if len(signal.receivers) > 1:
        await sync_to_async(send)(sender, task_result=result)
    else:
        send(sender, task_result=result)
