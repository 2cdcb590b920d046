"""Writes a pool's status and Events. A pool goes on scaling while neither can be written."""

import logging
from datetime import UTC, datetime

from queuety.scaling.sql.pool_reports import PoolReport
from queuety_operator.controller.cache import Timer
from queuety_operator.controller.failures import Failures
from queuety_operator.kube.cluster import ApiError, Cluster
from queuety_operator.planning import status
from queuety_operator.planning.budget import Budget
from queuety_operator.planning.observation import Event, Problem
from queuety_operator.planning.spec import Json, Pool
from queuety_operator.planning.status import Report

log = logging.getLogger("queuety.operator")

FIGURES_SECONDS = 3.0


class Publisher:
    def __init__(self, cluster: Cluster, pool: Pool, written: Json) -> None:
        self.summary: PoolReport | None = None  # of the latest status, whether or not it could be written
        self._cluster = cluster
        self._written = written
        self._budget: Budget | None = None
        self._in_doubt = False  # a write that failed may still have been stored
        self._figures = Timer(FIGURES_SECONDS)
        self._drain_warning: Event | None = None
        self._event_failures = Failures(pool.id, "Posting Events")

    @property
    def conditions(self) -> list[Json]:
        """As they were last written."""
        return list(self._written.get("conditions", ()))

    async def publish(self, report: Report) -> None:
        pool, self._budget = report.pool, report.budget
        await self._write(pool, status.status(report, self._written, datetime.now(UTC)))
        if (short := status.short_drain(pool, report.reading)) and short != self._drain_warning:
            self._drain_warning = short
            await self.announce(pool, short)

    async def publish_failure(self, pool: Pool, problem: Problem) -> None:
        await self._write(pool, status.after_failures(pool, problem, self._written, datetime.now(UTC)))

    async def announce(self, pool: Pool, event: Event) -> None:
        """An Event that cannot be posted is in the log alone."""
        log.log(logging.WARNING if event.warning else logging.INFO, "%s: %s", pool.id, event.message)
        if self._event_failures.pause:
            return
        try:
            await self._cluster.post(pool, event)
        except ApiError as error:
            self._event_failures.note(error)
        else:
            self._event_failures.clear()

    async def _write(self, pool: Pool, new: Json) -> None:
        old, self.summary = self._written, status.summary(pool, new, self._budget)
        if self._in_doubt or status.differs(new, old, in_figures=self._figures.due):
            self._in_doubt = True
            await self._cluster.write_status(pool, status.patch(new, old))
            self._written, self._in_doubt = new, False
            self._figures.restart()
            for warning in status.warnings(new, old):
                await self.announce(pool, warning)
