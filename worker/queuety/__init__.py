"""Queuety: a job queue on the MySQL that you already run."""

from queuety.admin.job_info import JobInfo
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
from queuety.features.batches.control import BatchInfo
from queuety.features.workflows.builder import Workflow
from queuety.features.workflows.control import WorkflowRun
from queuety.jobs.context import CurrentJob, current_job
from queuety.jobs.function import Job
from queuety.models import Priority
from queuety.version import __version__ as __version__

__all__ = [
    "Batch",
    "BatchInfo",
    "Bury",
    "CurrentJob",
    "DatabaseError",
    "DatabaseUnavailable",
    "Defer",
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
    "SchemaError",
    "SettingsError",
    "UsageError",
    "Workflow",
    "WorkflowRun",
    "current_job",
]
