"""A batch that drags on is not broken up, and its worker starts the rest without checking their claims."""

from chaos.app import app
from queuety.pool.maintenance.crashes import PrefetchBreaker
from queuety.worker.execute.slots import SlotRunner

__all__ = ["app"]

PrefetchBreaker.step = lambda self: None  # type: ignore[method-assign]
SlotRunner._is_lost = lambda self, claim: False  # type: ignore[method-assign]
