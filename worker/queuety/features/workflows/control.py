"""`app.workflows`: looking at runs and steering them. None of it needs the workflow's code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from queuety import checks
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import NotFound, QueuetyError
from queuety.features.workflows.plan import State, Wait
from queuety.features.workflows.progress import Progress
from queuety.features.workflows.sql import runs
from queuety.features.workflows.sql.runs import Run, Status
from queuety.jobs import payloads


@dataclass(frozen=True, slots=True)
class WorkflowRun:
    """A snapshot of a workflow run.

    Attributes:
        id: The id that `Workflow.dispatch` returned.
        name: The workflow's name.
        status: `running`, `waiting`, `completed`, `failed` or `cancelled`.
        state: The state so far, as plain JSON.
        error: Why the run failed, or None.
    """

    id: int
    name: str
    status: Status
    state: State
    error: str | None


class Workflows:
    """`app.workflows`: inspect, signal, cancel and retry runs. It does not need the workflow's code.

    Each method raises `NotFound` if the run is unknown, purged or not yet committed.
    """

    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def get(self, run_id: int) -> WorkflowRun:
        """Return a run's status and state."""

        def read(db: Session) -> WorkflowRun:
            run = require(db, run_id)  # first: the state is then no older than the status
            return WorkflowRun(
                run.id, run.name, run.status, payloads.decode(runs.state(db, run.id)), run.error
            )

        return self._database().run(read)

    def signal(self, run_id: int, name: str, data: Mapping[str, object] | None = None) -> None:
        """Send a signal, whose `data` is merged into the state. It may come before the run waits for it.

        A repeated signal is ignored. One that the workflow never waits for raises `QueuetyError`.
        """
        name, text = (
            checks.signal(name),
            payloads.encode_unchanged({} if data is None else data, "signal's data"),
        )

        def send(db: Session, progress: Progress) -> None:
            run = _unless(progress.run, "be signalled", Status.CANCELLED)
            signals = [stage.signal if isinstance(stage, Wait) else None for stage in progress.stages]
            if name not in signals:
                others = ", ".join(dict.fromkeys(filter(None, signals))) or "none"
                raise QueuetyError(f"run {run.id} never waits for {name}; its signals are: {others}")
            if runs.kept_signals(db, run.id).count(name) >= signals[run.stage :].count(name):
                return  # a repeat
            runs.keep_signal(db, run.id, name, text)
            if run.status is Status.WAITING and signals[run.stage] == name:
                progress.resume()

        self._change(run_id, send)

    def cancel(self, run_id: int) -> None:
        """Cancel a run permanently. Running steps finish, and what they return is dropped."""

        def cancel(db: Session, progress: Progress) -> None:
            if _unless(progress.run, "be cancelled", Status.COMPLETED).status is not Status.CANCELLED:
                progress.cancel()

        self._change(run_id, cancel)

    def retry(self, run_id: int, *, max_cost_units: int | None = None) -> None:
        """Resume a failed run from the step that failed. `max_cost_units` replaces its budget."""
        budget = None if max_cost_units is None else checks.max_cost_units(max_cost_units)

        def retry(db: Session, progress: Progress) -> None:
            run = _unless(progress.run, "be retried", *set(Status) - {Status.FAILED})
            progress.run = replace(run, max_cost=budget or run.max_cost)
            progress.resume()

        self._change(run_id, retry)

    def _change(self, run_id: int, change: Callable[[Session, Progress], None]) -> None:
        def locked(db: Session) -> None:
            require(db, run_id)  # a locking read would wait for a dispatch that is not committed
            change(db, Progress(db, require(db, run_id, lock=True)))

        self._database().transact(locked)


def require(db: Session, run_id: int, *, lock: bool = False) -> Run:
    if run := runs.get(db, checks.whole("a run's id", run_id, 2**63), lock=lock):
        return run
    raise NotFound(f"there is no workflow run {run_id}; it may have been purged, or not be committed yet")


def _unless(run: Run, action: str, *statuses: Status) -> Run:
    if run.status in statuses:
        raise QueuetyError(f"run {run.id} is {run.status}, so it cannot {action}")
    return run
