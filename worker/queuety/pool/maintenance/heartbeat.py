"""The heartbeat: it keeps the lease, the claims and their locks alive. It waits on no other work."""

import os
import signal
import threading
import time
from contextlib import suppress

from queuety.db.connection import Timeouts
from queuety.db.session import Session
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims, stopping
from queuety.limits.locks import sql as locks
from queuety.limits.resources.memory import SystemMemory
from queuety.models import Outcome, Result
from queuety.pool.context import PoolContext
from queuety.pool.maintenance import sizing
from queuety.pool.maintenance.memory_meter import MemoryMeter
from queuety.pool.maintenance.protection import ProtectionKeeper
from queuety.pool.shared_state.workers import Slot, Status, WorkerState
from queuety.scaling.sql import problems, workers

_LOOK_SECONDS = 0.1  # between looks at whether the last job has ended, or one waits for protection
_WATCH_SECONDS = 0.5  # so that a cancelled job is told within a second


class Heartbeat:
    def __init__(self, context: PoolContext) -> None:
        self._identity = context.identity
        self._options = context.options
        self._shared = context.shared
        self._flags = context.flags
        self._seconds = context.settings.worker_lease
        self._database = context.database.with_timeouts(Timeouts.within_lease(self._seconds))
        self._protection = ProtectionKeeper(context) if context.protects else None
        self._memory = MemoryMeter(context, SystemMemory())
        self._retired = False
        self._watched_at = 0.0
        self._has_published = True  # an earlier maintainer of this pool may have
        self._stopped = threading.Event()

    def keep(self) -> None:
        """Until it is stopped."""
        outage = self._database.outage()
        interval = min(self._seconds / 4, 1)
        due = time.monotonic() + interval
        while not self._stopped.wait(
            min(
                due - time.monotonic(),
                _LOOK_SECONDS if self._flags.retiring or self._protection else _WATCH_SECONDS,
            )
        ):
            awaited = self._protection and self._protection.is_awaited
            try:
                if time.monotonic() >= due or self._has_retired() != self._retired or awaited:
                    due = time.monotonic() + interval
                    self.beat()
                    self._memory.measure_if_due()  # for the next beat, so that this one did not wait
                    outage.end()
                elif time.monotonic() >= self._watched_at + _WATCH_SECONDS:
                    self._watch()
            except Exception as error:
                time.sleep(min(outage.note(error, "the heartbeat"), interval))
        self._database.close()

    def stop(self) -> None:
        self._stopped.set()

    def beat(self) -> None:
        self._database.run(self._renew)
        if held := self._watch():
            self._database.transact(lambda db: self._refresh(db, held))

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

    def _renew(self, db: Session) -> None:
        asked_at, retired = time.monotonic(), self._has_retired()
        load = self._shared.load(self._shared.staying())
        self._flags.retiring = workers.renew(
            db, self._identity, load, self._seconds, retired=retired, vitals=self._vitals()
        )
        self._retired = retired
        self._flags.lease_until = asked_at + self._seconds
        if self._protection:
            self._protection.renew(db)
        if (current := self._shared.problems.current()) or self._has_published:
            problems.publish(db, self._identity.name, current)
            self._has_published = bool(current)
        workers.stamp(db)

    def _vitals(self) -> workers.Vitals:
        options = self._options
        if options.least < options.most:
            reason = self._flags.size_reason.decode() or None
        else:
            reason = sizing.why_fixed(options.most, supervised=options.supervised)
        return workers.Vitals(self._memory.used, self._memory.limit, reason)

    def _has_retired(self) -> bool:
        return bool(self._flags.retiring) and all(
            worker.status == Status.LIVE and not worker.claiming and not worker.busy
            for worker in self._shared.having(Status.LIVE, Status.DEAD)
        )

    def _keep_holds(self, db: Session, still_running: dict[int, int]) -> None:
        stopping.renew(db, still_running, self._seconds)
        locks.renew(db, still_running, set(still_running.values()))

    def _refresh(self, db: Session, held: dict[int, int]) -> None:
        claims.refresh(db, held, self._identity.name)
        locks.renew(db, held, set(held.values()))
