"""Sparing an idle leader the polls of services that have nothing to look after."""

import time
from collections.abc import Sequence

from queuety.db.session import Session, having_rows
from queuety.pool.context import PoolContext
from queuety.pool.maintenance.election import Election
from queuety.service import Service


class ChoreProbe(Service):
    """Its answer holds until the next is due, and a moment more.

    So if it fails, or rests after a slow read, every service runs.
    """

    interval = 0.5

    def __init__(self, context: PoolContext, election: Election, services: Sequence[Service]) -> None:
        self._holds_until = 0.0
        self._database = context.database
        self._flags = context.flags
        self._election = election
        self._services = services
        self._idle: set[Service] = set()

    def step(self) -> None:
        began = time.monotonic()
        if began < self._flags.quiet_until and self._election.is_leader:
            self._idle = self._database.run(lambda db: without_rows(db, self._services))
            self._holds_until = began + 1.5 * self.interval
        else:
            self._idle = set()

    def rules_out(self, service: Service) -> bool:
        return service in self._idle and time.monotonic() < self._holds_until


def without_rows(db: Session, services: Sequence[Service]) -> set[Service]:
    """The services that have subjects, and none with a row."""
    subjects = {service: found for service in services if (found := service.subjects(db))}
    present = having_rows(db, sorted(set().union(*subjects.values())))
    return {service for service in subjects if present.isdisjoint(subjects[service])}
