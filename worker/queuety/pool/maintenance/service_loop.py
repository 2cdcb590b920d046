"""Running services on one thread, each when it is due and if it is this pool's to do."""

import time
from collections.abc import Mapping

from queuety.db.outage import Outage
from queuety.errors import DatabaseError, DatabaseUnavailable
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance.chore_probe import ChoreProbe
from queuety.pool.maintenance.election import Election, Role
from queuety.service import Service

# Services that are due this soon run in the same pass, which spares an idle pool a wake-up.
_EARLY_SECONDS = 0.05

Duties = Mapping[Service, Role | None]  # with no role, every pool runs it


class ServiceLoop:
    def __init__(self, context: PoolContext, election: Election, probe: ChoreProbe) -> None:
        self._context = context
        self._flags = context.flags
        self._election = election
        self._probe = probe
        self._outages: dict[Service, Outage] = {}

    def run_due(self, duties: Duties) -> float:
        """Returns the seconds until the next is due."""
        ours, now = self._ours(duties), time.monotonic()
        for service in ours:
            if service.due < now + _EARLY_SECONDS and service.due <= now + service.interval / 2:
                self._run(service)
                now = time.monotonic()
        return max(min(service.due for service in ours) - now, 0)

    def catch_up(self, duties: Duties, seconds_each: float) -> None:
        for service in self._ours(duties):
            until = time.monotonic() + seconds_each
            while self._run(service) and time.monotonic() < until:
                pass

    def _ours(self, duties: Duties) -> list[Service]:
        roles = [None, *filter(self._election.leads, Role)]
        return [service for service, role in duties.items() if role in roles]

    def _run(self, service: Service) -> bool:
        """Returns whether it has more to do at once. Whatever it raises, the other services go on."""
        name, outages = type(service).__name__, self._outages
        if (outage := outages.get(service)) is None:
            outage = outages[service] = Outage(self._context.shared.problems, peers=outages.values())
        try:
            if self._probe.rules_out(service):
                service.due, more = max(self._probe.due, time.monotonic() + 2 * _EARLY_SECONDS), False
            else:
                more = service.run()
        except Exception as error:
            serves = self._context.options.mode is Mode.SERVE
            if not self._flags.open and isinstance(error, DatabaseUnavailable if serves else DatabaseError):
                raise  # the start waits for the database, or a flush ends with the error
            if not isinstance(error, DatabaseUnavailable):
                self._flags.chore_errors += 1
                self._election.note_failure()
            service.due = time.monotonic() + outage.note(error, f"the maintenance task {name}")
            return False
        outage.end(f"the maintenance task {name} works again")
        return more
