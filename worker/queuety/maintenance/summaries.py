"""Keeping the dashboard's sums up to date."""

from queuety import summaries
from queuety.service import Service
from queuety.worker.context import WorkerContext


class Summarizer(Service):
    interval = 5

    def __init__(self, context: WorkerContext) -> None:
        self._database = context.database

    def step(self) -> bool:
        return summaries.catch_up(self._database)
