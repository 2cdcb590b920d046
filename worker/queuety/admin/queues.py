"""`app.queues`: what each queue holds, and holding its work back."""

import builtins
from collections.abc import Callable

from queuety import checks
from queuety.admin import overview
from queuety.admin.fleet import Fleet
from queuety.admin.overview import QueueStatus
from queuety.models import Catalog
from queuety.storage import queues
from queuety.storage.database import Database


class Queues:
    def __init__(
        self, database: Callable[[], Database], catalog: Callable[[], Catalog | None], stale_timeout: float
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._stale_timeout = stale_timeout

    def list(self) -> builtins.list[QueueStatus]:
        """Every queue that has a job, a worker or a pause, by name."""
        return self._database().run(
            lambda db: overview.read(db, Fleet.read(db, self._catalog()), (), self._stale_timeout)
        )

    def pause(self, queue: str) -> None:
        """Start no more of its jobs. Running ones finish, and dispatch goes on."""
        self._database().run(lambda db: queues.pause(db, checks.queue(queue)))

    def resume(self, queue: str) -> bool:
        """Returns whether it was paused."""
        return self._database().run(lambda db: queues.resume(db, checks.queue(queue)))
