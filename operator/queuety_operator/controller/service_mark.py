"""The mark in a pool's database by which `queuety status` knows that the pool serves its queues at zero."""

import logging

from queuety.db.server_errors import Denied
from queuety.db.session import Session
from queuety.scaling.sql import catalogs
from queuety_operator.controller.cache import Timer
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.spec import Pool, PoolName
from queuety_operator.planning.status import Report

log = logging.getLogger("queuety.operator")


class ServiceMark:
    def __init__(self, pool: PoolName) -> None:
        self._pool = pool
        self._renewal = Timer(catalogs.SERVICE_SECONDS / 4)
        self._marked: tuple[Pool, bool] | None = None
        self._warned = False

    def due(self, report: Report) -> bool:
        """At once when the pool has changed, or its first pod has published the catalog that is marked."""
        state = (report.pool, bool(report.reading and report.reading.published))
        if not report.pool.owns_pods or (state == self._marked and not self._renewal.due):
            return False
        self._marked = state
        self._renewal.restart()
        return True

    def renew(self, db: Session, pool: Pool) -> None:
        self._write(db, None if pool.spec.suspend else template_key(pool))

    def withdraw(self, db: Session) -> None:
        self._write(db, None)

    def _write(self, db: Session, template: str | None) -> None:
        """Scaling does not need the grant."""
        try:
            catalogs.mark_served(db, str(self._pool), template)
        except Denied as error:
            if not self._warned:
                self._warned = True
                log.warning("%s: `queuety status` will not notice when this pool goes: %s", self._pool, error)
