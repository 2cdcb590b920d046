"""Applying the scaling rule to an adaptive pool, and saying why the pool has its size."""

import time

from queuety import wording
from queuety.pool.context import PoolContext
from queuety.scaling import rule
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import Demand
from queuety.service import Service


class PoolSizer(Service):
    def __init__(self, context: PoolContext) -> None:
        settings = context.settings
        self.interval = settings.worker_pool_scale_interval
        self._context = context
        self._peaks = rule.Peaks()
        self._reader = BacklogReader(
            context.options.queues,
            profile_window=settings.resource_profile_window_minutes * 60,
            profile_ttl=settings.resource_profile_ttl,
            stale_timeout=settings.stale_timeout,
        )

    def step(self) -> None:
        context, settings = self._context, self._context.settings
        backlog = context.database.run(self._reader.read)
        need = rule.demand(backlog, context.catalog, settings.worker_pool_target_latency)
        load = context.shared.load([worker for worker in context.shared.staying() if worker.started_up])
        wanted = rule.local_workers_wanted(need, load, asked=max(context.flags.wanted, 1))
        size = min(max(wanted, context.options.least), context.options.most)
        self._peaks = self._peaks.after(time.monotonic(), size, settings.worker_pool_idle_grace)
        context.flags.wanted = self._peaks.highest
        context.flags.size_reason = why_adaptive(
            need,
            wanted=wanted,
            size=self._peaks.highest,
            least=context.options.least,
            most=context.options.most,
            lacks_memory=bool(context.flags.lacks_memory_to_grow or (load.short_of_memory and need.runnable)),
        ).encode()


def why_fixed(size: int, *, supervised: bool) -> str:
    if not supervised:
        return "It runs in the process that started it, so it has 1 worker."
    return f"The size is fixed at {wording.count(size, 'worker')}; --workers or --max-workers changes that."


def why_adaptive(need: Demand, *, wanted: int, size: int, least: int, most: int, lacks_memory: bool) -> str:
    """`wanted` is what the backlog asks of this pool, and `size` what the bounds and grace make of it."""
    work = _work(need, wanted)
    if lacks_memory:
        return f"{work}, but there is no memory for more workers."
    if wanted > most:
        return f"{work}, but --max-workers is {most}."
    if size > max(wanted, least):
        return f"{work}, and the idle grace keeps {wording.count(size, 'worker')}."
    if size > wanted:
        return f"{work}, and --min-workers is {least}."
    return f"{work}."


def _work(need: Demand, wanted: int) -> str:
    if need.running or need.runnable:
        ready = f"{need.runnable}{'+' if need.capped and need.runnable else ''}"
        return f"{need.running} running and {ready} ready jobs need {wording.count(wanted, 'worker')} here"
    return "No job can run" if need.paused or need.blocked or need.unknown else "No job is ready"
