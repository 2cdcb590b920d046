"""Webhooks. An event becomes an internal job in the transaction that caused it, and that job delivers it."""

from queuety.webhooks.delivery import delivery
from queuety.webhooks.events import EVENTS, Event, announce, of_attempt, workflow_failed

__all__ = ["EVENTS", "Event", "announce", "delivery", "of_attempt", "workflow_failed"]
