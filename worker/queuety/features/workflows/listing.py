"""Looking at workflow runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from queuety import checks
from queuety.db.database import Database
from queuety.db.paging import last_id
from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.encryption.keyring import Keyring
from queuety.features.workflows import plan, progress, steering
from queuety.features.workflows.sql import parts
from queuety.features.workflows.sql import runs as sql
from queuety.features.workflows.sql.parts import Part
from queuety.features.workflows.sql.runs import Run, Status
from queuety.jobs import payloads
from queuety.jobs.payloads import packing

STATUSES = tuple(status.value for status in Status if status is not Status.UNKNOWN)
MOST_LOOKED_AT = 20_000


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


@dataclass(frozen=True, slots=True)
class StageInfo:
    steps: list[str]  # several run at once
    items_of: str | None = None  # the key of the state that has the list of a for_each
    signal: str | None = None
    continues: bool = False  # past a failed item
    errors_into: str | None = None  # the key of the state that lists the items which it has gone past

    @classmethod
    def of(cls, stage: plan.Stage) -> "StageInfo":
        if isinstance(stage, plan.Steps):
            return cls([call.handler for call in stage.calls])
        if isinstance(stage, plan.ForEach):
            return cls([str(stage)], stage.key, continues=stage.continues, errors_into=stage.errors_into)
        return cls([stage.described(plan.length)], signal=stage.signal)


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: list[RunSummary]
    before: int | None  # for the next page; None after the last
    gave_up: bool  # it stopped there before the page was full


class Runs:
    def __init__(self, database: Callable[[], Database], keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    def latest(self, name: str | None, status: str | None, limit: int) -> list[RunSummary]:
        runs = self._database().run(lambda db: sql.latest(db, name, status, limit, range(2**63)))
        return list(map(RunSummary.of, runs))

    def page(self, name: str | None, status: str | None, limit: int, before: int | None = None) -> RunPage:
        """As `latest`, but it looks at no more than MOST_LOOKED_AT runs."""
        only = None if name is None else checks.name("the workflow's name", name, 255)
        wanted = None if status is None else checks.one_of("status", status, STATUSES)

        def read(db: Session) -> RunPage:
            top = before or last_id(db, db.tables.flow_runs) + 1
            lowest = sql.id_back_from(db, top, MOST_LOOKED_AT) if only or wanted else None
            runs = list(map(RunSummary.of, sql.latest(db, only, wanted, limit + 1, range(lowest or 0, top))))
            if len(runs) > limit:
                return RunPage(runs[:limit], runs[limit - 1].id, gave_up=False)
            return RunPage(runs, lowest, gave_up=bool(lowest))

        return self._database().run(read)

    def stages(self, run_id: int) -> list[StageInfo]:
        """There are none in the plan of a newer release."""
        with suppress(NewerRelease):
            stages = plan.decode(
                self._database().run(lambda db: steering.require(db, checks.run_id(run_id))).plan
            )
            return list(map(StageInfo.of, stages))
        return []

    def signal(self, run_id: int, name: str, data: Mapping[str, object]) -> bool:
        """As `app.workflows.signal`. Returns whether the run has a use for it."""
        order = progress.Signal(checks.signal(name), payloads.pack(data, "signal's data"))
        return self._database().transact(
            lambda db: steering.steer(db, checks.run_id(run_id), order, self._keyring)
        )

    def awaited(self, run: RunSummary, stages: Sequence[StageInfo]) -> list[str]:
        """The signals that it has yet to get, in order."""
        ahead = [stage.signal for stage in stages[run.stage :] if stage.signal]
        for kept in self._database().run(lambda db: sql.kept_signals(db, run.id)):
            if kept in ahead:
                ahead.remove(kept)
        return [] if run.status is Status.CANCELLED else ahead

    def show(self, run_id: int) -> tuple[RunSummary, Sequence[Part], str]:
        """The run, the jobs of its present stage, and its state as JSON."""

        def read(db: Session) -> tuple[RunSummary, Sequence[Part], str]:
            run = steering.require(db, checks.run_id(run_id))
            state = progress.shown_state(db, run, self._keyring)
            return RunSummary.of(run), parts.of_run(db, run_id), packing.unpack(state)[0]

        return self._database().run(read)


def withdrawn_with(db: Session, job_ids: Sequence[int], most: int) -> Iterator[int]:
    """The steps that are withdrawn if these jobs do not complete, since their runs then fail."""
    for run_id, steps in parts.unclaimed_beside(db, job_ids, most).items():
        with suppress(NewerRelease):
            if (run := sql.get(db, run_id)) and not StageInfo.of(plan.decode(run.plan)[run.stage]).continues:
                yield from steps
