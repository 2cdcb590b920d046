"""The Celery app. Each task notes its start in a journal, which no transaction can take back."""

import os
import time
from enum import StrEnum
from pathlib import Path
from typing import Any

from celery import Celery, chain, chord

from chaos import terms
from chaos.journal import FileJournal
from queuety import Queuety

MEMBERS = 6
RETRIED, REPLACED, FAILING = 1, 2, 3  # these members

_SLOW_SECONDS = 0.02  # so that a fault finds tasks running


class Kind(StrEnum):
    EARLY = "early"  # at Celery's defaults, so no task starts twice
    LATE = "late"  # with acks_late, so every task gets done
    DOOMED = "doomed"  # the same, but one member raises


def make(url: str | None = None) -> Any:
    app = Celery(set_as_current=True)
    app.conf.update(
        broker_url="queuety://",
        broker_transport="queuety.contrib.celery:Transport",
        result_backend="queuety.contrib.celery:Backend",
        task_default_queue="default",
        queuety_app=Queuety(database_url=url, worker_lease=terms.LEASE_SECONDS),
        queuety_tasks={"late": {"max_attempts": terms.MANY_ATTEMPTS}},
    )
    journal = FileJournal(Path(os.environ.get("CHAOS_JOURNAL", "")))

    def step(task: Any, given: Any, canvas: str, name: str, kind: str) -> int:
        journal.append(f"{canvas} {name} {task.request.retries}".encode())
        if name == f"member{RETRIED}" and not task.request.retries:
            raise task.retry(countdown=0)
        if name == f"member{REPLACED}":
            raise task.replace(task.si(given, canvas, "replacement", kind))
        if name == f"member{FAILING}" and kind == Kind.DOOMED:
            raise LookupError(canvas)
        time.sleep(_SLOW_SECONDS * (name == "first"))
        return int(sum(given) if isinstance(given, list) else given) + 1

    app.task(step, name="early", bind=True, shared=False, lazy=False)
    app.task(step, name="late", bind=True, shared=False, lazy=False, acks_late=True)
    return app


def canvas(app: Any, name: str, kind: Kind, number: int) -> Any:
    task = app.tasks["early" if kind is Kind.EARLY else "late"]
    members = [task.s(name, f"member{each}", kind) for each in range(MEMBERS)]
    return chain(
        task.s(number, name, "first", kind),
        chord(members, task.s(name, "body", kind)),
        task.s(name, "last", kind),
    )


def answer(number: int) -> int:
    return MEMBERS * (number + 2) + 2
