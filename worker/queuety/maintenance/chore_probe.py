"""Sparing an idle pool the polls of services that have nothing to look after."""

import time

from queuety.service import Service
from queuety.storage import chores
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext


class ChoreProbe(Service):
    """Its answer holds for one interval. So if it fails, or rests after a slow read, every service runs."""

    interval = 0.5

    def __init__(self, context: WorkerContext) -> None:
        self.holds_until = 0.0
        self._database = context.database
        self._flags = context.flags
        self._absent: set[Subject] = set()

    def step(self) -> None:
        began, self._absent = time.monotonic(), set()
        if began < self._flags.quiet_until:
            self._absent = set(Subject) - self._database.run(chores.present)
            self.holds_until = began + self.interval

    def rules_out(self, service: Service) -> bool:
        return service.subject in self._absent and time.monotonic() < self.holds_until
