"""The claims of running jobs: stopping the jobs that have lost theirs, and renewing what the others hold."""

import os
import signal
import time
from contextlib import suppress

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs.sql import claims, stopping
from queuety.limits.locks import sql as locks
from queuety.php import sql as php
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.workers import ClaimState, Status, WorkerState

_PHP_REFRESHES_PER_TIMEOUT = 20


class ClaimKeeper:
    def __init__(self, context: PoolContext, database: Database) -> None:
        self.watched_at = 0.0
        self._database = database
        self._identity = context.identity
        self._shared = context.shared
        self._seconds = context.settings.worker_lease
        self._php_seconds = context.settings.stale_timeout / _PHP_REFRESHES_PER_TIMEOUT
        self._php_due = 0.0

    def keep(self) -> None:
        if held := self.watch():
            self._database.transact(lambda db: self._refresh(db, held))

    def watch(self) -> dict[int, int]:
        """Stop the jobs whose claims have ended, and return the token of each of the others."""
        self.watched_at = time.monotonic()
        # Read before the query, so that a job missing from its answer was truly taken away.
        shown = [
            (worker, state, state.snapshot())
            for worker in self._shared.having(Status.LIVE)
            for state in worker.claims()
        ]
        ids = [before.job_id for *_, before in shown]
        held = self._database.run(lambda db: claims.tokens(db, ids)) if ids else {}
        lost = [each for each in shown if each[2].is_running and held.get(each[2].job_id) != each[2].token]
        self._stop_lost(lost)
        if still_running := {before.job_id: before.token for *_, before in lost}:
            self._database.transact(lambda db: self._keep_holds(db, still_running))
        ours = {before.token for *_, before in shown}
        return {job_id: token for job_id, token in held.items() if token in ours}

    def _stop_lost(self, lost: list[tuple[WorkerState, ClaimState, ClaimState]]) -> None:
        """Each is a running job that is no longer ours, with the snapshot that showed it."""
        ids = [before.job_id for *_, before in lost if not before.is_lost]
        cancelled = self._database.run(lambda db: claims.cancelled_among(db, ids)) if ids else set()
        for worker, state, before in lost:
            if not before.is_lost:
                state.lost_to_cancel = before.job_id in cancelled
                state.lost_at, state.lost_token = time.monotonic(), before.token
            # At each beat, since the job may have been in a middleware that cannot be interrupted.
            if state.is_cancelled and worker.status == Status.LIVE and (pid := worker.alarm_pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGALRM)

    def _keep_holds(self, db: Session, still_running: dict[int, int]) -> None:
        stopping.renew(db, still_running, self._seconds)
        locks.renew(db, still_running, set(still_running.values()))

    def _refresh(self, db: Session, held: dict[int, int]) -> None:
        locks.renew(db, held, set(held.values()))
        if time.monotonic() >= self._php_due:
            if php.is_installed(db):
                claims.refresh(db, held, self._identity.name, self._php_seconds)
            self._php_due = time.monotonic() + self._php_seconds
