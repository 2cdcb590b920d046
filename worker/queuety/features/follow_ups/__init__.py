"""Follow-ups: a job that is told of each end of another which that one did not see.

Such an end is a crash, a kill, a cancel, an expiry or a deletion, or that the job was dropped as a duplicate.
An attempt shows that it has seen its end by giving `Effects`. The follow-up has the payload of the job that
has ended, and an `End` as its metadata. It is inserted by the transaction that ends that job.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Self

import msgspec
from msgspec import Struct

from queuety.db.session import Session, text
from queuety.features.follow_ups import sql
from queuety.jobs.feature import InsertStep, Settled
from queuety.jobs.sql.table import Columns
from queuety.models import Failure, NewJob

_MOST_MESSAGE = 500


class Fate(StrEnum):
    """An `Outcome` that ends a job, or one of the last two."""

    COMPLETED = "completed"
    SKIPPED = "skipped"
    BURIED = "buried"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    DELETED = "deleted"
    DUPLICATE = "duplicate"


class End(Struct, frozen=True):
    fate: Fate
    kind: str = ""  # of its failure
    message: str = ""
    was_running: bool = False
    # A copied row has these put in.
    job_id: int = 0
    handler: str = ""
    nonce: int = 0

    @classmethod
    def of(cls, metadata: str | None) -> Self:
        return msgspec.json.decode(metadata or "", type=cls)

    @property
    def as_metadata(self) -> str:
        return json.dumps(msgspec.to_builtins(self))


class Insert(InsertStep):
    has_rows = False

    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.follow_up is not None or job.is_follow_up

    def columns(self, job: NewJob) -> Columns:
        return {"is_follow_up": "1"} if job.is_follow_up else {"follow_up": text(job.follow_up)}


def on_settle(db: Session, settled: Sequence[Settled]) -> None:
    alike = defaultdict(list)
    for each in settled:
        if each.job.follow_up and each.outcome.ends_the_job and each.result.effects is None:
            failure = each.result.failure or Failure("", "")
            end = End(Fate(each.outcome), failure.kind, failure.message[:_MOST_MESSAGE])
            alike[end].append(each.job.id)
    for end, ids in alike.items():
        sql.copy(db, ids, end.as_metadata)


def before_delete(db: Session, ids: Collection[int]) -> None:
    """For locked jobs that have a follow-up, and whose end has not been settled."""
    sql.copy(db, ids, End(Fate.DELETED).as_metadata)


def before_replace(db: Session, job_id: int) -> None:
    """For a locked job that is about to take the payload of a later dispatch."""
    sql.copy(db, [job_id], End(Fate.DUPLICATE, message="a later dispatch has taken its place").as_metadata)


def of_duplicate(job: NewJob, other_id: int) -> NewJob:
    """For a call that the job `other_id` stands for, and that therefore never runs."""
    assert job.follow_up
    end = End(Fate.DUPLICATE, message=f"job {other_id} stands for it", job_id=other_id, handler=job.handler)
    return NewJob(
        *(job.follow_up, job.payload, job.queue, job.priority),
        metadata=end.as_metadata,
        types=job.types,
        is_encrypted=job.is_encrypted,
        is_follow_up=True,
    )
