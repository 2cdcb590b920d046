"""Durable jobs: those that sleep, wait for a signal or call children, and the undoing of their steps.

A job that waits is a pending row that is not due. All that it waits for changes only under the lock of that
row, so of two things that race one wins. Whoever cannot get the lock at once leaves a note in the outbox.
"""

from collections.abc import Mapping

from queuety.features.durable.sql import children
from queuety.jobs.feature import InsertStep
from queuety.jobs.sql.table import Columns
from queuety.models import NewJob


class Insert(InsertStep):
    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.parent is not None

    def columns(self, job: NewJob) -> Columns:
        assert job.parent
        return {"parent_id": f"{job.parent.id:d}", "is_undo": f"{job.parent.is_undone:d}"}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        children.add(self.db, {job_id: job.parent for job_id, job in jobs.items() if job.parent})
