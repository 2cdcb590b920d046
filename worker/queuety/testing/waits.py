"""A job's sleeps, signals and children in a test, on a clock that jumps from one to the next."""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from queuety.app import Queuety
from queuety.errors import Defer, JobCancelled, UsageError
from queuety.features.durable import model
from queuety.features.durable.model import CALLS, MAX_SIGNAL_BYTES, Child, Kind, Start, State, Wait
from queuety.jobs import payloads
from queuety.jobs.payloads.returns import MAX_RESULT_BYTES
from queuety.models import Claim, Failure, NewJob

_SAME_BUT_FOR_A_SLIP = 0.85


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
                del self.waits[number], self.children[number], self.due[number]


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
        self._began_at = self._skipped_at = datetime.now(UTC)
        self._called_at: dict[int, timedelta] = {}
        self._ended_children: dict[int, list[Child]] = {}
        self._due, self._children = history.due, history.children
        self._numbers = {(wait.kind, wait.name): wait.number for wait in history.waits.values()}

    def advance(self, claim: Claim, start: Start | None, known: int | None) -> list[Wait]:
        waits = self._history.waits
        if start:
            self._begin(start)
        elif known is not None:  # one task waits while another works
            self._end_next([number for number, wait in waits.items() if not wait.ended], is_idle=False)
        begun = start and self._numbers[start.kind, start.name]
        return [
            wait
            for wait in waits.values()
            if known is None or wait.number == begun or (wait.ended and wait.ended[0] > known)
        ]

    def skip_to_next(self, awaited: Sequence[int]) -> None:
        """For a job that has left to wait for these."""
        waits = [self._history.waits[number] for number in awaited]
        if not (any(wait.ended for wait in waits) or self._end_next(awaited, is_idle=True)):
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
            self._called_at[number] = self.waited
            self._children[number] = {recorder.record_job(job): job for job in start.children}

    def _end_next(self, numbers: Sequence[int], *, is_idle: bool) -> bool:
        """Signals come first, in the order given. Time is skipped only once the job `is_idle`."""
        history = self._history
        waits = [history.waits[number] for number in numbers]
        signalled = {wait.name: wait for wait in waits if wait.kind is Kind.SIGNAL}
        for name in filter(signalled.__contains__, self._signals):
            data = payloads.pack_value(self._signals[name], "signal's data", MAX_SIGNAL_BYTES)
            history.end(signalled[name], data)
            return True
        for wait in waits:
            is_unknown = wait.kind in CALLS and wait.number not in self._ended_children
            if is_unknown and (is_idle or wait.name in self._results):
                self._ended_children[wait.number] = self._call(wait)
        timed = [wait for wait in waits if wait.number in self._due]
        first = min(timed, key=lambda wait: (self._due[wait.number], wait.kind not in CALLS), default=None)
        really_passed = datetime.now(UTC) - self._skipped_at
        if not first or not (is_idle or self._due[first.number] <= self.waited + really_passed):
            return False
        self.waited, self._skipped_at = max(self.waited, self._due[first.number]), datetime.now(UTC)
        history.end(first, children=self._ended_children.get(first.number, ()))
        return True

    def _call(self, wait: Wait) -> list[Child]:
        """It also notes when the last of them ends."""
        jobs, began = self._children[wait.number], self._called_at.get(wait.number, self.waited)
        if wait.name in self._results:
            given = self._results[wait.name]
            results = [given] if wait.kind is Kind.CALL else given
            if not isinstance(results, list | tuple) or len(results) != len(jobs):
                raise UsageError(
                    f"step {wait.name} has {len(jobs)} children, so give it a list of {len(jobs)} results"
                )
            ends = [(result, timedelta()) for result in results]
        else:
            unused = self._results.keys() - {name for _, name in self._numbers}
            for misspelt in difflib.get_close_matches(wait.name, unused, 1, _SAME_BUT_FOR_A_SLIP):
                if not any(map(str.isdigit, misspelt)):  # or it is that of another round of a loop
                    raise UsageError(
                        f"children= has {misspelt}, and the job calls {wait.name}; did you mean that?"
                    )
            ends = [self._ran(*child) for child in jobs.items()]
        self._due[wait.number] = began + max((waited for _, waited in ends), default=timedelta())
        return [self._child(*child, result) for child, (result, _) in zip(jobs.items(), ends, strict=True)]

    def _ran(self, job_id: int, job: NewJob) -> tuple[object, timedelta]:
        try:
            return self._run_child(job_id, job)
        except (AssertionError, Defer):
            raise
        except Exception as error:
            return error, timedelta()

    def _child(self, job_id: int, job: NewJob, result: object) -> Child:
        if isinstance(result, JobCancelled):
            return Child(job_id, State.CANCELLED, None)
        if isinstance(result, Exception):
            return Child(job_id, State.BURIED, Failure.of(result).message)
        if definition := self._app._registry.find(job.handler):
            return Child(job_id, State.COMPLETED, definition.returned.encode(result))
        return Child(job_id, State.COMPLETED, payloads.pack_value(result, "result", MAX_RESULT_BYTES))
