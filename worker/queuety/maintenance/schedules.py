"""Dispatching the app's scheduled jobs when they are due."""

from queuety.schedules import Ticker
from queuety.service import Service
from queuety.worker.context import WorkerContext


class Scheduler(Service):
    interval = 0.25

    def __init__(self, context: WorkerContext) -> None:
        self._ticker = Ticker(context.database, context.registry.schedules.values())

    def step(self) -> None:
        self._ticker.tick()
