"""A prefetch that is held up is not broken up, and its worker starts the rest however stale they are."""

import math

from chaos.app import app
from queuety.pool.maintenance.crashes import PrefetchBreaker
from queuety.worker.execute import slots

__all__ = ["app"]

PrefetchBreaker.step = lambda self: None  # type: ignore[method-assign]
vars(slots)["START_SECONDS"] = math.inf
