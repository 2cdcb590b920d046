"""A job's row and log as Django's TaskResult."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from secrets import compare_digest

import msgspec

from queuety.contrib.django.project import app
from queuety.contrib.django.tasks_api import result_ids, sql
from queuety.contrib.django.tasks_api.api import Status, Task, TaskError, TaskResult
from queuety.contrib.django.tasks_api.calls import Call, for_django
from queuety.contrib.django.tasks_api.result_ids import ResultId
from queuety.contrib.django.tasks_api.sql import JobState, LoggedAttempt
from queuety.db.session import Session
from queuety.errors import JobCancelled, JobFailed, PayloadError
from queuety.jobs import payloads
from queuety.models import JobStatus

_STATUSES: dict[str, Status] = {
    JobStatus.PENDING: Status.READY,
    JobStatus.PROCESSING: Status.RUNNING,
    JobStatus.COMPLETED: Status.SUCCESSFUL,
}

Stored = tuple[JobState, Sequence[LoggedAttempt]]


@dataclass(slots=True)
class History:
    """The attempts at a task so far. Its clock never runs backwards, though the log has whole seconds."""

    enqueued_at: datetime
    clock: datetime
    starts: list[datetime] = field(default_factory=list)
    worker_ids: list[str] = field(default_factory=list)
    errors: list[TaskError] = field(default_factory=list)

    @classmethod
    def of(cls, call: Call, created_at: datetime, log: Sequence[LoggedAttempt] = ()) -> "History":
        """The failures in the log. The attempt that succeeds, or still runs, is in the row."""
        history = cls(call.enqueued_at or created_at, call.enqueued_at or created_at)
        for attempt in log:
            if attempt.worker:
                began = attempt.ended_at - timedelta(seconds=attempt.seconds)
                history.start(attempt.worker, max(began, min(call.run_after or began, attempt.ended_at)))
                history.clock += timedelta(seconds=attempt.seconds)
            if attempt.error_class:
                history.errors.append(_error_of(attempt))
        return history

    def start(self, worker: str, moment: datetime) -> None:
        self.clock = max(self.clock, moment)
        self.starts.append(self.clock)
        self.worker_ids.append(worker)

    def count_up_to(self, attempts: int) -> None:
        """Make up for attempts that have left the log."""
        while len(self.worker_ids) < attempts:
            self.start("unknown", self.clock)

    def result(self, task: Task, result_id: str, call: Call, status: Status) -> TaskResult:
        task = call.applied_to(task)
        return TaskResult(
            task=task,
            id=result_id,
            status=status,
            enqueued_at=for_django(self.enqueued_at),
            started_at=for_django(self.starts[0] if self.starts else None),
            last_attempted_at=for_django(self.starts[-1] if self.starts else None),
            finished_at=for_django(self.clock if status in (Status.SUCCESSFUL, Status.FAILED) else None),
            args=call.args,
            kwargs=call.kwargs,
            backend=task.backend,
            errors=self.errors,
            worker_ids=self.worker_ids,
        )


def read(db: Session, job_id: int) -> Stored | None:
    """The row is read before and after the log, until it stands still, so that the two agree."""
    state = sql.state(db, job_id)
    if state and state.status == JobStatus.PENDING and not state.claimed_at:
        return state, ()
    while state:
        log = sql.logged(db, job_id)
        before, state = state, sql.state(db, job_id)
        if state == before:
            return before, log
    return None


def read_in_callers_transaction(job_id: int) -> Stored | None:
    """Through Django's connection, so that a task is found in the transaction that has enqueued it."""
    dispatcher = app._dispatcher
    if dispatcher.recorder:
        return None
    # Outside a transaction this reads on a connection of ours, which follows the primary.
    return dispatcher.write(dispatcher.connection(None), lambda db: read(db, job_id), atomic=True)


def id_of(job_id: int, state: JobState) -> ResultId:
    return result_ids.of(job_id, _call_of(state), int(state.nonce))


def is_found_by(given: ResultId, state: JobState) -> bool:
    if given.isdecimal():
        return bool(state.lacks_nonce)
    return compare_digest(given.encode(), id_of(int(given), state).encode())


def of_stored(task: Task, result_id: ResultId, stored: Stored) -> TaskResult:
    state, log = stored
    call = _call_of(state)
    status = _STATUSES.get(state.status, Status.FAILED)
    history = History.of(call, state.created_at, log)
    if state.worker and state.claimed_at and status is not Status.READY:
        # The row has the last start to the microsecond. The log has it too if the job was buried for it.
        if state.status == JobStatus.BURIED and log and log[-1].worker:
            history = History.of(call, state.created_at, log[:-1])
            history.errors.append(_error_of(log[-1]))
        history.count_up_to(state.attempts - 1)
        history.start(state.worker, state.claimed_at)
        history.clock += timedelta(seconds=log[-1].seconds if log else 0)
    history.count_up_to(state.attempts)
    history.clock = max(history.clock, state.ended_at or history.clock)
    if state.status == JobStatus.CANCELLED:
        history.errors.append(_error(JobCancelled, state.error or "the job was cancelled"))
    elif status is Status.FAILED and not history.errors:
        history.errors.append(_error(JobFailed, state.error or "the job was buried"))
    result = history.result(task, result_id, call, status)
    if status is Status.SUCCESSFUL:
        object.__setattr__(result, "_return_value", msgspec.json.decode(_json(state.result or "null")))
    return result


def _call_of(state: JobState) -> Call:
    try:
        return Call.from_payload(payloads.decode(_json(state.payload)))
    except PayloadError:  # a worker buries it with that cause
        return Call()


def _json(stored: str) -> str:
    return app._registry.keyring.payload_of(stored, None)[0]


def _error_of(attempt: LoggedAttempt) -> TaskError:
    """Django imports the class by its path, so an end that raised nothing needs a class that exists."""
    if attempt.error_module is None:
        return _error(JobFailed, attempt.trace or f"{attempt.error_class}: {attempt.error}")
    return TaskError(
        exception_class_path=f"{attempt.error_module}.{attempt.error_class}",
        traceback=attempt.trace or f"{attempt.error_class}: {attempt.error}\n",
    )


def _error(kind: type[Exception], message: str) -> TaskError:
    path = f"{kind.__module__}.{kind.__qualname__}"
    return TaskError(exception_class_path=path, traceback=f"{path}: {message}\n")
