"""Looking at workflow runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from queuety.errors import NewerRelease
from queuety.storage import workflow_parts, workflows
from queuety.storage.database import Database
from queuety.storage.workflow_parts import Part
from queuety.storage.workflows import Run, Status
from queuety.workflows import control, plan

__all__ = ["Part", "RunSummary", "Runs", "Status"]


@dataclass(frozen=True, slots=True)
class RunSummary:
    id: int
    name: str
    status: Status
    stage: int  # how many are done
    stages: list[str]
    cost_units: int
    error: str | None
    created_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, run: Run) -> "RunSummary":
        try:
            stages, error = list(map(str, plan.decode(run.plan))), run.error
        except NewerRelease as unreadable:
            stages, error = [], run.error or str(unreadable)
        return cls(
            run.id,
            run.name,
            run.status,
            run.stage,
            stages,
            run.cost,
            error,
            run.created_at,
            run.finished_at,
        )


class Runs:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def latest(self, name: str | None, status: str | None, limit: int) -> list[RunSummary]:
        return list(
            map(RunSummary.of, self._database().run(lambda db: workflows.latest(db, name, status, limit)))
        )

    def show(self, run_id: int) -> tuple[RunSummary, Sequence[Part], str]:
        """The run, the jobs of its present stage, and its state as JSON."""
        return self._database().run(
            lambda db: (
                RunSummary.of(control.require(db, run_id)),
                workflow_parts.of_run(db, run_id),
                workflows.state(db, run_id),
            )
        )
