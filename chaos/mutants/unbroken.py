"""A batch that drags on is not broken up, so its worker keeps the jobs that a cancel is waiting for."""

from chaos.app import app
from queuety.maintenance.batches import BatchBreaker

__all__ = ["app"]

BatchBreaker.step = lambda self: None  # type: ignore[method-assign]
