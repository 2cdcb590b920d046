"""Keeping a handler whose jobs are turned away one by one from holding up the others.

Only a job that runs can tell that its computed key has no room. While most of a handler's jobs find so, a
worker fetches in three ways by turns: in order, passing over such handlers, and from their newest jobs,
in each queue and priority in turn.
"""

import time
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Head
from queuety.limits.admission import JobType
from queuety.models import Outcome, Priority, Reason, Result, fold
from queuety.worker.fetch.prefetch import QUICK_SECONDS

_CROWDED = 8  # refusals more than runs
_REMEMBERED_SECONDS = 2
_MOST_PLACES = 10  # that one fetch looks in for the newest jobs
_LIMITS = (Reason.RATE, Reason.THROTTLE, Reason.LOCK, Reason.ENCRYPTION)


class Look(Enum):
    AT_OTHERS = auto()
    AT_NEWEST = auto()


class CrowdedHandlers:
    def __init__(self, types: Mapping[str, JobType]) -> None:
        self.lacking_keys: set[JobType] = set()  # it has met a job of these that it could not decrypt
        self._types = types
        self._excess: dict[JobType, int] = {}
        self._refused_at = 0.0
        self._turn = 0  # of the queues and priorities
        self._next: Look | None = None

    @property
    def handlers(self) -> list[JobType]:
        return [kind for kind, excess in self._excess.items() if excess >= _CROWDED]

    def note(self, kind: JobType, result: Result) -> None:
        if result.reason is Reason.ENCRYPTION:
            self.lacking_keys.add(kind)
        if result.delay is not None and _is_refusal(result):
            self._refused_at = time.monotonic()
            self._excess[kind] = min(self._excess.get(kind, 0) + 1, 2 * _CROWDED)
        elif self._excess and (excess := self._excess.pop(kind, 0)) > 1:
            self._excess[kind] = excess - 1

    def next_look(self) -> Look | None:
        """None for a fetch in order."""
        if self._excess and time.monotonic() > self._refused_at + _REMEMBERED_SECONDS:
            self._excess.clear()
        return self._next if self._excess else None

    def newest(self, db: Session, queues: Sequence[str], count: int) -> list[Head]:
        """Of the next queue and priority that has any. They are the likeliest to have another key."""
        places = [(queue, priority) for queue in queues for priority in Priority]
        for _ in places[:_MOST_PLACES]:
            self._turn += 1
            heads = lanes.newest(db, *places[self._turn % len(places)], count)
            if found := list(filter(self._is_crowded, reversed(heads))):
                return found
        return []

    def after(self, look: Look | None, last: Head | None) -> None:
        """A fetch that had room has ended, and has claimed that row last."""
        if look:
            self._next = Look.AT_NEWEST if look is Look.AT_OTHERS else None
        else:
            self._next = Look.AT_OTHERS if last and self._excess and self._is_crowded(last) else None

    def _is_crowded(self, head: Head) -> bool:
        kind = self._types.get(fold(head.handler))
        return bool(kind and self._excess.get(kind, 0) >= _CROWDED)


def _is_refusal(result: Result) -> bool:
    """An app's own middleware turns a job away with `Defer`."""
    is_deferred = result.reason is Reason.REQUESTED and (result.seconds or 0) < QUICK_SECONDS
    return result.outcome is Outcome.DEFERRED and (is_deferred or result.reason in _LIMITS)
