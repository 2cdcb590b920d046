"""A worker's loop. In each pass one transaction saves all that has finished and fills the free slots."""

import time
from dataclasses import replace
from functools import partial

from queuety.db.server_errors import Rejected
from queuety.db.session import Session
from queuety.errors import DatabaseError, NewerRelease
from queuety.jobs.feature import Settled
from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.resources.cpu import CpuAdmission
from queuety.limits.resources.memory import ProcessMemory
from queuety.models import Reason
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.workers import Status
from queuety.worker.completer import Completer
from queuety.worker.execute.executor import Executor
from queuety.worker.execute.slots import Assignment, SlotRunner
from queuety.worker.fetch.claimer import FreeSlots
from queuety.worker.fetch.fetcher import Fetched, Fetcher
from queuety.worker.fetch.polling import Polling
from queuety.worker.lifetime import Lifetime
from queuety.worker.slot_table import SlotTable

_WAKE_SECONDS = 0.1
_IDLE_SECONDS = 1


class Worker:
    def __init__(
        self,
        context: PoolContext,
        place: int,
        runner: SlotRunner,
        executor: Executor,
        slots: SlotTable,
        memory: ProcessMemory,
    ) -> None:
        settings, options = context.settings, context.options
        self._context = context
        self._shared = context.shared
        self._state = state = context.shared.workers[place]
        self._counters = context.counters[place]
        self._runner = runner
        self._executor = executor
        self._memory = memory
        self._resources = ResourceAdmission(
            settings,
            context.shared,
            state,
            memory,
            recycles=options.recycles,
            time_box=context.time_box,
            long_jobs=context.long_jobs,
        )
        self._cpu = CpuAdmission(options.concurrency, enabled=settings.resource_admission)
        self._fetcher = Fetcher(context, state, self._resources)
        self._completer = Completer(context, self._counters)
        self._lifetime = Lifetime(context, state, runner, memory)
        self._polling = Polling(context)
        self._slots = slots
        self._outage = context.database.outage()

    def run(self) -> None:
        self._await_crashed_workers()
        while not self._lifetime.over or self._state.busy:
            must_save = self._collect()
            # Shown before the flags are read, so that a retiring pool never looks idle too soon.
            self._state.claiming = True
            free = self._free_slots(must_save)
            starting = []
            if must_save or (free and free.count and not self._polling.seconds_left):
                starting = self._exchange(free)
            self._state.claiming, self._state.claims_long_job, self._state.fetch_id = False, False, 0
            if starting := starting + self._slots.fill():
                self._cpu.note_started(self._slots.running)
            self._executor.start(starting, self._completer.report)
            if not starting:
                self._wait(is_free=bool(free and free.count))

    def _await_crashed_workers(self) -> None:
        """Their jobs are about to come back, and need a worker that is still empty."""
        while (
            self._context.options.concurrency > 1
            and any(self._shared.having(Status.DEAD))
            and not self._runner.told_to_stop()
        ):
            time.sleep(0.01)

    def _collect(self) -> bool:
        """Returns whether there are results that must be saved now."""
        ended, is_due = self._executor.take_ended()
        for assignment in ended:
            if assignment.result:
                self._state.jobs_run += assignment.has_run
                self._state.jobs_taken -= not assignment.has_run
                self._cpu.note_finished(assignment.has_run)
                self._fetcher.crowded.note(assignment.work.type, assignment.result)
            if not assignment.hook:
                self._slots.stop_counting(assignment)
        self._completer.unsaved += ended
        return is_due and bool(self._completer.unsaved)

    def _free_slots(self, must_save: bool) -> FreeSlots | None:
        state, slots, running = self._state, self._slots, self._slots.running
        if must_save or not self._polling.seconds_left:
            self._memory.read()
        left = self._lifetime.jobs_left(running)
        slots.ceiling = min(self._cpu.ceiling(running), self._executor.capacity)
        state.short_of_cpu = self._cpu.window.short and running > 0
        if not (left and self._runner.may_start()):
            state.short_of_memory = False
            return None
        count = min(slots.free, left)
        if not count and state.short_of_cpu and time.monotonic() > self._context.flags.quiet_until:
            self._counters.count_deferral(Reason.CPU)
        prefetch = slots.prefetch(left - count)
        if not (count or (prefetch.slots and prefetch.room)):
            return None
        others = (worker for worker in self._shared.staying() if worker is not state)
        yields = self._lifetime.replaceable and not any(w.isolating or not w.busy for w in others)
        return FreeSlots(count, prefetch, yields_to_suspects=yields)

    def _exchange(self, free: FreeSlots | None) -> list[Assignment]:
        """Returns the assignments to start: those that call their hook, and the new ones that have a slot."""
        if not self._slots.running:
            self._slots.rest(self._memory.rss)

        def save_and_fetch(db: Session) -> tuple[list[Settled], Fetched | None]:
            if free is None:
                return self._completer.save(db), None
            begin = partial(self._fetcher.begin, db, free, self._slots.by_job(), self._slots.company())
            # Any other settlement may make jobs ready, and must not wait for a lock with ready rows held.
            begun = begin() if self._completer.looks_plain else None
            settled = self._completer.save(db)
            return settled, (begun if begun and self._completer.looks_plain else begin())()

        if free:
            self._polling.before()
        self._context.flags.exchanged_at = time.monotonic()
        try:
            settled, fetched = self._context.database.transact(save_and_fetch)
        except (DatabaseError, NewerRelease) as error:
            # If the commit went through, the maintainer finds claims that no slot shows, and returns them.
            self._state.fetch_id, fetched = 0, None
            if not (self._completer.unsaved and isinstance(error, Rejected | NewerRelease)):
                self._polling.pause(self._outage.note(error))
            settled = self._completer.persist()
        else:
            self._outage.end()
        if self._completer.finish_batches(settled, fetched.work if fetched else ()) and fetched:
            fetched = replace(fetched, more=True, unfinished_for=0)  # their callbacks are ready
        return self._start(self._completer.committed(settled), fetched)

    def _start(self, saved: list[Assignment], fetched: Fetched | None) -> list[Assignment]:
        starting = [assignment for assignment in saved if assignment.hook]
        self._slots.release([assignment for assignment in saved if not assignment.hook])
        if fetched is None:
            self._resources.begin(self._slots.by_job(), 0)
            return starting
        starting += self._slots.assign(fetched.work)
        self._context.flags.ready = True
        if fetched.work:
            self._context.flags.has_started_a_job = True
            self._state.jobs_taken += len(fetched.work)
            if len(self._slots.held) == len(fetched.work):
                self._memory.added()  # what the claim itself took is not the jobs'
        self._polling.after(fetched)  # first, so that a worker that is woken finds that this one has polled
        if fetched.more and any(other.listening for other in self._shared.workers):
            self._shared.wakeup.set()
        for reason in fetched.refusals:
            self._counters.count_deferral(reason)
        self._state.short_of_memory = Reason.SYSTEM_MEMORY in fetched.refusals and not fetched.more
        self._lifetime.after(fetched, self._slots.active)
        return starting

    def _wait(self, *, is_free: bool) -> None:
        if self._lifetime.over and not self._state.busy:
            return
        seconds = _WAKE_SECONDS
        if is_free:
            # A supervisor that begins to drain sets the wake-up, so an idle worker can sleep.
            idle = self._context.options.supervised and not (
                self._slots.running or self._state.short_of_memory
            )
            seconds = min(self._polling.seconds_left, _IDLE_SECONDS if idle else _WAKE_SECONDS)
        if 0 < self._slots.running < self._context.options.concurrency and not is_free:
            seconds = min(seconds, self._cpu.seconds_to_next_sample)
        listening = self._state.listening = is_free and not self._state.short_of_memory
        self._executor.wait(seconds, [self._shared.wakeup] * listening)
        self._state.listening = False
        if listening and not self._context.flags.draining and self._shared.wakeup.take():
            self._polling.wake()
