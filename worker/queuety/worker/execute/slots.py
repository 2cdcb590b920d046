"""Running one claim in a slot, with each step shown in shared memory."""

import contextvars
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from queuety.db.database import Database
from queuety.errors import DatabaseError, JobCancelled
from queuety.features.durable.store import StoredWaits
from queuety.features.encryption.keyring import Cipher
from queuety.features.steps.writer import CheckpointWriter
from queuety.jobs import progress
from queuety.jobs.context import Attempt
from queuety.jobs.sql.claims import START_SECONDS, fetch_of, tokens
from queuety.jobs.time_limits import Limit, TimeLimits
from queuety.limits import rates
from queuety.limits.permits import PermitBroker
from queuety.limits.rates import RateRule
from queuety.limits.resources.memory import ProcessMemory
from queuety.models import Claim, Outcome, Reason, Result
from queuety.php.rows import RUNTIME_KEY
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.counters import Counters
from queuety.pool.shared_state.workers import NO_ROOM, OUTCOMES, ClaimState, Phase, WorkerState
from queuety.settings import MB
from queuety.worker.execute.attempt import AttemptRunner, Threads
from queuety.worker.execute.event_loop import EventLoop
from queuety.worker.execute.outcomes import Ending
from queuety.worker.execute.progress_writer import ProgressWriter
from queuety.worker.execute.start_notes import StartNotes
from queuety.worker.execute.task_scope import TaskScope
from queuety.worker.fetch.claimer import Work

_AFTER_A_RUN = (None, Reason.REQUESTED, Reason.CHECKPOINT, Reason.SLEEP, Reason.SIGNAL, Reason.CHILD)


@dataclass(slots=True, eq=False)
class FailedHook:
    error: BaseException
    # Once the burial is saved: the internal job that calls it if this worker dies.
    stand_in: int | None = None


class Assignment(Struct, eq=False):
    """A claim in a worker. The worker's thread owns it, except from the executor's start until it ends."""

    work: Work
    state: ClaimState
    threads_before: Threads
    needs_thread: bool
    # To be saved.
    result: Result | None = None
    rate_uses: tuple[rates.Use, ...] = ()
    has_run: bool = False
    hook: FailedHook | None = None  # to be called in its slot, once the result is saved
    called_hook: int | None = None
    # Its result can wait, so its slot may go on to a prefetched job. False once it has ended and none has.
    passes_slot_on: bool = False
    current: tuple[Attempt, TaskScope, int] | None = None  # what runs now, for the thread that interrupts it

    @classmethod
    def publish(cls, work: Work, state: ClaimState, threads_before: Threads) -> "Assignment":
        kind, claim = work.type, work.claim
        state.job_id, state.job, state.prefetched = claim.id, kind.number, claim.prefetched
        state.phase, state.claimed_at = Phase.CLAIMED, time.monotonic()
        state.token = claim.token
        unusual = RUNTIME_KEY in (claim.payload or "") or (kind.definition.computes_group and not claim.group)
        needs_thread = (
            kind.needs_thread or claim.run_id or claim.has_saved or claim.overriding_rate or unusual
        )
        return cls(work, state, threads_before, bool(needs_thread))


class SlotRunner:
    """Shared by all of a worker's slots, in whichever thread each runs."""

    def __init__(
        self,
        context: PoolContext,
        place: int,
        database: Database,
        loop: EventLoop,
        memory: ProcessMemory,
        progress_writer: ProgressWriter,
        variables: contextvars.Context,
    ) -> None:
        """`variables` are as the start hooks have left them."""
        self.variables = variables
        self._context = context
        self._flags = context.flags
        self._worker: WorkerState = context.shared.workers[place]
        self._counters: Counters = context.counters[place]
        self._database = database
        self._backend = PermitBroker(database)
        self._loop = loop
        self._memory = memory
        self._progress_writer = progress_writer
        self._checkpoint_writer = CheckpointWriter(
            database, self._counters.count_checkpoints, self._wants_jobs_back
        )
        self._ciphers = {each: Cipher(context.registry.keyring, each) for each in (False, True)}
        self._wait_store = StoredWaits(database, self._ciphers[False])
        self._attempts = AttemptRunner(context)
        self._start_notes = StartNotes(database, context.identity.name, place)
        self._by_alarm = context.options.concurrency == 1
        self._alarm: TimeLimits | None = None
        self._alarm_fetch_id = 0
        if self._by_alarm and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGALRM, lambda *_: None)  # until the first job's time limits take it
            self._worker.alarm_pid = os.getpid()

    def told_to_stop(self) -> bool:
        return bool(self._flags.draining or self._worker.leaving)

    def close(self) -> None:
        self._checkpoint_writer.close()

    def _wants_jobs_back(self) -> bool:
        return self.told_to_stop() or bool(self._flags.retiring)

    def may_start(self) -> bool:
        """Without a fresh lease a claim could be recovered, or may have been already."""
        return not self._wants_jobs_back() and time.monotonic() < self._flags.lease_until

    def overgrown(self) -> bool:
        most = self._context.settings.worker_max_memory * MB * self._context.options.recycles
        return 0 < most <= self._memory.growth

    def run(self, assignment: Assignment) -> None:
        """The job, or after that its `failed()` hook."""
        job = assignment.work.type.definition
        if assignment.work.claim.run_id:
            job = job.as_step
        if hook := assignment.hook:
            attempt, _ = self._attempt(assignment)
            assignment.state.in_hook = True
            self.variables.copy().run(self._attempts.call_failed_hook, attempt, job, hook.error)
            assignment.state.in_hook = False
            assignment.current, assignment.hook, assignment.called_hook = None, None, hook.stand_in
        elif self._begin(assignment):
            attempt, scope = self._attempt(assignment)
            ending = self.variables.copy().run(
                self._attempts.run, attempt, job, scope, assignment.threads_before
            )
            self._end(assignment, attempt, ending)

    async def run_on_loop(self, assignment: Assignment) -> None:
        if self._begin(assignment):
            attempt, scope = self._attempt(assignment)
            job, scope.on_loop = assignment.work.type.definition, True
            ending = await self._attempts.run_on_loop(attempt, job, scope, assignment.threads_before)
            self._end(assignment, attempt, ending)

    def _begin(self, assignment: Assignment) -> bool:
        """Returns whether the job may start. If not, it is handed back."""
        state, claim = assignment.state, assignment.work.claim
        state.started_at = time.monotonic()
        # Shown before the clock is read: the maintainer takes back a stale claim that it finds unstarted.
        state.phase = Phase.RUNNING
        is_stale = time.monotonic() - state.claimed_at > START_SECONDS
        if claim.prefetched:
            stop = is_stale or not self.may_start() or self._worker.stuck or self.overgrown()
            # The lease is read again, so that whoever recovers the job finds the note.
            stop = stop or not (self._start_notes.before(assignment.work) and self.may_start())
        else:
            stop = not self.may_start() or (is_stale and self._is_lost(claim))
        if stop:
            state.phase, assignment.passes_slot_on = Phase.CLAIMED, claim.prefetched
            assignment.result = Result(claim.id, claim.token, Outcome.DEFERRED)
            self._note_rates(assignment, None)
        else:
            self._counters.count_run()  # beforehand, in case it kills this process
        return not stop

    def _is_lost(self, claim: Claim) -> bool:
        """It may have been cancelled meanwhile. In an outage the lease decides."""
        with suppress(DatabaseError):
            return self._database.run(lambda db: tokens(db, [claim.id])).get(claim.id) != claim.token
        return False

    def _attempt(self, assignment: Assignment) -> tuple[Attempt, TaskScope]:
        state, work, context = assignment.state, assignment.work, self._context
        scope = TaskScope(work.type.definition.target)
        limits = self._time_limits(work.claim, partial(_announce, state))
        limits.cancelled, limits.was_cancelled = lambda: state.is_cancelled, False
        limits.cancel_raises = JobCancelled
        limits.deliver = partial(self._loop.interrupt, scope)
        attempt = Attempt(
            work.claim,
            work.type.definition.name,
            self._backend,
            limits,
            finish=partial(self._loop.finish, scope, limits.lock),
            stopping=lambda: self.told_to_stop() or (state.token == work.claim.token and state.is_lost),
            transactions=context.registry.transactions,
            call_of=context.registry.call_of,
            wait_store=self._wait_store,
            tasks=scope,
            permits=work.permits,
            on_first_report=self._progress_writer.watch,
            checkpoint_store=self._checkpoint_writer,
            worker=context.identity.name,
            environment=context.registry.environment,
            cipher=self._ciphers[work.claim.is_encrypted or work.type.definition.is_encrypted],
        )
        assignment.current = attempt, scope, threading.get_ident()
        return attempt, scope

    def _time_limits(self, claim: Claim, announce: Callable[[Limit | None], None]) -> TimeLimits:
        """With one slot they are made anew for each fetch, in case a job has set its own alarm handler."""
        if not self._by_alarm:
            return TimeLimits(announce, by_alarm=False)
        fetch_id, limits = fetch_of(claim.id, claim.token), self._alarm
        if limits is None or limits.passed or fetch_id != self._alarm_fetch_id or not claim.prefetched:
            limits = self._alarm = TimeLimits(announce, by_alarm=True)
        limits.announce, self._alarm_fetch_id = announce, fetch_id
        return limits

    def _end(self, assignment: Assignment, attempt: Attempt, ending: Ending) -> None:
        state, work, claim = assignment.state, assignment.work, attempt.claim
        assignment.current = attempt.current = None
        seconds = time.monotonic() - state.started_at
        memory = max(self._memory.share(self._worker.busy), 0 if claim.prefetched else state.growth)
        result = replace(ending.result, seconds=seconds, memory_bytes=memory, waited=claim.waited)
        if attempt.report:
            attempt.has_ended = True
            self._progress_writer.forget(attempt)
            result = replace(result, progress=progress.encode(attempt.report))
        outcome, kept_size = result.outcome, 0
        output = result.output if work.type.definition.returns or claim.is_called else None
        if output or result.progress or result.effects:
            kept_size = self._worker.kept(state).write(output, result.progress, result.effects)
        state.outcome, state.kept_size = OUTCOMES.index(outcome), kept_size
        state.seconds, state.memory = seconds, memory
        state.phase = Phase.ENDED

        assignment.has_run = result.reason in _AFTER_A_RUN
        if not assignment.has_run:
            self._counters.count_run(-1)  # a limit turned it away
        elif claim.max_neighbours is not None and not outcome.succeeded:
            result = replace(result, cleared=True)  # it has run, and crashed nothing
        assignment.result = result
        if outcome is not Outcome.DEFERRED:
            self._context.shared.learn(work.type.number, seconds, memory)
        if memory > MB:
            self._memory.read()  # for `overgrown`
        if work.permits:
            self._note_rates(assignment, attempt.began)
        elif claim.prefetched:
            assignment.passes_slot_on = outcome.succeeded and kept_size != NO_ROOM
            if work.max_attempts == 1 and assignment.passes_slot_on:
                self._start_notes.after(result)
        if ending.error is not None and work.type.definition.has_failed_hook:
            last = outcome is Outcome.FAILED and claim.attempt >= work.max_attempts
            if last or outcome is Outcome.BURIED or (result.is_cut_short and work.max_attempts == 1):
                assignment.hook = FailedHook(ending.error)

    def _note_rates(self, assignment: Assignment, began: float | None) -> None:
        token, permits = assignment.work.claim.token, assignment.work.permits.items()
        uses = (
            rates.use_of(rule, permit, token, began) for rule, permit in permits if isinstance(rule, RateRule)
        )
        assignment.rate_uses = tuple(filter(None, uses))


def _announce(state: ClaimState, limit: Limit | None) -> None:
    if limit:
        state.limit_seconds, state.limit_source, state.limit_grace = limit.seconds, limit.source, limit.grace
    state.deadline = limit.deadline if limit else 0
