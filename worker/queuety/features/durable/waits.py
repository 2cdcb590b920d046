"""What one run of a job knows of its sleeps, signals and calls, and how it comes to each."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from queuety import checks
from queuety.errors import JobCancelled, JobFailed, UsageError
from queuety.features.durable.model import Child, Kind, Start, State, Wait, Waiting, WaitStore
from queuety.features.durable.sparing import spared
from queuety.features.durable.tasks import Place, Tasks, WaitingTasks, patience
from queuety.features.steps.checkpoints import Checkpoints, running_step
from queuety.jobs import payloads
from queuety.jobs.time_limits import TimeLimits
from queuety.lazy import asyncio, cached_property
from queuety.models import Claim, NewJob, Outcome, Result, Seconds

if TYPE_CHECKING:
    from queuety.features.durable.calls import Call

_MOST_REPEATS = 100
_LEAST_RECHECK_SECONDS = 5
_OUTAGE_SECONDS = 0.25
_POSITIONS = 2**32  # for the steps that are finished between two ends of waits

_Rows = AbstractContextManager[Callable[[], list[NewJob]]]


def _no_rows() -> _Rows:
    return nullcontext(list[NewJob])


class Step(NamedTuple):
    """A call of `sleep`, `wait_for`, `call` or `call_many`, with its arguments checked."""

    kind: Kind
    name: str
    value: Callable[[Wait], Any]  # what it returns or raises, once it has ended
    due: float | datetime | None = None
    rows: Callable[[], _Rows] = _no_rows
    identity: str | None = None  # of a step that a run may come to again, for the same value


class Waits:
    def __init__(
        self, claim: Claim, store: WaitStore, steps: Checkpoints, time_limits: TimeLimits, tasks: Tasks
    ) -> None:
        self._claim = claim
        self._store = store
        self._steps = steps
        self._time_limits = time_limits
        self._scope = tasks
        self._lock = threading.Lock()
        self._known: int | None = None
        self._by_number: dict[int, Wait] = {}
        self._by_name: dict[str, Wait] = {}  # those that the job has come to, in any run
        self._uses: dict[str, tuple[Step, int]] = {}  # in this run: the first, and how many
        self._errors: dict[int, tuple[BaseException, int]] = {}  # the stored ones by `id`, with their steps
        self._awaited: dict[int, Wait] = {}
        self._has_own_thread_stopped = False
        self._is_leaving = False  # with all of its tasks and threads
        self._recheck: float | None = None
        steps.durable = self

    def resume(self) -> None:
        """Before the job's code runs again. One that has been retried first waits for its undoing."""
        with self._time_limits.paused():
            self._advance(None)
        if undos := [wait for wait in self._by_number.values() if wait.kind is Kind.UNDO and not wait.ended]:
            self._stop(undos[-1:])

    def start_over(self) -> None:
        """A middleware calls the job again."""
        self._uses.clear()

    def sleep(self, name: str, length: Seconds | datetime) -> Step:
        return Step(Kind.SLEEP, checks.step(name), lambda _: None, _due("the length of a sleep", length))

    def wait_for(self, name: str, timeout: Seconds | datetime | None) -> Step:
        def data(wait: Wait) -> Any:
            if wait.data is None:
                raise self._stored(TimeoutError(f"the signal {wait.name} did not come in time"), wait)
            return payloads.restored_value(wait.data)

        due = None if timeout is None else _due("timeout", timeout)
        return Step(Kind.SIGNAL, checks.signal(name), data, due, identity="")

    def call(self, name: str, call: "Call", payload: Mapping[str, object]) -> Step:
        def result(wait: Wait) -> Any:
            return self._results(wait, call, returns_errors=False)[0]

        name = checks.step(name)
        rows = partial(call.dispatching, name, [payload], many=False)
        return Step(Kind.CALL, name, result, None, rows, f"{call.handler} {dict(payload)!r}")

    def call_many(
        self, name: str, call: "Call", given: Iterable[Mapping[str, object]], *, returns_errors: bool
    ) -> Step:
        name, results = checks.step(name), partial(self._results, call=call, returns_errors=returns_errors)
        return Step(Kind.CALL_MANY, name, results, None, partial(call.dispatching, name, given, many=True))

    def take(self, step: Step) -> Any:
        """Return the step's value, or end this run until it has one."""
        if not self._has_begun(step):
            with step.rows() as rows:
                start = Start(step.kind, step.name, step.due, rows())
                with self._lock, self._time_limits.paused():
                    self._advance(start)
        if not (wait := self._by_name[step.name]).ended:
            self._stop([wait])
        return step.value(wait)

    async def atake(self, step: Step) -> Any:
        if not self._has_begun(step):
            async with self._tasks.beginning:
                with step.rows() as rows:
                    jobs = await asyncio.to_thread(rows) if step.kind is Kind.CALL_MANY else rows()
                    await self._aadvance(Start(step.kind, step.name, step.due, jobs))
        wait = self._by_name[step.name]
        if self._tasks.are_several():
            await self._tasks.wait(wait.number)
        elif not wait.ended:
            self._stop([wait])
        return step.value(self._by_number[wait.number])

    @property
    def position(self) -> int:
        return (self._known or 0) * _POSITIONS

    def before_step(self, name: str) -> None:
        if earlier := self._by_name.get(name):
            raise _two_kinds(name, earlier.kind, "once")
        self._require_running()

    async def await_turn(self, position: int) -> None:
        if self._tasks.are_several():
            await self._tasks.await_turn((position, 0))

    async def run_to_end(self, step: Coroutine[Any, Any, None]) -> None:
        await spared(step, partial(patience, self._time_limits))

    async def abandon(self) -> None:
        """End the waits of the tasks that the job has left behind, before its loop is closed."""
        await self._tasks.abandon()

    @property
    def result(self) -> Result | None:
        """Of a run that has come to a wait which is not over, even if the job has swallowed `Waiting`."""
        if not self._awaited:
            return None
        reason, numbers = next(iter(self._awaited.values())).kind.reason, tuple(self._awaited)
        claim = self._claim
        return Result(
            claim.id, claim.token, Outcome.DEFERRED, delay=self._recheck, reason=reason, awaits=numbers
        )

    def has_stored(self, error: BaseException) -> bool:
        """Whether every later attempt would get this error from the same step."""
        return id(error) in self._errors

    def blamed_for(self, errors: Iterable[BaseException]) -> tuple[int, ...]:
        return tuple({self._errors[id(error)][1] for error in errors if self.has_stored(error)})

    def stored_values(self) -> list[tuple[str, str]]:
        """The data of signals and the results of children, packed, each with the name of its step."""
        return [
            (wait.name, packed)
            for wait in list(self._by_number.values())
            for packed in (wait.data, *(c.outcome for c in wait.children if c.state is State.COMPLETED))
            if packed
        ]

    def undoings(self, step: str | None) -> int:
        """How often this step has been undone; or with None, all steps together."""
        undone = Counter(wait.name for wait in self._by_number.values() if wait.kind is Kind.UNDO)
        return undone.total() if step is None else undone[step]

    @cached_property
    def _tasks(self) -> WaitingTasks:
        return WaitingTasks(
            self._scope,
            self._steps,
            self._time_limits,
            self._ending,
            partial(self._aadvance, None),
            self._stop_all,
        )

    def _ending(self, number: int) -> Place | None:
        ended = self._by_number[number].ended
        return ended and (ended[0] * _POSITIONS - 1, ended[1])

    def _has_begun(self, step: Step) -> bool:
        """It raises unless the job may wait here."""
        name, earlier = step.name, self._by_name.get(step.name)
        if outer := running_step.get():
            raise UsageError(
                f"step {name} is inside step {outer}, whose function would run again at each wake-up;"
                " move it out of that function"
            )
        if self._steps.in_transaction():
            raise UsageError(
                f"step {name} cannot wait inside a transaction, which would stay open or be rolled back;"
                " end that first, and in an atomic job use once(atomic=True) instead"
            )
        if self._steps.has_name(name):
            raise _two_kinds(name, "once", step.kind)
        self._count_use(step)
        if earlier and earlier.kind is not step.kind:
            raise _two_kinds(name, earlier.kind, step.kind)
        if not (earlier and earlier.ended):
            self._require_running()
        return bool(earlier and earlier.is_begun)

    def _count_use(self, step: Step) -> None:
        """A step that is repeated ends at once. So a loop would not wait, or would get another's result."""
        first, uses = self._uses.get(step.name, (step, 0))
        self._uses[step.name] = first, uses + 1
        if first.kind is not step.kind:
            raise _two_kinds(step.name, first.kind, step.kind)
        if uses and (step.identity is None or step.identity != first.identity or uses >= _MOST_REPEATS):
            raise UsageError(
                f"the job has come to step {step.name} again, and a step happens only once;"
                f' in a loop give each its own name, as in f"{step.name} {{n}}"'
            )

    def _require_running(self) -> None:
        """On the way out to a wait, as in `finally`, no step begins. It does when the job gets there.

        The other threads of a plain job go on, since the wait may be for what they do.
        """
        is_stopped = self._has_own_thread_stopped and threading.get_ident() == self._steps.thread
        if self._is_leaving or is_stopped or isinstance(sys.exception(), Waiting):
            raise Waiting

    def _stop(self, waits: Iterable[Wait]) -> NoReturn:
        self._awaited |= {wait.number: wait for wait in waits}
        self._has_own_thread_stopped |= threading.get_ident() == self._steps.thread
        self._is_leaving |= self._scope.task is not None
        raise Waiting

    def _stop_all(self, numbers: Iterable[int], is_sure: bool) -> NoReturn:
        """Unless it `is_sure` that no task could go on, the job wakes to look, ever more seldom."""
        waits = [self._by_number[number] for number in numbers]
        if not is_sure:
            self._recheck = max(_LEAST_RECHECK_SECONDS, min(wait.age or 0 for wait in waits))
        self._stop(waits)

    def _advance(self, start: Start | None) -> None:
        self._learn(self._store.advance(self._claim, start, self._known))

    async def _aadvance(self, start: Start | None) -> None:
        """In an outage the job waits here, and its clock stands still."""
        advancing = asyncio.get_running_loop().run_in_executor(
            None, self._store.advance, self._claim, start, self._known
        )
        advancing.add_done_callback(asyncio.Future.exception)  # or asyncio logs it, if this task is cancelled
        while not (await asyncio.wait([advancing], timeout=_OUTAGE_SECONDS))[0]:
            self._time_limits.extend(_OUTAGE_SECONDS)
        self._learn(advancing.result())

    def _learn(self, waits: list[Wait]) -> None:
        self._by_number |= {wait.number: wait for wait in waits}
        self._by_name |= {
            wait.name: wait for wait in waits if wait.age is not None and wait.kind is not Kind.UNDO
        }
        self._known = max([self._known or 0, *(wait.ended[0] for wait in waits if wait.ended)])

    def _results(self, wait: Wait, call: "Call", *, returns_errors: bool) -> list[Any]:
        results = []
        for child in wait.children:
            result, error = _outcome(child, wait.name, call)
            if error and not returns_errors:
                raise self._stored(error, wait)
            results.append(self._stored(error, wait) if error else result)
        return results

    def _stored(self, error: Exception, wait: Wait) -> Exception:
        self._errors[id(error)] = error, wait.number
        return error


def _outcome(child: Child, step: str, call: "Call") -> tuple[Any, Exception | None]:
    who = f"job {child.id}, a child of step {step},"
    if child.state is State.BURIED:
        return None, JobFailed(f"{who} was buried: {child.outcome}")
    if child.state is State.CANCELLED:
        return None, JobCancelled(f"{who} was cancelled{f': {child.outcome}' if child.outcome else ''}")
    try:
        return call.result(child.outcome), None
    except UsageError:
        if child.outcome is not None:
            raise
        return None, JobFailed(f"{who} has completed with no result, as when a middleware skips it")


def _due(what: str, value: Seconds | datetime) -> float | datetime:
    return checks.moment(what, value) or 0 if isinstance(value, datetime) else checks.delay(what, value)


def _two_kinds(name: str, first: str, second: str) -> UsageError:
    return UsageError(f"the name {name} is used for both {first}() and {second}(); give each step its own")
