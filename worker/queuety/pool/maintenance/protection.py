"""Asking the operator to shield this pod from eviction, while it has a job that may outlast a drain."""

import logging
import time

from queuety.db.session import Session
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.workers import Status
from queuety.scaling.sql import workers

log = logging.getLogger("queuety")

_LINGER_SECONDS = 2  # so that one long job after another need not ask again
_PATIENCE_SECONDS = 5


class ProtectionKeeper:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._flags = context.flags
        self._asked_at: float | None = None

    @property
    def is_awaited(self) -> bool:
        return not self._flags.protected and self._is_wanted()

    @property
    def has_news(self) -> bool:
        """Its row has a wish that is not yet granted, or that no longer holds."""
        return self.is_awaited or (self._asked_at is not None) != self._is_wanted()

    def renew(self, db: Session) -> None:
        before = self._flags.protected
        if not self._is_wanted():
            self._flags.protected = False  # a worker that has just read it shows in the next look
        wanted = self._is_wanted()
        granted = workers.ask_for_protection(db, self._context.identity.name, wanted=wanted)
        self._asked_at = (self._asked_at or time.monotonic()) if wanted else None
        if self._asked_at and (granted or time.monotonic() - self._asked_at > _PATIENCE_SECONDS):
            self._flags.protected = True
            if not before:
                self._context.shared.wakeup.set()
                if not granted:
                    log.warning("the operator has not protected this pod; long jobs start anyway")

    def _is_wanted(self) -> bool:
        if not self._flags.retiring and time.monotonic() - self._flags.met_long_job_at < _LINGER_SECONDS:
            return True
        # In this order: a worker shows its claims before it stops showing that it claims.
        return any(
            worker.claims_long_job or any(claim.job in self._context.long_jobs for claim in worker.claims())
            for worker in self._context.shared.having(Status.LIVE)
        )
