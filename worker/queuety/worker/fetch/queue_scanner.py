"""Which of a pool's queues have a ready row."""

import time
from collections.abc import Callable

from queuety.backoff import rest_after
from queuety.db import collation
from queuety.db.session import Session
from queuety.pool.context import PoolContext
from queuety.worker.fetch import sql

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
        """For how long the pool goes by an earlier reading."""
        return max(float(self._flags.readiness_until) - time.monotonic(), 0)

    def read(self, db: Session) -> sql.Readiness:
        """One read for all queues. The whole pool shares its answer, as each queue's `ready`."""
        return self.defer_read(db)()

    def defer_read(self, db: Session) -> Callable[[], sql.Readiness]:
        self._collation = self._collation or collation.declared(db)
        answer = sql.readiness(db, self._names, self._collation)
        return lambda: self._share(answer(), db.round_trip)

    def _share(self, found: sql.Readiness, round_trip: float) -> sql.Readiness:
        for state, ready in zip(self._states, found.ready, strict=True):
            state.ready = ready
        dear = len(self._names) > _ALWAYS_READ or found.seconds > round_trip + _SLOW_READINESS_SECONDS
        self._flags.readiness_until = time.monotonic() + rest_after(found.seconds) if dear else 0
        return found
