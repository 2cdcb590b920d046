"""A job's sleeps, signals and children in a test, on a clock that jumps from one to the next."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from queuety.app import Queuety
from queuety.errors import JobCancelled, UsageError
from queuety.features.durable import model
from queuety.features.durable.model import CALLS, MAX_SIGNAL_BYTES, Child, Kind, Start, State, Wait
from queuety.jobs import payloads
from queuety.jobs.payloads.returns import MAX_RESULT_BYTES
from queuety.models import Claim, Failure, NewJob


@dataclass(slots=True)
class History:
    """What one job has waited for, from one run of it to the next."""

    waits: dict[int, Wait] = field(default_factory=dict)
    due: dict[int, timedelta] = field(default_factory=dict)
    children: dict[int, dict[int, NewJob]] = field(default_factory=dict)  # by id
    ends: int = 0

    def end(self, wait: Wait, data: str | None = None, children: Sequence[Child] = ()) -> None:
        self.ends += 1
        self.waits[wait.number] = replace(wait, ended=(self.ends, 0), data=data, children=children)

    def add(self, kind: Kind, name: str) -> Wait:
        number = max(self.waits, default=0) + 1
        return self.waits.setdefault(number, Wait(number, kind, name, age=0))

    def give_up(self, undone: Collection[str], blamed: Collection[int]) -> None:
        """Its next run calls those children again."""
        for name in undone:
            self.end(self.add(Kind.UNDO, name))
        for number in blamed:
            if self.waits[number].kind in CALLS:
                del self.waits[number], self.children[number]


class MemoryWaits:
    def __init__(
        self,
        app: Queuety,
        history: History,
        signals: Mapping[str, object],
        results: Mapping[str, object],
        run_child: Callable[[int, NewJob], tuple[object, timedelta]],
    ) -> None:
        """`run_child` gets a job with its id. It returns that job's value, and how long it has waited."""
        self.waited = timedelta()
        self._app = app
        self._history = history
        self._signals = signals
        self._results = results
        self._run_child = run_child
        self._began_at = datetime.now(UTC)
        self._due, self._children = history.due, history.children
        self._numbers = {(wait.kind, wait.name): wait.number for wait in history.waits.values()}

    def advance(self, claim: Claim, start: Start | None, known: int | None) -> list[Wait]:
        waits = self._history.waits
        if start:
            self._begin(start)
        elif known is not None:  # one task waits while another works
            self._end_next([number for number, wait in waits.items() if not wait.ended], runs_children=False)
        begun = start and self._numbers[start.kind, start.name]
        return [
            wait
            for wait in waits.values()
            if known is None or wait.number == begun or (wait.ended and wait.ended[0] > known)
        ]

    def skip_to_next(self, awaited: Sequence[int]) -> None:
        """For a job that has left to wait for these."""
        waits = [self._history.waits[number] for number in awaited]
        if not (any(wait.ended for wait in waits) or self._end_next(awaited, runs_children=True)):
            raise AssertionError(
                f"the job would wait for ever for the signal {waits[0].name};"
                f' pass signals={{"{waits[0].name}": ...}}'
            )

    def _begin(self, start: Start) -> None:
        history, recorder = self._history, self._app._dispatcher.recorder
        if (number := self._numbers.get((start.kind, start.name))) is None:
            model.require_room(start, len(history.waits), sum(map(len, self._children.values())))
            number = self._numbers[start.kind, start.name] = history.add(start.kind, start.name).number
        if isinstance(start.due, datetime):
            self._due[number] = start.due - self._began_at
        elif start.due is not None:
            self._due[number] = self.waited + timedelta(seconds=start.due)
        if start.kind in CALLS and recorder:
            self._children[number] = {recorder.record_job(job): job for job in start.children}

    def _end_next(self, numbers: Sequence[int], *, runs_children: bool) -> bool:
        """Signals come first, in the order given. Then children end, and only then does time pass."""
        history = self._history
        signalled = {wait.name: wait for n in numbers if (wait := history.waits[n]).kind is Kind.SIGNAL}
        for name in filter(signalled.__contains__, self._signals):
            history.end(
                signalled[name], payloads.pack_value(self._signals[name], "signal's data", MAX_SIGNAL_BYTES)
            )
            return True
        for number in filter(self._children.__contains__, numbers):
            if runs_children or history.waits[number].name in self._results:
                history.end(history.waits[number], children=self._ended_children(history.waits[number]))
                return True
            return False
        if (
            first := min(filter(self._due.__contains__, numbers), key=self._due.__getitem__, default=None)
        ) is None:
            return False
        self.waited = max(self.waited, self._due[first])
        history.end(history.waits[first])
        return True

    def _ended_children(self, wait: Wait) -> list[Child]:
        jobs = self._children[wait.number]
        if wait.name not in self._results:
            began = self.waited
            return [self._child(job_id, job, self._ran(job_id, job, began)) for job_id, job in jobs.items()]
        given = self._results[wait.name]
        results = [given] if wait.kind is Kind.CALL else given
        if not isinstance(results, list | tuple) or len(results) != len(jobs):
            raise UsageError(
                f"step {wait.name} has {len(jobs)} children, so give it a list of {len(jobs)} results"
            )
        return [self._child(*child, result) for child, result in zip(jobs.items(), results, strict=True)]

    def _ran(self, job_id: int, job: NewJob, began: timedelta) -> object:
        try:
            returned, waited = self._run_child(job_id, job)
        except AssertionError:
            raise
        except Exception as error:
            return error
        self.waited = max(self.waited, began + waited)
        return returned

    def _child(self, job_id: int, job: NewJob, result: object) -> Child:
        if isinstance(result, JobCancelled):
            return Child(job_id, State.CANCELLED, None)
        if isinstance(result, Exception):
            return Child(job_id, State.BURIED, Failure.of(result).message)
        if definition := self._app._registry.find(job.handler):
            return Child(job_id, State.COMPLETED, definition.returned.encode(result))
        return Child(job_id, State.COMPLETED, payloads.pack_value(result, "result", MAX_RESULT_BYTES))
