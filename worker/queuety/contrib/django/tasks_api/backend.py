"""The backend that `settings.TASKS` names."""

import copy
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from django.apps import apps

from queuety import checks
from queuety.contrib.django.project import app
from queuety.contrib.django.tasks_api import result_ids, results
from queuety.contrib.django.tasks_api.api import (
    BaseTaskBackend,
    InvalidTask,
    Status,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
)
from queuety.contrib.django.tasks_api.calls import Call
from queuety.contrib.django.tasks_api.known_tasks import known_tasks
from queuety.contrib.django.tasks_api.task_options import options_of
from queuety.errors import UsageError


class Backend(BaseTaskBackend):
    """Enqueues in the current transaction. A task runs once, unless OPTIONS has MAX_ATTEMPTS.

    With the option ATOMIC, each task of this backend is an atomic job, and with ENCRYPTED an encrypted one.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task) -> None:
        """Django calls this for each task that is defined, which is how a worker comes to know it."""
        validator = self
        if not apps.ready:
            # An unknown queue in a tasks.py would stop every command. The system check reports it instead.
            validator = copy.copy(self)
            validator.queues = set()
        super(Backend, validator).validate_task(task)
        try:
            checks.queue(task.queue_name)
            known_tasks.add(task)
            if self.options.get("ATOMIC") and not known_tasks.is_atomic(task):
                raise UsageError(
                    f"the task {task.module_path} is not defined as atomic, so using() cannot send it to an"
                    f" ATOMIC backend; write @task(backend={self.alias!r})"
                )
        except UsageError as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:  # type: ignore[override]
        self.validate_task(task)
        call = Call.of(task, self.alias, args, kwargs)
        job_id = app.dispatch(task.module_path, call.payload(), **options_of(task, self))
        result_id = result_ids.of(job_id, call, nonce=0)
        result = results.History.of(call, datetime.now(UTC)).result(task, result_id, call, Status.READY)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        given = result_ids.parse(result_id)
        stored = results.read_in_callers_transaction(int(given)) if given else None
        if given and stored and results.is_found_by(given, stored[0]) and (task := _task_of(stored)):
            return results.of_stored(task, given, stored)
        raise TaskResultDoesNotExist(result_id)

    def get_result_of_job(self, job_id: int) -> TaskResult:
        """For a task that a schedule or `app.dispatch` has stored. Anyone can guess a job's id."""
        stored = results.read_in_callers_transaction(job_id := checks.job_id(job_id))
        if stored and (task := _task_of(stored)):
            return results.of_stored(task, results.id_of(job_id, stored[0]), stored)
        raise TaskResultDoesNotExist(job_id)


def _task_of(stored: results.Stored) -> Task | None:
    if task := known_tasks.find(stored[0].handler):
        return task
    app._modules.import_third_parties()
    return known_tasks.find(stored[0].handler)
