"""A Celery app on Queuety, with no broker. docs/how-to/from-celery.md has the settings.

A message is a job whose handler is the task's name (`publishing`). A worker runs it through Celery's own
tracer (`tracing`), and what follows its body commits with its completion (`runs`). Where a task does not see
its end, a follow-up gives it a final state (`endings`).
"""

from queuety.contrib.celery.backend import Backend
from queuety.contrib.celery.transport import Transport

__all__ = ["Backend", "Transport"]
