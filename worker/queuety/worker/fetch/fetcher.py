"""Fetch: claiming jobs for a worker's free slots, from its queues in strict order or in turn."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from queuety.db.session import Session
from queuety.features.durable import job_events as durable
from queuety.features.ordering import sql as order_keys
from queuety.jobs.sql import outbox
from queuety.limits.admission import Admission
from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.suspects import Suspects
from queuety.models import MAX_PREFETCH, Reason, fold
from queuety.pool.context import Mode, PoolContext
from queuety.pool.shared_state.workers import WorkerState
from queuety.worker.fetch.claimer import SPARE_ROWS, Claimer, FreeSlots, Work
from queuety.worker.fetch.contended_gates import ContendedGates
from queuety.worker.fetch.crowded_handlers import CrowdedHandlers, Look
from queuety.worker.fetch.queue_scanner import QueueScanner
from queuety.worker.fetch.queue_search import QueueMemory, QueueSearch
from queuety.worker.fetch.scan_position import ScanPosition

_MOST_QUEUES = 16  # that one transaction claims from
_BUSY_GATES_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Fetched:
    work: list[Work]
    refusals: set[Reason]
    more: bool  # it stopped before the ready jobs ran out
    meets_suspect: bool
    unfinished_for: float | None  # when to look again, if it has not seen every lane since the last claim
    reopens_in: float  # the soonest that a closed handler's lanes open
    met_group_or_budget: bool


class Fetcher:
    def __init__(self, context: PoolContext, worker: WorkerState, resources: ResourceAdmission) -> None:
        self._context = context
        self._serves = context.options.mode is Mode.SERVE
        self._worker = worker
        self._resources = resources
        self._scanner = QueueScanner(context)
        self._queues = [
            QueueMemory(name, state, is_last=context.options.in_turn or state is context.shared.queues[-1])
            for name, state in zip(context.options.queues, context.shared.queues, strict=True)
        ]
        self._contended = ContendedGates()
        self.crowded = CrowdedHandlers(context.types)
        # A fetch asks for rows before it has seen any, so it expects jobs like the last.
        self._last_queue = self._queues[0]
        self._last_seconds = 0.0
        self._most_ahead = MAX_PREFETCH
        self._searched: set[QueueMemory] = set()  # since the last claim

    def begin(
        self, db: Session, free: FreeSlots, running: Mapping[int, int], company: list[int | None]
    ) -> Callable[[], Fetched]:
        """Defer the first reads, and return the rest of the fetch. The caller may drop that, and begin anew.

        `running` counts the busy slots by the number of their job.
        """
        context = self._context
        fetch_id = self._worker.fetch_id = secrets.randbits(62) or 1
        self._resources.begin(running, free.count)
        suspects = Suspects(db, context.identity.name, list(company))
        admission = Admission(db, context.types, context.catalog.budgets, self._resources, suspects, fetch_id)
        if running and self._worker.loop_blocked:  # with no job left, that is old news
            admission.refuse_async_jobs()
        if self._context.lacks_key_lately:
            admission.pass_over(self.crowded.lacking_keys)
        if (look := self.crowded.next_look()) is Look.AT_OTHERS:
            admission.pass_over(self.crowded.handlers)
        ahead = min(free.prefetch.expected(self._last_seconds, free.count), self._most_ahead)
        claimer = Claimer(db, context, admission, self._resources, free, ahead)
        admission.wait_for_gates(self._contended.before())
        # Before the search, which then finds any job that the relay wakes meanwhile.
        to_review = (
            None if self._serves else outbox.defer_subjects(db, outbox.Kind.REVIEW, context.options.queues)
        )
        read_queues = self._defer_read_of_queues(db)
        # A slow read comes after the settlement, which could otherwise have it done twice.
        likely = self._last_queue
        if context.options.in_turn:
            likely = next((queue for queue in self._in_order() if queue.state.ready), likely)
        is_worth_it = not (claimer.done or look or ScanPosition.has_run_out(likely.state))
        search = QueueSearch(db, likely, admission, claimer) if is_worth_it else None
        return partial(self._finish, db, admission, claimer, read_queues, to_review, search, look)

    def _defer_read_of_queues(self, db: Session) -> Callable[[], object]:
        if len(self._queues) == 1 or self._scanner.seconds_left:
            return lambda: None
        return self._scanner.defer_read(db)

    def _finish(
        self,
        db: Session,
        admission: Admission,
        claimer: Claimer,
        read_queues: Callable[[], object],
        to_review: Callable[[], set[int]] | None,
        begun: QueueSearch | None,
        look: Look | None,
    ) -> Fetched:
        read_queues()
        if look is Look.AT_NEWEST:
            queues = [queue.name for queue in self._queues if self._may_have_jobs(queue, admission)]
            claimer.claim(self.crowded.newest(db, queues, claimer.slots + SPARE_ROWS))
        fetched = self._search(db, admission, claimer, begun)
        if not claimer.done or claimer.work:
            self.crowded.after(look, claimer.last)
        if look is Look.AT_OTHERS:
            fetched = replace(fetched, more=True, unfinished_for=0)
        elif to_review and not (claimer.work or claimer.done):
            fetched = self._search_ahead_of_maintenance(db, admission, claimer, to_review()) or fetched
        self._resources.end()
        self._contended.after(admission.needed_gates, admission.busy_gates, claimed=bool(claimer.work))
        if fetched.work or fetched.unfinished_for is None:
            while self._searched:
                self._searched.pop().lanes.start_over()
        if claimer.work or claimer.met_single:
            quick = [work.profile.mean_seconds for work in claimer.work if work.profile]
            self._last_seconds = sum(quick) / len(quick) if quick else 0
            self._most_ahead = 2 * len(quick) if claimer.met_single else MAX_PREFETCH
        return fetched

    def _search_ahead_of_maintenance(
        self, db: Session, admission: Admission, claimer: Claimer, to_review: set[int]
    ) -> Fetched | None:
        """A flush must not end while maintenance has yet to wake a parent, or to pass an order key on."""
        fetched, seen = None, dict[int, int]()
        if to_review:
            durable.wake_ahead_of_relay(db, to_review)
            self._defer_read_of_queues(db)()
            fetched = self._search(db, admission, claimer)
        while not claimer.work and (waiters := order_keys.marked(db)) != seen:
            if order_keys.advance_marked(db, seen := waiters):
                self._defer_read_of_queues(db)()
                fetched = self._search(db, admission, claimer)
        return fetched

    def _in_order(self) -> list[QueueMemory]:
        if not self._context.options.in_turn:
            return self._queues
        first = self._queues.index(self._last_queue) + 1
        return self._queues[first:] + self._queues[:first]

    def _may_have_jobs(self, queue: QueueMemory, admission: Admission) -> bool:
        is_ready = len(self._queues) == 1 or queue.state.ready
        return bool(is_ready) and fold(queue.name) not in admission.closures.paused_queues

    def _search(
        self, db: Session, admission: Admission, claimer: Claimer, begun: QueueSearch | None = None
    ) -> Fetched:
        is_one = len(self._queues) == 1
        waits, fruitful, more = [None if is_one else self._scanner.seconds_left or None], 0, False
        for queue in () if claimer.done else self._in_order():
            if not self._may_have_jobs(queue, admission):
                continue
            before = len(claimer.work)
            is_begun = begun and begun.queue is queue and not before
            search = begun if begun and is_begun else QueueSearch(db, queue, admission, claimer)
            search.run()
            self._searched.add(queue)
            waits.append(search.unfinished_for)
            if len(claimer.work) > before:
                fruitful, self._last_queue = fruitful + 1, queue
            if claimer.done or fruitful == _MOST_QUEUES:
                more = bool(claimer.work) and not (search.exhausted and is_one)
                break
            if search.holds_back and not self._context.options.in_turn:
                break
        if admission.busy_gates:
            waits.append(0 if claimer.work or len(admission.busy_gates) == 1 else _BUSY_GATES_SECONDS)
        return Fetched(
            claimer.work,
            admission.refusals,
            more,
            claimer.meets_suspect,
            unfinished_for=min((wait for wait in waits if wait is not None), default=None),
            reopens_in=admission.reopens_in,
            met_group_or_budget=admission.met_group_or_budget,
        )
