"""Webhooks. An event becomes an internal job in the transaction that caused it, and that job delivers it.

The events have the bodies that PHP Queuety sends too.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from queuety.db.session import Session, utc_now
from queuety.features.webhooks import sql as webhooks
from queuety.features.webhooks.receiver import group_of
from queuety.jobs.sql import table
from queuety.jobs.sql.logs import Entry
from queuety.models import INTERNAL_PREFIX, Limits, NewJob, Outcome, fold

EVENTS = ("job.completed", "job.failed", "job.buried", "workflow.failed")
HANDLER = f"{INTERNAL_PREFIX}webhook"
ATTEMPTS = 8


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    queue: str  # where its deliveries go
    data: dict[str, object]


def of_attempt(entry: Entry, *, is_step: bool) -> Event | None:
    if fold(entry.handler).startswith(INTERNAL_PREFIX):
        return None
    job = {"job_id": entry.job_id, "handler": entry.handler, "queue": entry.queue}
    error = {"error_message": entry.failure and entry.failure.message}
    if entry.outcome.succeeded and not is_step:
        return Event("job.completed", entry.queue, job | {"duration_ms": round((entry.seconds or 0) * 1000)})
    if entry.outcome is Outcome.FAILED:
        return Event("job.failed", entry.queue, job | {"attempt": entry.attempt} | error)
    if entry.outcome is Outcome.BURIED:
        return Event("job.buried", entry.queue, job | error)
    return None


def workflow_failed(run_id: int, job_id: int | None, handler: str | None, reason: str, queue: str) -> Event:
    data = {"workflow_id": run_id, "job_id": job_id, "handler": handler, "error_message": reason}
    return Event("workflow.failed", queue, dict(data))


def announce(db: Session, events: Sequence[Event]) -> None:
    registered = webhooks.registered(db).values() if events else ()
    wanted = [(event, webhook) for event in events for webhook in registered if webhook.event == event.name]
    if wanted:
        timestamp = f"{utc_now(db):%Y-%m-%dT%H:%M:%SZ}"
        table.insert_many(db, (_delivery(event, webhook, timestamp) for event, webhook in wanted))


def _delivery(event: Event, webhook: webhooks.Webhook, timestamp: str) -> NewJob:
    """The row holds neither URL nor secret. Its group lets one delivery at a time go to a receiver."""
    body = {"event": event.name, "data": event.data, "timestamp": timestamp}
    payload = json.dumps({"webhook_id": webhook.id, "body": body})
    limits = Limits(f"{HANDLER}:{group_of(webhook.url)}", 1)
    return NewJob(HANDLER, payload, event.queue, max_attempts=ATTEMPTS, limits=limits, checked=True)
