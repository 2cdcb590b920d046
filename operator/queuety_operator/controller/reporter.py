"""Copies what a pool's status says into its database, where the dashboard reads it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from queuety.db.server_errors import Denied
from queuety.db.session import Session
from queuety.scaling.sql import catalogs, pool_reports
from queuety.scaling.sql.pool_reports import PoolReport
from queuety_operator.controller.cache import Timer
from queuety_operator.controller.publisher import FIGURES_SECONDS
from queuety_operator.planning.spec import PoolName

log = logging.getLogger("queuety.operator")


class Reporter:
    def __init__(self, pool: PoolName) -> None:
        self._pool = pool
        self._renewal = Timer(catalogs.SERVICE_SECONDS / 4)
        self._changes = Timer(FIGURES_SECONDS)  # a busy pool's reason changes with every job
        self._reported: PoolReport | None = None
        self._warned = False

    def due(self, report: PoolReport) -> bool:
        # Pods may be waiting for it.
        is_urgent = self._reported and self._reported.most_pods != report.most_pods
        if not (is_urgent or (self._renewal if report == self._reported else self._changes).due):
            return False
        self._reported = report
        self._renewal.restart()
        self._changes.restart()
        return True

    def publish(self, db: Session, report: PoolReport) -> None:
        with self._if_possible():
            pool_reports.publish(db, str(self._pool), report)

    def withdraw(self, db: Session) -> None:
        with self._if_possible():
            pool_reports.withdraw(db, str(self._pool))

    @contextmanager
    def _if_possible(self) -> Iterator[None]:
        """Scaling does not need the grant."""
        try:
            yield
        except Denied as error:
            if not self._warned:
                self._warned = True
                log.warning(
                    "%s: the dashboard will not say why this pool has its size: %s", self._pool, error
                )
