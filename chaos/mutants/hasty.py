"""A task writes its result and its next step at once, in Celery's order, and then takes its time."""

import time

from celery.signals import task_postrun

from chaos.canvases.served import app
from queuety.contrib.celery import tracing

__all__ = ["app"]

vars(tracing)["_may_hold_back"] = lambda _: False
task_postrun.connect(lambda **_: time.sleep(0.05), weak=False)
