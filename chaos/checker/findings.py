"""The rules, and a breach of one."""

from dataclasses import dataclass
from enum import StrEnum


class Rule(StrEnum):
    DELIVERY = "delivery"
    FENCING = "fencing"
    REPEATS = "repeats"
    ATTEMPTS = "attempts"
    RESTARTS = "restarts"
    SLOTS = "slots"
    LOGS = "logs"
    LIMITS = "limits"
    WORKFLOWS = "workflows"
    RESULTS = "results"
    CANCELS = "cancels"
    ORDER = "order"
    DEBOUNCE = "debounce"
    EXPIRY = "expiry"
    BATCHES = "batches"
    CHECKPOINTS = "checkpoints"
    EXACTLY_ONCE = "exactly once"
    DURABLE = "durable jobs"
    TENANTS = "tenants"
    CANVASES = "canvases"
    SECRECY = "secrecy"
    SUMS = "sums"
    LEFTOVERS = "leftovers"


@dataclass(frozen=True, slots=True)
class Violation:
    rule: Rule
    detail: str
