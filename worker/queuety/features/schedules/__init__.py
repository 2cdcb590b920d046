"""Schedules: jobs that the workers dispatch at regular times."""

import hashlib
import json
from collections.abc import Callable
from typing import Literal, get_args

from queuety import checks
from queuety.errors import UsageError
from queuety.features.schedules.recurrence import Recurrence
from queuety.models import NewJob, fold

Overlap = Literal["allow", "skip"]


class Schedule:
    def __init__(
        self, name: str | None, make_job: Callable[[], NewJob], recurrence: Recurrence, overlap: Overlap
    ) -> None:
        if overlap not in get_args(Overlap):
            raise UsageError(f"overlap must be allow or skip, not {overlap!r}")
        # Made now for its errors, and again by the worker: a job given by name may be defined further down.
        handler = make_job().handler
        self.name = checks.name("the schedule's name", handler if name is None else name, 255)
        self.make_job = make_job
        self.recurrence = recurrence
        self.overlap = overlap
        # Pods that differ on the times keep a row each, and so do not fight over one.
        times = [fold(self.name), recurrence.cron, recurrence.timezone, recurrence.every]
        self.version = hashlib.sha256(json.dumps(times).encode()).hexdigest()[:32]
