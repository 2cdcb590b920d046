"""The heartbeat: it keeps the lease, the claims, their locks and its roles alive. It waits on no other work.

Each beat reads once, and writes only what has changed or would soon lapse.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from queuety.db.connection import Timeouts
from queuety.db.session import Session
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims, stopping
from queuety.limits.locks import sql as locks
from queuety.limits.resources.memory import SystemMemory
from queuety.models import Outcome, Result
from queuety.php import sql as php
from queuety.pool.context import PoolContext
from queuety.pool.maintenance import sizing, sql
from queuety.pool.maintenance.election import Election
from queuety.pool.maintenance.memory_meter import MemoryMeter
from queuety.pool.maintenance.protection import ProtectionKeeper
from queuety.pool.shared_state.workers import Slot, Status, WorkerState
from queuety.scaling.rule import Load
from queuety.scaling.sql import problems, workers

_RENEWALS_PER_LEASE = 5
_IDLE_BEATS_PER_SECOND = 10  # of all pools together, as far as their leases allow
_PHP_REFRESHES_PER_TIMEOUT = 20
_LOOK_SECONDS = 0.1  # between looks at whether the last job has ended, or one waits for protection
_WATCH_SECONDS = 0.5  # so that a cancelled job is told within a second


class _Report(NamedTuple):
    """What others act on, and so is written as soon as it changes."""

    load: Load
    is_retired: bool
    problems: list[str]
    size_reason: str | None


class Heartbeat:
    def __init__(self, context: PoolContext, election: Election) -> None:
        self._identity = context.identity
        self._options = context.options
        self._shared = context.shared
        self._flags = context.flags
        self._seconds = context.settings.worker_lease
        self._interval = min(self._seconds / _RENEWALS_PER_LEASE, 1)
        self._php_seconds = context.settings.stale_timeout / _PHP_REFRESHES_PER_TIMEOUT
        # It gives a frozen server up soon enough to renew the lease on the next primary.
        reply = Timeouts.within_lease(self._seconds / 2).reply
        self._database = context.database.with_timeouts(
            replace(Timeouts.within_lease(self._seconds), reply=reply)
        )
        self._election = election
        self._protection = ProtectionKeeper(context) if context.protects else None
        self._memory = MemoryMeter(context, SystemMemory())
        self._written: _Report | None = None
        self._watched_at = self._renew_by = self._idle_until = self._php_due = 0.0
        self._idle_interval = self._interval
        self._stopped = threading.Event()

    def keep(self) -> None:
        """Until it is stopped."""
        outage, interval = self._database.outage(), self._interval
        due = time.monotonic() + interval
        while not self._stopped.wait(
            min(
                due - time.monotonic(),
                _LOOK_SECONDS if self._flags.retiring or self._protection else _WATCH_SECONDS,
            )
        ):
            try:
                if time.monotonic() >= due or self._is_awaited():
                    due = time.monotonic() + interval
                    if not self._may_rest():
                        self.beat()
                        outage.end()
                    self._memory.measure_if_due()  # for the next beat, so that this one did not wait
                elif time.monotonic() >= self._watched_at + _WATCH_SECONDS:
                    self._watch()
            except Exception as error:
                time.sleep(min(outage.note(error, "the heartbeat"), interval))
        self._database.close()

    def stop(self) -> None:
        self._stopped.set()

    def beat(self) -> None:
        began, self._idle_until, election = time.monotonic(), 0, self._election
        found = self._database.poll(lambda db: sql.standing(db, self._identity, election.roles))
        self._flags.retiring = bool(found.is_retiring)
        self._flags.pools_alike, self._flags.place_among_alike = found.pools_alike, found.place
        longest = self._seconds / _RENEWALS_PER_LEASE
        pause = min(max(found.pools / _IDLE_BEATS_PER_SECOND, self._interval), longest)
        # An operator that repeats its mark may have cleared the answer to the last one.
        is_due = found.is_retiring is not False or began + pause > self._renew_by
        roles, report = election.roles_to_take(found.leaders), self._report()
        renews = is_due or report != self._written or self._has_news_of_protection()

        def write(db: Session) -> None:
            if renews:
                self._renew(db, report)
            if found.needs_stamp:
                workers.stamp(db)
            if roles:
                election.stand(db, roles)

        if renews or found.needs_stamp or roles:
            self._database.run(write)
        if held := self._watch():
            self._database.transact(lambda db: self._refresh(db, held))
        self._idle_until = began + pause - self._interval / 2

    def _is_awaited(self) -> bool:
        has_news = self._written is not None and self._written.is_retired != self._has_retired()
        return has_news or bool(self._protection and self._protection.is_awaited)

    def _may_rest(self) -> bool:
        """Among many pools, an idle one leaves some beats out."""
        report = self._report()
        is_needed = (
            any(w.busy for w in self._shared.having(Status.LIVE))
            or self._flags.retiring
            or self._election.is_leader
        )
        return (
            time.monotonic() < self._idle_until
            and report == self._written
            and not (is_needed or self._has_news_of_protection())
        )

    def _has_news_of_protection(self) -> bool:
        return bool(self._protection and self._protection.has_news)

    def _watch(self) -> dict[int, int]:
        """Stop the jobs whose claims have ended, and return the token of each of the others."""
        self._watched_at = time.monotonic()
        # Read before the query, so that a job missing from its answer was truly taken away.
        shown = [
            (worker, slot, slot.snapshot())
            for worker in self._shared.having(Status.LIVE)
            for slot in worker.claimed_slots()
        ]
        ids = [entry.job_id for *_, before in shown for entry in before.entries[: before.count]]
        held = self._database.run(lambda db: claims.tokens(db, ids)) if ids else {}
        lost = [
            each for each in shown if (job_id := each[2].running_job) and held.get(job_id) != each[2].token
        ]
        self._stop_lost(lost)
        if still_running := {before.running_job or 0: before.token for *_, before in lost}:
            self._database.transact(lambda db: self._keep_holds(db, still_running))
        ours = {before.token for *_, before in shown}
        return {job_id: token for job_id, token in held.items() if token in ours}

    def leave(self, db: Session) -> None:
        """With the workers gone, return whatever is still claimed."""
        held = claims.of_worker(db, self._identity.name)
        settle(db, [Result(job_id, token, Outcome.DEFERRED) for job_id, token in held.items()])
        workers.leave(db, self._identity.name)
        self._election.resign(db)

    def _stop_lost(self, lost: list[tuple[WorkerState, Slot, Slot]]) -> None:
        """Each is a slot whose running job is no longer ours, with the snapshot that showed it."""
        ids = [job_id for *_, before in lost if (job_id := before.running_job) and not before.claim_lost]
        cancelled = self._database.run(lambda db: claims.cancelled_among(db, ids)) if ids else set()
        for worker, slot, before in lost:
            if not before.claim_lost:
                slot.lost_to_cancel = before.running_job in cancelled
                slot.lost_at, slot.lost_job, slot.lost_token = (
                    time.monotonic(),
                    before.running_job,
                    before.token,
                )
            # At each beat, since the job may have been in a middleware that cannot be interrupted.
            if slot.cancelled and worker.status == Status.LIVE and (pid := worker.alarm_pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGALRM)

    def _renew(self, db: Session, report: _Report) -> None:
        asked_at, before = time.monotonic(), self._written
        vitals = workers.Vitals(self._memory.used, self._memory.limit, report.size_reason)
        workers.renew(
            db, self._identity, report.load, self._seconds, retired=report.is_retired, vitals=vitals
        )
        self._flags.lease_until = asked_at + self._seconds
        if self._protection:
            self._protection.renew(db)
        if report.problems or before is None or before.problems:  # an earlier maintainer may have left some
            problems.publish(db, self._identity.name, report.problems)
        self._written = report
        self._renew_by = asked_at + self._seconds / _RENEWALS_PER_LEASE + self._interval / 2

    def _report(self) -> _Report:
        options, shared = self._options, self._shared
        if options.least < options.most:
            reason = self._flags.size_reason.decode() or None
        else:
            reason = sizing.why_fixed(options.most, supervised=options.supervised)
        return _Report(shared.load(shared.staying()), self._has_retired(), shared.problems.current(), reason)

    def _has_retired(self) -> bool:
        return bool(self._flags.retiring) and all(
            worker.status == Status.LIVE and not worker.claiming and not worker.busy
            for worker in self._shared.having(Status.LIVE, Status.DEAD)
        )

    def _keep_holds(self, db: Session, still_running: dict[int, int]) -> None:
        stopping.renew(db, still_running, self._seconds)
        locks.renew(db, still_running, set(still_running.values()))

    def _refresh(self, db: Session, held: dict[int, int]) -> None:
        locks.renew(db, held, set(held.values()))
        if time.monotonic() >= self._php_due:
            if php.is_installed(db):
                claims.refresh(db, held, self._identity.name, self._php_seconds)
            self._php_due = time.monotonic() + self._php_seconds
