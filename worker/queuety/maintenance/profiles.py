"""Reading what each handler's recent attempts took, in all pools."""

from queuety.jobs.sql import logs
from queuety.models import fold
from queuety.service import Service
from queuety.worker.context import WorkerContext


class ProfileReader(Service):
    def __init__(self, context: WorkerContext) -> None:
        self.interval = context.settings.resource_profile_ttl
        self._context = context

    def step(self) -> None:
        names = [job.name for job in self._context.jobs]
        window = self._context.settings.resource_profile_window_minutes * 60
        profiles = self._context.database.run(lambda db: logs.profiles(db, names, window))
        for number, name in enumerate(names):
            self._context.shared.set_profile(number, profiles.get(fold(name)))
