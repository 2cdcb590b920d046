"""Which of a pool's queues have a ready row."""

import time
from collections.abc import Container, Iterator

from queuety.backoff import rest_after
from queuety.db.session import Session
from queuety.models import fold
from queuety.pool.context import PoolContext
from queuety.worker.fetch import sql
from queuety.worker.fetch.scan_position import ScanPosition

_LOOKED_AT_ONE_BY_ONE = 2
# Up to here each fetch asks anew which queues have work, so their order is strict to the moment.
_ALWAYS_READ = 32
_SLOW_READINESS_SECONDS = 0.025


class QueueScanner:
    def __init__(self, context: PoolContext) -> None:
        self._names = context.options.queues
        self._states = context.shared.queues
        self._flags = context.flags
        self._collation: str | None = None

    @property
    def seconds_left(self) -> float:
        """For how long `ready` goes by an earlier reading."""
        left = float(self._flags.readiness_until) - time.monotonic()
        return max(left, 0) if len(self._names) > _LOOKED_AT_ONE_BY_ONE else 0

    def ready(self, db: Session, paused: Container[str]) -> Iterator[tuple[str, ScanPosition]]:
        """In order, the queues that may have a ready row."""
        one_by_one = len(self._names) <= _LOOKED_AT_ONE_BY_ONE
        if not (one_by_one or self.seconds_left):
            self.read(db)
        each = zip(self._names, self._states, strict=True)
        return (
            (name, ScanPosition(state))
            for name, state in each
            if (one_by_one or state.ready) and fold(name) not in paused
        )

    def read(self, db: Session) -> sql.Readiness:
        """One read for all queues, whose answer the whole pool shares."""
        self._collation = self._collation or sql.collation(db)
        began = time.monotonic()
        found = sql.readiness(db, self._names, self._collation)
        for state, ready in zip(self._states, found.ready, strict=True):
            state.ready = ready
        took = time.monotonic() - began
        dear = len(self._names) > _ALWAYS_READ or took > db.round_trip + _SLOW_READINESS_SECONDS
        self._flags.readiness_until = time.monotonic() + rest_after(took) if dear else 0
        return found
