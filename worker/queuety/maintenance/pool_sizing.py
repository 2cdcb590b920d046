"""Applying the scaling rule to an adaptive pool. The supervisor acts on the result."""

import time

from queuety.policy import scaling, size_reason
from queuety.service import Service
from queuety.storage.backlog import BacklogReader
from queuety.worker.context import WorkerContext


class PoolSizer(Service):
    def __init__(self, context: WorkerContext) -> None:
        settings = context.settings
        self.interval = settings.worker_pool_scale_interval
        self._context = context
        self._peaks = scaling.Peaks()
        self._reader = BacklogReader(
            context.options.queues,
            profile_window=settings.resource_profile_window_minutes * 60,
            profile_ttl=settings.resource_profile_ttl,
            stale_timeout=settings.stale_timeout,
        )

    def step(self) -> None:
        context, settings = self._context, self._context.settings
        backlog = context.database.run(self._reader.read)
        need = scaling.demand(backlog, context.catalog, settings.worker_pool_target_latency)
        load = context.shared.load([worker for worker in context.shared.staying() if worker.started_up])
        wanted = scaling.local_workers_wanted(need, load, asked=max(context.flags.wanted, 1))
        size = min(max(wanted, context.options.least), context.options.most)
        self._peaks = self._peaks.after(time.monotonic(), size, settings.worker_pool_idle_grace)
        context.flags.wanted = self._peaks.highest
        context.flags.size_reason = size_reason.adaptive(
            need,
            wanted=wanted,
            size=self._peaks.highest,
            least=context.options.least,
            most=context.options.most,
            lacks_memory=bool(context.flags.lacks_memory_to_grow or (load.short_of_memory and need.runnable)),
        ).encode()
