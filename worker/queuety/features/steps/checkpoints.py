"""What one attempt knows of the work that its job has done so far, and how it adds to that."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

from queuety import checks
from queuety.db import bridge
from queuety.db.callers_connection import has_begun
from queuety.db.transactions import Transactions
from queuety.errors import Bury, PayloadError, Unstorable, UsageError
from queuety.features.steps import atomic, sql
from queuety.features.steps.records import Records
from queuety.jobs import payloads
from queuety.jobs.time_limits import TimeLimits
from queuety.lazy import asyncio
from queuety.models import CHECKPOINT, WHOLE_JOB, NewJob

MAX_BYTES = 1024 * 1024  # of a checkpoint, and of all the names and values of `once` together

_Encode = Callable[[object], str | None]
# From a step's value: the row of the job that undoes it, and the error if the value does not fit that job.
Undo = Callable[[object], tuple[NewJob, PayloadError | None]]

running_step: ContextVar[str | None] = ContextVar("queuety_running_step", default=None)


class HandedBack(BaseException):
    """Raised at a checkpoint to end the attempt at no cost. `except Exception` lets it by."""


def is_only(error: BaseException, kind: type[BaseException]) -> bool:
    """A task group wraps what a checkpoint raises in one of its tasks."""
    return error.split(kind)[1] is None if isinstance(error, BaseExceptionGroup) else isinstance(error, kind)


class Durable(Protocol):
    """What a job's waits have to say about its other steps."""

    @property
    def position(self) -> int:
        """The least that a step may have which is finished now."""

    def before_step(self, name: str) -> None:
        """It may raise, so that the step does not run."""

    async def await_turn(self, position: int) -> None:
        """For a finished step, until the waits and steps that ended before it have returned."""

    async def run_to_end(self, step: Coroutine[Any, Any, None]) -> None:
        """So that no other task's failure cuts it off."""


class Checkpoints:
    def __init__(
        self,
        records: Records,
        transactions: Transactions,
        time_limits: TimeLimits,
        wants_jobs_back: Callable[[], bool],
    ) -> None:
        self.running: set[str] = set()  # the steps that have begun and are not yet saved
        self.saving: dict[str, int] = {}  # of those, the ones that have their value, and so their position
        self.durable: Durable | None = None
        self.thread = threading.get_ident()  # the job's own
        self._position = max(records.positions.values(), default=0)
        self._records = records
        self._time_limits = time_limits
        self._transactions = transactions
        self._wants_jobs_back = wants_jobs_back
        self._step_bytes = {name: len(name) + len(text) for name, text in records.values.items() if name}
        self._total_bytes = sum(self._step_bytes.values())
        self._lock = threading.Lock()
        self._output: list[str | None] = []  # that of the whole job, once it has committed
        # By step, for a job whose threads or tasks come to one at the same time.
        self._thread_locks: dict[str, threading.RLock] = {}
        self._task_locks: dict[str, asyncio.Lock] = {}

    def saved(self) -> Any:
        if self._records.is_unsure(CHECKPOINT):
            on_loop = asyncio._get_running_loop() is not None  # where no other task could end its transaction
            self._records.refresh(CHECKPOINT, self._connection(CHECKPOINT, None), waits=not on_loop)
        return self._value(CHECKPOINT)

    def checkpoint(self, value: object, given: Any) -> None:
        text, previous = _encode(value, "checkpoint"), self._records.values.get(CHECKPOINT)
        has_joined = self._write(CHECKPOINT, text, self._connection(CHECKPOINT, given), given)
        if self._is_wanted_back() and (not has_joined or self._records.goes_back_to(previous)):
            raise HandedBack

    async def acheckpoint(self, value: object, given: Any) -> None:
        text, previous = _encode(value, "checkpoint"), self._records.values.get(CHECKPOINT)
        has_joined = await self._awrite(CHECKPOINT, text, self._connection(CHECKPOINT, given), given)
        if self._is_wanted_back() and (
            not has_joined or await asyncio.to_thread(self._records.goes_back_to, previous)
        ):
            raise HandedBack

    def has_name(self, name: str) -> bool:
        return name in self._records.values or name in self.running

    def in_transaction(self) -> bool:
        transactions = self._transactions
        return transactions.atomic is not None or self._records.in_transaction(transactions.open_connection())

    def once(
        self, name: str, function: Callable[[], object], given: Any, undo: Undo | None, *, is_atomic: bool
    ) -> Any:
        name = self._step(name, function, given, is_atomic=is_atomic, is_async=False)

        def call() -> object:
            if inspect.isawaitable(value := function()):
                if inspect.iscoroutine(value):
                    value.close()
                raise UsageError(f"the function of step {name} is async; use `await job.aonce(...)`")
            return value

        with self._thread_locks.setdefault(name, threading.RLock()):
            if not self._is_done(name, given):
                with _Step(self, name, undo, is_atomic=is_atomic) as encode:
                    if is_atomic and self._is_nested(name):
                        with atomic.transaction(self._transactions) as connection, self._records.savepoint():
                            self._write(name, encode(call()), connection, connection)
                    elif is_atomic:
                        self._atomically(name, call, encode)
                    else:
                        self._write(name, encode(call()), self._connection(name, given), given)
            return self._value(name)

    async def aonce(
        self,
        name: str,
        function: Callable[[], Awaitable[object] | object],
        given: Any,
        undo: Undo | None,
        *,
        is_atomic: bool,
    ) -> Any:
        name = self._step(name, function, given, is_atomic=is_atomic, is_async=True)

        async def call() -> object:
            return await value if inspect.isawaitable(value := function()) else value

        async def run() -> None:
            with _Step(self, name, undo, is_atomic=is_atomic) as encode:
                if is_atomic and self._is_nested(name):
                    async with atomic.atransaction(self._transactions) as connection:
                        with self._records.savepoint():
                            await self._awrite(name, encode(await call()), connection, connection)
                elif is_atomic:
                    await self._aatomically(name, call, encode)
                else:
                    await self._awrite(name, encode(await call()), self._connection(name, given), given)

        async with self._task_locks.setdefault(name, asyncio.Lock()):
            if not await self._ais_done(name, given):
                await (self.durable.run_to_end(run()) if self.durable and undo and not is_atomic else run())
            # A step that is a part of another, or of a transaction, returns with that.
            if self.durable and not (running_step.get() or given is not None or self.in_transaction()):
                await self.durable.await_turn(self._records.positions.get(name, 0))
            return self._value(name)

    def whole_job(self, body: Callable[[], object], output: _Encode) -> str | None:
        """Run an atomic job's body, unless that has committed. Returns the `output` of what it returned."""
        if not self._has_committed():
            self._output = [self._atomically(WHOLE_JOB, body, output)]
        return self._output[0]

    async def awhole_job(self, body: Callable[[], Awaitable[object]], output: _Encode) -> str | None:
        is_unsure = self._records.is_unsure(WHOLE_JOB)
        if not (await asyncio.to_thread(self._has_committed) if is_unsure else self._has_committed()):
            self._output = [await self._aatomically(WHOLE_JOB, body, output)]
        return self._output[0]

    def _has_committed(self) -> bool:
        """A middleware may call the job again, also after an error that came just after its commit."""
        if not self._output and self._records.is_unsure(WHOLE_JOB):
            self._records.refresh(WHOLE_JOB, None)
            self._output = self._records.committed_output()
        return bool(self._output) or self._has(WHOLE_JOB)

    def _atomically(self, name: str, function: Callable[[], object], encode: _Encode) -> str | None:
        records = self._records
        try:
            with atomic.on_primary(self._transactions, partial(records.begin, name)) as connection:
                text = encode(function())
                atomic.flush(connection)
                records.seal(name, text, connection)
        except BaseException as error:
            records.rolled_back()
            if isinstance(error, Exception) and records.is_half_done(name):
                raise self._half_done(name) from error
            raise
        records.committed(name)
        return text

    async def _aatomically(
        self, name: str, function: Callable[[], Awaitable[object]], encode: _Encode
    ) -> str | None:
        records = self._records
        try:
            async with atomic.aon_primary(self._transactions, partial(records.begin, name)) as connection:
                text = encode(await function())
                if flushing := atomic.flush(connection):
                    await flushing
                await bridge.run(partial(records.seal, name, text), connection)
        except BaseException as error:
            records.rolled_back()
            if isinstance(error, Exception) and await asyncio.to_thread(records.is_half_done, name):
                raise self._half_done(name) from error
            raise
        await asyncio.to_thread(records.committed, name)
        return text

    def _is_nested(self, name: str) -> bool:
        """A step inside another transaction commits with that, so it must not keep the job's row locked."""
        inside = self._transactions.atomic is not None
        return inside or (
            self._transactions.joins and getattr(self._connection(name, None), "in_atomic_block", False)
        )

    def _is_wanted_back(self) -> bool:
        """An atomic job or step would lose all of its work."""
        return self._transactions.atomic is None and self._wants_jobs_back()

    def _is_done(self, name: str, given: Any) -> bool:
        if self._records.is_unsure(name):
            self._records.refresh(name, self._connection(name, given))
        return self._has(name)

    async def _ais_done(self, name: str, given: Any) -> bool:
        if self._records.is_unsure(name):
            await bridge.run(partial(self._records.refresh, name), self._connection(name, given))
        return self._has(name)

    def _has(self, name: str) -> bool:
        if self._records.values.get(name) == sql.BEGUN:
            raise self._half_done(name)
        return name in self._records.values

    def _half_done(self, name: str) -> Bury:
        self._records.forget(name)  # so that a person can retry it
        what = "the atomic job" if name == WHOLE_JOB else f"the atomic step {name}"
        return Bury(
            f"{what} committed before its end and then failed, so it may be half done; check its writes, and"
            " remove the commit or DDL statement from it before you retry it"
        )

    def _write(self, name: str, text: str, connection: Any, given: Any) -> bool:
        """Returns whether it has joined a transaction."""
        if has_joined := self._join(name, text, given)(connection):
            self._records.note_connection(name, connection)
        else:
            self._records.save(name, text)
        return has_joined

    async def _awrite(self, name: str, text: str, connection: Any, given: Any) -> bool:
        join = self._join(name, text, given)
        may_join = connection is not None or self._records.is_unsure(name) or self._is_chosen(given)
        if has_joined := may_join and await bridge.run(join, connection):
            self._records.note_connection(name, connection)
        else:
            await self._records.asave(name, text)
        return has_joined

    def _join(self, name: str, text: str, given: Any) -> Callable[[Any], bool]:
        records, is_chosen = self._records, self._is_chosen(given)
        is_remembered = (
            not is_chosen and records.is_unsure(name) and self._transactions.open_connection() is None
        )

        def join(connection: Any) -> bool:
            # The connection of an earlier checkpoint is joined only while that is still uncommitted on it.
            if is_remembered and not records.refresh(name, connection):
                return False
            return records.join(name, text, connection, is_chosen=is_chosen)

        return join

    def _is_chosen(self, given: Any) -> bool:
        return given is not None or self._transactions.atomic is not None

    def _connection(self, name: str, given: Any) -> Any:
        """The one whose transaction a step would join, or None."""
        if self._is_chosen(given):
            return self._transactions.connection(given)
        if (connection := self._transactions.open_connection()) is not None:
            return connection
        earlier = self._records.written_on(name)
        return earlier if earlier is not None and has_begun(earlier) else None

    def stored_values(self) -> list[tuple[str, str]]:
        """Packed, each with its name."""
        return [(name, text) for name, text in list(self._records.values.items()) if text != sql.BEGUN]

    def _value(self, name: str) -> Any:
        """Each call gives a copy, as a later attempt would get it."""
        return payloads.restored_value(self._records.values.get(name))

    def _step(self, name: str, function: object, given: Any, *, is_atomic: bool, is_async: bool) -> str:
        name = _step_name(name, function)
        if is_atomic:
            atomic.require(self._transactions, f"step {name}", awaits=is_async)
            if given is not None:
                raise UsageError(
                    f"step {name} is atomic, and so has a transaction of its own; remove connection="
                )
        return name

    def _step_value(self, name: str, value: object) -> str:
        text = _encode(value, f"value of step {name}")
        with self._lock:
            size = self._total_bytes - self._step_bytes.get(name, 0) + len(name) + len(text)
            if size > MAX_BYTES:
                raise Unstorable(
                    f"with step {name}, the job's steps would keep {size:,} bytes, past the limit of"
                    f" {MAX_BYTES:,}; return less from them, and use checkpoint() for a long loop"
                )
            self._total_bytes, self._step_bytes[name] = size, len(name) + len(text)
        return text


class _Step:
    """Lasts while a step runs and is saved. It gives the function that encodes the step's value.

    A class, since `@contextmanager` assigns to each exception, and a frozen one refuses that.
    """

    def __init__(self, steps: Checkpoints, name: str, undo: Undo | None, *, is_atomic: bool) -> None:
        self._steps, self._name, self._undo = steps, name, undo
        self._holds_cancel = undo is not None and not is_atomic  # a step that is cut off could not be undone
        self._misfit: PayloadError | None = None

    def __enter__(self) -> Callable[[object], str]:
        if self._steps.durable:
            self._steps.durable.before_step(self._name)
        self._outer = running_step.get()
        running_step.set(self._name)
        self._steps.running.add(self._name)
        if self._holds_cancel:
            self._steps._time_limits.hold_cancel(self)
        return self._encode

    def __exit__(self, kind: object, *_: object) -> None:
        running_step.set(self._outer)
        self._steps.saving.pop(self._name, None)
        self._steps.running.discard(self._name)
        if self._holds_cancel:
            self._steps._time_limits.let_cancel(self)
        if self._misfit and kind is None:
            raise Unstorable(f"the value of step {self._name} does not fit its undo job: {self._misfit}")

    def _encode(self, value: object) -> str:
        steps = self._steps
        text = steps._step_value(self._name, value)
        if self._undo:
            job, self._misfit = self._undo(value)
            steps._records.undos[self._name] = sql.encode_undo(job)
        with steps._lock:
            steps._position = max(steps._position + 1, steps.durable.position if steps.durable else 0)
            steps.saving[self._name] = steps._records.positions[self._name] = steps._position
        return text


def _step_name(name: str, function: object) -> str:
    if not callable(function):
        raise UsageError("once() takes a function, and not what it returns; write `lambda: ...`")
    return checks.step(name)


def _encode(value: object, noun: str) -> str:
    """What does not fit buries the job: another attempt would repeat the work, and do no better."""
    try:
        return payloads.pack_value(value, noun, MAX_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
