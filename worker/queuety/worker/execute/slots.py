"""The work of one slot: its claims, one after another, with each step shown in shared memory."""

import contextvars
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from queuety.db.database import Database
from queuety.errors import DatabaseError
from queuety.features.steps.writer import CheckpointWriter
from queuety.jobs import progress
from queuety.jobs.context import Attempt
from queuety.jobs.feature import Settled
from queuety.jobs.sql.claims import START_SECONDS, tokens
from queuety.jobs.time_limits import Limit, TimeLimits
from queuety.limits import rates
from queuety.limits.gated import Prefetched
from queuety.limits.permits import PermitBroker
from queuety.limits.rates import RateRule
from queuety.limits.resources.memory import ProcessMemory
from queuety.models import Claim, Outcome, Reason, Result
from queuety.php.rows import RUNTIME_KEY
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.counters import Counters
from queuety.pool.shared_state.workers import NO_ROOM, OUTCOMES, Slot, WorkerState
from queuety.settings import MB
from queuety.worker.execute.attempt import AttemptRunner, Threads
from queuety.worker.execute.event_loop import EventLoop
from queuety.worker.execute.outcomes import Ending
from queuety.worker.execute.progress_writer import ProgressWriter
from queuety.worker.execute.task_scope import TaskScope
from queuety.worker.fetch.claimer import Work


@dataclass(slots=True, eq=False)
class FailedHook:
    claim: Claim
    error: BaseException
    stand_in: int | None = (
        None  # once the burial is saved: the internal job that calls it if this worker dies
    )


@dataclass(slots=True, eq=False)
class Assignment:
    """A slot and its work. The worker's thread owns it, except from the executor's start until it ends."""

    number: int
    slot: Slot
    work: Work
    threads_before: Threads
    position: int = 0  # of the next claim to start
    # To be saved.
    results: list[Result] = field(default_factory=list)
    rate_uses: list[rates.Use] = field(default_factory=list)
    jobs_run: int = 0
    hook: FailedHook | None = None
    called_hook: int | None = None
    settled: list[Settled] | None = None  # if they have been saved already
    # What runs now, for the thread that interrupts it.
    current: tuple[Attempt, TaskScope, int] | None = None
    time_limits: TimeLimits | None = None
    kept_bytes: int = 0  # of the results in shared memory

    @property
    def goes_on(self) -> bool:
        """Once its results are saved, it has more to do."""
        return self.hook is not None or self.position < len(self.work.claims)

    @property
    def needs_thread(self) -> bool:
        kind, (claim, *others) = self.work.type, self.work.claims
        unusual = RUNTIME_KEY in (claim.payload or "") or (kind.definition.computes_group and not claim.group)
        return bool(kind.needs_thread or others or self.hook or claim.run_id or claim.has_saved or unusual)

    def publish(self) -> None:
        slot, claims = self.slot, self.work.claims
        slot.token = 0
        for entry, claim in zip(slot.entries, claims, strict=False):
            entry.job_id = claim.id
        slot.job, slot.count, slot.started, slot.finished = self.work.type.number, len(claims), 0, 0
        slot.claimed_at, slot.stuck_job = time.monotonic(), 0
        slot.token = claims[0].token

    def hand_back_the_rest(self, *, run_alone: bool) -> None:
        rest, self.position = self.work.claims[self.position :], len(self.work.claims)
        self.results += (Result(each.id, each.token, Outcome.DEFERRED, run_alone=run_alone) for each in rest)

    def announce(self, limit: Limit | None) -> None:
        if limit:
            self.slot.limit_seconds, self.slot.limit_source = limit.seconds, limit.source
        self.slot.deadline = limit.deadline if limit else 0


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
        self._attempts = AttemptRunner(context)
        self._by_alarm = context.options.concurrency == 1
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
        """Until its claims have ended, or one of them has to be saved at once."""
        job = assignment.work.type.definition
        assignment.kept_bytes = 0  # those before have been saved
        if hook := assignment.hook:
            attempt, _ = self._attempt(assignment, hook.claim)
            assignment.slot.in_hook = True
            self.variables.copy().run(
                self._attempts.call_failed_hook,
                attempt,
                job.as_step if hook.claim.run_id else job,
                hook.error,
            )
            assignment.slot.in_hook = False
            assignment.current, assignment.hook, assignment.called_hook = None, None, hook.stand_in
        while claim := self._begin(assignment):
            attempt, scope = self._attempt(assignment, claim)
            ending = self.variables.copy().run(
                self._attempts.run,
                attempt,
                job.as_step if claim.run_id else job,
                scope,
                assignment.threads_before,
            )
            if not self._end(assignment, attempt, ending):
                break

    async def run_on_loop(self, assignment: Assignment) -> None:
        if claim := self._begin(assignment):
            attempt, scope = self._attempt(assignment, claim, on_loop=True)
            job = assignment.work.type.definition
            self._end(
                assignment,
                attempt,
                await self._attempts.run_on_loop(attempt, job, scope, assignment.threads_before),
            )

    def _begin(self, assignment: Assignment) -> Claim | None:
        slot, claims, position = assignment.slot, assignment.work.claims, assignment.position
        if position == len(claims):
            return None
        claim = claims[position]
        # Shown before the revocation is read: the maintainer takes back only what lies beyond `started`.
        slot.started_at = time.monotonic()
        slot.started = position + 1
        revoked = slot.revoked_token == claim.token
        stop = revoked or not self.may_start() or (position and self._outgrew(slot, position - 1))
        if stop or (slot.started_at - slot.claimed_at > START_SECONDS and self._is_lost(claim)):
            slot.started = position
            assignment.hand_back_the_rest(run_alone=revoked)
            self._note_rates(assignment, claim, None)
            return None
        self._counters.count_run()  # beforehand, in case it kills this process
        return claim

    def _is_lost(self, claim: Claim) -> bool:
        """It may have been cancelled meanwhile. In an outage the lease decides."""
        with suppress(DatabaseError):
            return self._database.run(lambda db: tokens(db, [claim.id])).get(claim.id) != claim.token
        return False

    def _outgrew(self, slot: Slot, position: int) -> bool:
        if slot.entries[position].memory <= MB:
            return False
        self._memory.read()
        return self.overgrown()

    def _attempt(
        self, assignment: Assignment, claim: Claim, *, on_loop: bool = False
    ) -> tuple[Attempt, TaskScope]:
        limits, slot, scope = (
            assignment.time_limits,
            assignment.slot,
            TaskScope(assignment.work.type.definition.target),
        )
        if limits is None or limits.passed:
            # Anew for each claim, since a job may have put in an alarm handler of its own.
            limits = assignment.time_limits = TimeLimits(assignment.announce, by_alarm=self._by_alarm)
        limits.cancelled, limits.was_cancelled = lambda: slot.cancelled, False
        limits.deliver = partial(self._loop.interrupt, scope)
        scope.on_loop = on_loop
        attempt = Attempt(
            *(claim, assignment.work.type.definition.name, self._backend, limits),
            finish=partial(self._loop.finish, scope, limits.lock),
            stopping=lambda: self.told_to_stop() or slot.claim_lost,
            transactions=self._context.registry.transactions,
            permits=assignment.work.permits,
            on_first_report=self._progress_writer.watch,
            checkpoint_store=self._checkpoint_writer,
            worker=self._context.identity.name,
            environment=self._context.registry.environment,
        )
        assignment.current = attempt, scope, threading.get_ident()
        return attempt, scope

    def _end(self, assignment: Assignment, attempt: Attempt, ending: Ending) -> bool:
        """Returns whether the next claim may start. What the slot has no room for is saved first."""
        slot, work, claim = assignment.slot, assignment.work, attempt.claim
        assignment.current = attempt.current = None
        seconds = time.monotonic() - slot.started_at
        memory = max(self._memory.share(self._worker.busy), 0 if claim.prefetched else slot.growth)
        result = replace(ending.result, seconds=seconds, memory_bytes=memory, waited=claim.waited)
        entry = slot.entries[assignment.position]
        entry.outcome, entry.seconds, entry.memory = OUTCOMES.index(result.outcome), seconds, memory
        entry.kept_size = 0
        if attempt.report:
            attempt.has_ended = True
            self._progress_writer.forget(attempt)
            result = replace(result, progress=progress.encode(attempt.report))
        if result.progress or (result.output and work.type.definition.returns):
            output = result.output if work.type.definition.returns else None
            kept = self._worker.kept(slot)
            assignment.kept_bytes = kept.write(entry, assignment.kept_bytes, output, result.progress)
        slot.finished = assignment.position = assignment.position + 1

        if result.reason in (None, Reason.REQUESTED, Reason.CHECKPOINT):
            assignment.jobs_run += 1
            if claim.max_neighbours is not None and not result.outcome.succeeded:
                result = replace(result, cleared=True)  # it has run, and crashed nothing
        else:
            self._counters.count_run(-1)  # a limit turned it away
        assignment.results.append(result)
        self._note_rates(assignment, claim, attempt.began)
        if result.outcome is not Outcome.DEFERRED:
            self._context.shared.learn(work.type.number, seconds, memory)
        if ending.error is None:
            return result.outcome.succeeded and entry.kept_size != NO_ROOM
        if ending.raised(Prefetched):
            work.type.may_prefetch = False
        last = result.outcome is Outcome.FAILED and claim.attempt >= work.max_attempts
        last |= result.is_cut_short and work.max_attempts == 1
        if (last or result.outcome is Outcome.BURIED) and work.type.definition.has_failed_hook:
            assignment.hook = FailedHook(claim, ending.error)
            assignment.hand_back_the_rest(run_alone=False)  # or they would start late, even if cancelled
        return result.outcome.succeeded

    def _note_rates(self, assignment: Assignment, claim: Claim, began: float | None) -> None:
        for rule, permit in assignment.work.permits.items():
            if isinstance(rule, RateRule) and (use := rates.use_of(rule, permit, claim.token, began)):
                assignment.rate_uses.append(use)
