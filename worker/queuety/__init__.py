"""Queuety: a job queue on the MySQL that you already run."""

from importlib import import_module
from typing import TYPE_CHECKING

from queuety.app import Queuety
from queuety.errors import (
    Bury,
    DatabaseError,
    DatabaseUnavailable,
    Defer,
    JobCancelled,
    JobFailed,
    JobTimeout,
    NotFound,
    PayloadError,
    QueuetyError,
    Retry,
    SchemaError,
    SettingsError,
    UsageError,
)
from queuety.features.batches.builder import Batch
from queuety.features.workflows.builder import Workflow
from queuety.jobs.current import CurrentJob, current_job
from queuety.jobs.function import Job
from queuety.lazy import FIRST_USE
from queuety.models import Priority
from queuety.version import __version__ as __version__

if TYPE_CHECKING:
    from queuety.admin.groups import GroupInfo
    from queuety.admin.job_info import JobInfo
    from queuety.features.batches.control import BatchInfo
    from queuety.features.durable.timeline import StepInfo
    from queuety.features.schedules.listing import ScheduleInfo
    from queuety.features.workflows.control import WorkflowRun
else:

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with FIRST_USE:
            return getattr(import_module(_IMPORTED_ON_USE[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_IMPORTED_ON_USE]


_IMPORTED_ON_USE = {
    "GroupInfo": "queuety.admin.groups",
    "ScheduleInfo": "queuety.features.schedules.listing",
    "JobInfo": "queuety.admin.job_info",
    "BatchInfo": "queuety.features.batches.control",
    "StepInfo": "queuety.features.durable.timeline",
    "WorkflowRun": "queuety.features.workflows.control",
}

__all__ = [
    "Batch",
    "BatchInfo",
    "Bury",
    "CurrentJob",
    "DatabaseError",
    "DatabaseUnavailable",
    "Defer",
    "GroupInfo",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "JobTimeout",
    "NotFound",
    "PayloadError",
    "Priority",
    "Queuety",
    "QueuetyError",
    "Retry",
    "ScheduleInfo",
    "SchemaError",
    "SettingsError",
    "StepInfo",
    "UsageError",
    "Workflow",
    "WorkflowRun",
    "current_job",
]
