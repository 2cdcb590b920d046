"""Queuety: a job queue on the MySQL that you already run."""

from queuety.app import Queuety
from queuety.errors import (
    Bury,
    DatabaseError,
    DatabaseUnavailable,
    Defer,
    JobFailed,
    JobTimeout,
    PayloadError,
    QueuetyError,
    SchemaError,
    SettingsError,
    UsageError,
)
from queuety.jobs.context import CurrentJob, current_job
from queuety.jobs.function import Job
from queuety.records import Priority

__version__ = "0.1.0"

__all__ = [
    "Bury",
    "CurrentJob",
    "DatabaseError",
    "DatabaseUnavailable",
    "Defer",
    "Job",
    "JobFailed",
    "JobTimeout",
    "PayloadError",
    "Priority",
    "Queuety",
    "QueuetyError",
    "SchemaError",
    "SettingsError",
    "UsageError",
    "current_job",
]
