"""Moving a run from stage to stage, inside the transaction of whatever caused the move."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from queuety.db.paging import Page, Sweep
from queuety.db.session import Row, Session
from queuety.errors import Bury, NewerRelease, PayloadError
from queuety.features import webhooks
from queuety.features.durable import job_events as durable
from queuety.features.durable.sql import waits
from queuety.features.encryption import state as encrypted_state
from queuety.features.encryption.keyring import Keyring
from queuety.features.workflows import plan
from queuety.features.workflows.plan import MAX_STATE_BYTES, ForEach, Stage, Wait
from queuety.features.workflows.sql import parts as workflow_parts
from queuety.features.workflows.sql import runs
from queuety.features.workflows.sql.parts import Part
from queuety.features.workflows.sql.runs import Run, Status
from queuety.jobs import insertion, payloads
from queuety.jobs.payloads import Fields, packing
from queuety.jobs.sql import outbox, rows, table
from queuety.models import UNFINISHED, JobStatus
from queuety.wording import shortened

NEWER_RUN_SECONDS = 30  # for so long a step of a run that this release cannot read is left to other workers

_GIVEN_UP = (JobStatus.BURIED, JobStatus.FAILED)  # the second is how a cancelled job is stored
_MOST_ERROR_CHARACTERS = 500
_TOO_LARGE = (
    f"the state has passed the limit of {MAX_STATE_BYTES:,} bytes; store data elsewhere and pass its id"
)


class Signal(Struct, frozen=True):
    name: str
    data: str  # JSON, packed with its types


def start(db: Session, name: str, stages: Sequence[Stage], max_cost: int | None, state: str) -> int:
    """This may be a caller's transaction, so it touches no row but those that it inserts."""
    handler = next((call.handler for stage in stages for call in plan.calls(stage)), None)
    run = runs.create(db, name, handler, plan.encode(stages), max_cost, state)
    Progress(db, run).enter(payloads.unpack_fields(state))
    return run.id


def stages_of(run: Run) -> list[Stage]:
    """Raises NewerRelease for a run that this release must not move."""
    if run.status is Status.UNKNOWN:
        raise NewerRelease(f"the status of run {run.id}")
    return plan.decode(run.plan)


def shown_state(db: Session, run: Run, keyring: Keyring) -> str:
    """Packed with its types."""
    stored = runs.state(db, run.id)
    with suppress(NewerRelease):
        if plan.encrypted_lists(plan.decode(run.plan)) is not None:
            return encrypted_state.shown(keyring, stored)
    return stored


def live_stage(db: Session, run_id: int) -> int | None:
    """None if the run has no more use for a step. No step starts whose result could not be merged."""
    if (run := runs.get_for_step(db, run_id)) is None:
        raise Bury(f"it is a step of the workflow run {run_id}, which does not exist")
    stages_of(run)
    return None if run.status in (Status.COMPLETED, Status.CANCELLED) else run.stage


def try_hold(db: Session, run_id: int) -> bool:
    """Lock the run, and the steps that resuming it revives, unless another transaction holds one."""
    if not runs.try_hold(db, run_id):
        return False
    ids = [
        part.job_id
        for part in workflow_parts.of_run(db, run_id)
        if not part.done and part.job_status in _GIVEN_UP
    ]
    return len(rows.hold(db, ids, skip_locked=True)) == len(ids)


def step_completed(db: Session, run_id: int, job_id: int, output: str | None) -> None:
    if (run := runs.get_for_step(db, run_id, lock=True)) and run.status is not Status.CANCELLED:
        Progress(db, run).take_output(job_id, output or "{}")


def step_lost(db: Session, run_id: int, job_id: int, fate: str) -> None:
    run = runs.get(db, run_id, lock=True)
    if run and run.status.active and (number := workflow_parts.awaited(db, run_id, job_id)) is not None:
        with suppress(NewerRelease):  # that release finds the run broken, and fails it
            progress = Progress(db, run)
            if isinstance(stage := progress.stage, ForEach) and stage.continues:
                progress.take_output(job_id, _error_output(run, job_id, fate))
            else:
                progress.fail(f"{stage.part_name(number)} {fate}", job_id, number)


def _error_output(run: Run, job_id: int, fate: str) -> str:
    """Once many items have failed, their errors are cut short, so that they cannot fill the state."""
    most = _MOST_ERROR_CHARACTERS if run.output_bytes < MAX_STATE_BYTES // 8 else 40
    error = fate.removeprefix("was buried: ").removeprefix("was ")
    return packing.dump({"job_id": job_id, "error": shortened(error, most)})


def fail_broken_runs(status: Status) -> Sweep:
    """Another program may delete or bury a step's row. Its run then fails, rather than hang."""

    def sweep(db: Session, start: Row | None) -> Page:
        orphans, following = workflow_parts.orphans(db, status, start)
        for run_id, job_id in orphans.items():
            if runs.try_hold(db, run_id) and table.status(db, job_id) not in UNFINISHED:
                step_lost(db, run_id, job_id, "was ended or deleted by another program")
        return Page(0, following)

    return sweep


class Progress:
    """One change to a run that this transaction has locked."""

    def __init__(self, db: Session, run: Run) -> None:
        self.run = run
        self.stages = stages_of(run)
        self._db = db
        # Each encrypted value takes a third more, and about 130 bytes.
        self._most_bytes = MAX_STATE_BYTES * (1 if plan.encrypted_lists(self.stages) is None else 2)

    @property
    def stage(self) -> Stage:
        return self.stages[self.run.stage]

    def enter(self, state: Fields, parts: Sequence[Part] = ()) -> None:
        """Go on until a stage has to be waited for. `parts` are those that this stage has already."""
        try:
            while self.run.stage < len(self.stages):
                outputs = self._begin(state, parts)
                if outputs is None:
                    return
                state, parts = self._conclude(state, outputs), ()
        except PayloadError as error:
            self.fail(str(error))
        else:
            self._save(replace(self.run, status=Status.COMPLETED, error=None))

    def resume(self) -> None:
        """Enter the present stage again. What has been done in it is kept, and what has not is started."""
        parts = workflow_parts.of_run(self._db, self.run.id)
        table.revive(
            self._db, [part.job_id for part in parts if not part.done and part.job_status in _GIVEN_UP]
        )
        kept = [part for part in parts if part.done or part.job_status in (*UNFINISHED, *_GIVEN_UP)]
        workflow_parts.remove(
            self._db, self.run.id, {part.job_id for part in parts} - {p.job_id for p in kept}
        )
        self.enter(payloads.unpack_fields(runs.state(self._db, self.run.id)), kept)

    def take_output(self, job_id: int, output: str) -> None:
        """A failed run still takes what its last steps return, so that a retry need not repeat them."""
        if isinstance(self.stage if self.run.status.active else None, Wait):
            # A signal that was committed in time beats the timeout, also before the relay has come to it.
            for entry in outbox.take(self._db, [outbox.Kind.SIGNAL_RUN], [self.run.id]):
                self.take_signal(entry.read(Signal))
        run = self.run
        if not workflow_parts.record(self._db, run.id, job_id, output):
            return
        self.run = replace(run, parts_left=run.parts_left - 1, output_bytes=run.output_bytes + len(output))
        if isinstance(stage := self.stage, Wait) and stage.signal:
            self.clear_stage()
            self.fail(
                f"the signal {stage.signal} did not come within {plan.length(stage.seconds or 0)}", job_id
            )
        elif self.run.output_bytes > 2 * self._most_bytes:  # twice, since merging may drop a part of it
            self.fail(self._drop_outputs(), job_id)
        elif self.run.parts_left or not run.status.active:
            self._save(self.run)
        else:
            self.resume()

    def take_signal(self, signal: Signal) -> bool:
        """Returns whether the run has a use for it. It has none for a repeat."""
        db, run = self._db, self.run
        ahead = [stage.signal if isinstance(stage, Wait) else None for stage in self.stages[run.stage :]]
        if runs.kept_signals(db, run.id).count(signal.name) >= ahead.count(signal.name):
            return False
        runs.keep_signal(db, run.id, signal.name, signal.data)
        if run.status is Status.WAITING and ahead[0] == signal.name:
            self.resume()
        return True

    def fail(self, reason: str, job_id: int | None = None, number: int = 0) -> None:
        """A step that has started stays, with what it has saved and its idempotency key."""
        was_active = self.run.status.active
        self._withdraw_jobs(even_if_started=False)
        self._save(replace(self.run, status=Status.FAILED, error=reason))
        if was_active:
            calls = plan.calls(self.stage)
            handler = calls[min(number, len(calls) - 1)].handler if calls else None
            queue = self.stage.queue if isinstance(self.stage, Wait) else calls[0].queue
            webhooks.announce(
                self._db, [webhooks.workflow_failed(self.run.id, job_id, handler, reason, queue)]
            )

    def cancel(self) -> None:
        """The parts that are done stay, to show how far it has come."""
        self._withdraw_jobs(even_if_started=True)
        parts = workflow_parts.of_run(self._db, self.run.id)
        workflow_parts.remove(self._db, self.run.id, [part.job_id for part in parts if not part.done])
        self._save(replace(self.run, status=Status.CANCELLED, parts_left=0))

    def clear_stage(self) -> None:
        self._withdraw_jobs(even_if_started=True)
        workflow_parts.remove(self._db, self.run.id)
        self.run = replace(self.run, parts_left=0, output_bytes=0)

    def _drop_outputs(self) -> str:
        """For outputs that are too large, so that a retry runs the stage again. Returns the run's error."""
        if workflow_parts.may_have_committed(self._db, self.run.id):
            return f"{_TOO_LARGE}. Its steps have committed, so a retry does not run them again"
        self.clear_stage()
        return _TOO_LARGE

    def _begin(self, state: Fields, parts: Sequence[Part]) -> list[str] | None:
        """Insert the jobs that the stage lacks. If it lacks nothing, return its outputs."""
        db, run, stage = self._db, self.run, self.stage
        if isinstance(stage, Wait) and stage.signal:
            if (data := runs.take_signal(db, run.id, stage.signal)) is not None:
                self.clear_stage()
                return [data]
        elif parts and len(parts) == _size(stage, state) and all(part.done for part in parts):
            return workflow_parts.outputs(db, run.id)
        wanted = stage.jobs(run.id, state)
        if isinstance(stage, ForEach) and not wanted:
            return []
        if run.max_cost is not None and (cost := run.cost + stage.cost(len(wanted))) > run.max_cost:
            raise PayloadError(f"{stage} would bring the cost to {cost}, past the budget of {run.max_cost}")
        if isinstance(stage, ForEach):
            # Without the list, or the work would grow with the square of its length.
            rest = {key: value for key, value in state.items() if key != stage.key}
            runs.set_step_input(db, run.id, payloads.pack_fields(rest))
        present = {part.number for part in parts}
        missing = {number: job for number, job in enumerate(wanted) if number not in present}
        if first_id := insertion.insert_many(db, missing.values()):
            workflow_parts.add(db, run.id, missing, first_id)
        status = Status.WAITING if isinstance(stage, Wait) else Status.RUNNING
        left = len(wanted) - sum(part.done for part in parts)
        self._save(replace(self.run, status=status, parts_left=left, error=None))
        return None

    def _conclude(self, state: Fields, outputs: Sequence[str]) -> Fields:
        stage = self.stage
        self.run = replace(self.run, parts_left=0, output_bytes=0)
        merged = stage.merge(state, [payloads.unpack_fields(output) for output in outputs])
        if len(text := payloads.pack_fields(merged)) > self._most_bytes:
            raise PayloadError(self._drop_outputs())
        workflow_parts.remove(self._db, self.run.id)
        runs.set_state(self._db, self.run.id, text)
        self.run = replace(self.run, stage=self.run.stage + 1, cost=self.run.cost + stage.cost(len(outputs)))
        return merged

    def _withdraw_jobs(self, *, even_if_started: bool) -> None:
        parts = workflow_parts.of_run(self._db, self.run.id)
        pending = [part.job_id for part in parts if part.job_status == JobStatus.PENDING]
        durable.look_again(self._db, waits.with_steps(self._db, pending))  # to undo them
        table.withdraw(self._db, pending, even_if_started=even_if_started)

    def _save(self, run: Run) -> None:
        self.run = run
        runs.save(self._db, run)


def _size(stage: Stage, state: Fields) -> int:
    return len(state[stage.key].plain) if isinstance(stage, ForEach) else len(plan.calls(stage)) or 1
