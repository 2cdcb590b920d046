"""The heartbeat: it keeps the lease, the claims, their locks and its roles alive. It waits on no other work.

Each beat reads once, and writes only what has changed or would soon lapse.
"""

import threading
import time
from typing import NamedTuple

from msgspec.structs import replace

from queuety.db.session import Session
from queuety.db.timeouts import Timeouts
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims
from queuety.limits.resources.memory import SystemMemory
from queuety.models import Outcome, Result
from queuety.pool.context import PoolContext
from queuety.pool.maintenance import connections, sizing, sql
from queuety.pool.maintenance.claim_keeper import ClaimKeeper
from queuety.pool.maintenance.election import Election
from queuety.pool.maintenance.memory_meter import MemoryMeter
from queuety.pool.maintenance.protection import ProtectionKeeper
from queuety.pool.shared_state.workers import Status
from queuety.scaling.rule import Load
from queuety.scaling.sql import problems, workers

_RENEWALS_PER_LEASE = 5
_IDLE_BEATS_PER_SECOND = 10  # of all pools together, as far as their leases allow
_LOOK_SECONDS = 0.1  # between looks at whether the last job has ended, or one waits for protection
_WATCH_SECONDS = 0.5  # so that a cancelled job is told within a second


class _Report(NamedTuple):
    """What others act on, and so is written as soon as it changes."""

    load: Load
    is_retired: bool
    problems: list[str]
    size_reason: str | None
    connections: int | None


class Heartbeat:
    def __init__(self, context: PoolContext, election: Election) -> None:
        self._identity = context.identity
        self._options = context.options
        self._shared = context.shared
        self._flags = context.flags
        self._seconds = context.settings.worker_lease
        self._interval = min(self._seconds / _RENEWALS_PER_LEASE, 1)
        # It gives a frozen server up soon enough to renew the lease on the next primary.
        reply = Timeouts.within_lease(self._seconds / 2).reply
        self._database = context.database.with_timeouts(
            replace(Timeouts.within_lease(self._seconds), reply=reply)
        )
        self._election = election
        self._claims = ClaimKeeper(context, self._database)
        self._protection = ProtectionKeeper(context) if context.protects else None
        self._memory = MemoryMeter(context, SystemMemory())
        self._written: _Report | None = None
        self._connections: int | None = None
        self._renew_by = self._idle_until = 0.0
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
                    if self._identity.pod:
                        self._connections = connections.in_pod(self._database.address.port)
                    if not self._may_rest():
                        self.beat()
                        outage.end()
                    self._memory.measure_if_due()  # for the next beat, so that this one did not wait
                elif time.monotonic() >= self._claims.watched_at + _WATCH_SECONDS:
                    self._claims.watch()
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
            elif is_leader:
                election.resign(db)

        is_leader = self._identity.name in found.leaders
        if renews or found.needs_stamp or roles or is_leader:
            self._database.run(write)
        self._claims.keep()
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

    def leave(self, db: Session) -> None:
        """With the workers gone, return whatever is still claimed."""
        held = claims.of_worker(db, self._identity.name)
        settle(db, [Result(job_id, token, Outcome.DEFERRED) for job_id, token in held.items()])
        workers.leave(db, self._identity.name)
        self._election.resign(db)

    def _renew(self, db: Session, report: _Report) -> None:
        asked_at, before = time.monotonic(), self._written
        vitals = workers.Vitals(self._memory.used, self._memory.limit, report.size_reason)
        workers.renew(
            *(db, self._identity, report.load, self._seconds),
            retired=report.is_retired,
            vitals=vitals,
            connections=report.connections,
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
        load = shared.load(shared.staying())
        return _Report(load, self._has_retired(), shared.problems.current(), reason, self._connections)

    def _has_retired(self) -> bool:
        return bool(self._flags.retiring) and all(
            worker.status == Status.LIVE and not worker.claiming and not worker.busy
            for worker in self._shared.having(Status.LIVE, Status.DEAD)
        )
