"""Batches: many jobs that are counted together, and the jobs that follow them."""

from collections.abc import Mapping

from queuety.features.batches.sql import members
from queuety.jobs.feature import InsertStep
from queuety.jobs.sql.table import Columns
from queuety.models import NewJob


class Insert(InsertStep):
    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.batch_id is not None

    def columns(self, job: NewJob) -> Columns:
        return {"member_of": f"{job.batch_id:d}"}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        members.add(self.db, {job_id: job.batch_id or 0 for job_id, job in jobs.items()})
