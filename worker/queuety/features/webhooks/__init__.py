"""Webhooks. An event becomes an internal job in the transaction that caused it, and that job delivers it.

The events have the bodies that PHP Queuety sends too.
"""

import json
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from queuety.db.session import Session, utc_now
from queuety.features.webhooks import sql
from queuety.features.webhooks.receiver import group_of
from queuety.jobs import insertion
from queuety.jobs.feature import Concerned, Settled, SettleStep
from queuety.models import INTERNAL_PREFIX, Limits, NewJob, Outcome, fold
from queuety.scaling.sql.catalogs import current_catalogs

EVENTS = ("job.completed", "job.failed", "job.buried", "workflow.failed")
HANDLER = f"{INTERNAL_PREFIX}webhook"
ATTEMPTS = 8


class Event(Struct, frozen=True):
    name: str
    queue: str  # where its deliveries go
    data: dict[str, object]


def _of_attempt(settled: Settled) -> Event | None:
    job, result = settled.job, settled.result
    if fold(job.handler).startswith(INTERNAL_PREFIX):
        return None
    data = {"job_id": job.id, "handler": job.handler, "queue": job.queue}
    error = {"error_message": result.failure and result.failure.message}
    if settled.outcome.succeeded and job.run_id is None:
        return Event("job.completed", job.queue, data | {"duration_ms": round((result.seconds or 0) * 1000)})
    if settled.outcome is Outcome.FAILED:
        return Event("job.failed", job.queue, data | {"attempt": job.attempt} | error)
    if settled.outcome is Outcome.BURIED:
        return Event("job.buried", job.queue, data | error)
    return None


def _announce_attempts(db: Session, jobs: Concerned) -> None:
    events = [(event, each.job.worker) for each, _ in jobs if (event := _of_attempt(each))]
    catalogs = [] if all(worker for _, worker in events) else current_catalogs(db)
    served = [queue for catalog in catalogs for queue in catalog.queues]
    announce(db, [event if worker else _in_one_of(served, event) for event, worker in events])


def _in_one_of(served: Sequence[str], event: Event) -> Event:
    """No worker of ours has run its job, so the queue may be PHP's, which cannot deliver it."""
    return event if not served or fold(event.queue) in map(fold, served) else replace(event, queue=served[0])


SETTLE = SettleStep(sql.any_registered, _announce_attempts)


def workflow_failed(run_id: int, job_id: int | None, handler: str | None, reason: str, queue: str) -> Event:
    data = {"workflow_id": run_id, "job_id": job_id, "handler": handler, "error_message": reason}
    return Event("workflow.failed", queue, dict(data))


def announce(db: Session, events: Sequence[Event]) -> None:
    registered = sql.registered(db).values() if events else ()
    wanted = [(event, webhook) for event in events for webhook in registered if webhook.event == event.name]
    if wanted:
        timestamp = f"{utc_now(db):%Y-%m-%dT%H:%M:%SZ}"
        insertion.insert_many(db, (_delivery(event, webhook, timestamp) for event, webhook in wanted))


def _delivery(event: Event, webhook: sql.Webhook, timestamp: str) -> NewJob:
    """The row holds neither URL nor secret. Its group lets one delivery at a time go to a receiver."""
    body = {"event": event.name, "data": event.data, "timestamp": timestamp}
    payload = json.dumps({"webhook_id": webhook.id, "body": body})
    limits = Limits(f"{HANDLER}:{group_of(webhook.url)}", 1)
    return NewJob(HANDLER, payload, event.queue, max_attempts=ATTEMPTS, limits=limits, checked=True)
