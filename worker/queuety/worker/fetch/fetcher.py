"""Fetch: claiming jobs for a worker's free slots, from its queues in strict order."""

import itertools
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from queuety.db.session import Session
from queuety.features.ordering import sql as order_keys
from queuety.limits.admission import Admission
from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.suspects import Suspects
from queuety.models import Reason
from queuety.pool.context import Mode, PoolContext
from queuety.pool.shared_state.workers import TOKEN_BITS, WorkerState
from queuety.worker.fetch.claimer import Claimer, FreeSlots, Work
from queuety.worker.fetch.contended_gates import ContendedGates
from queuety.worker.fetch.queue_scanner import QueueScanner
from queuety.worker.fetch.queue_search import FirstRows, QueueMemory, QueueSearch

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
        self._worker = worker
        self._resources = resources
        self._scanner = QueueScanner(context)
        self._queues: dict[str, QueueMemory] = {}
        self._contended = ContendedGates()

    def fetch(
        self, db: Session, free: FreeSlots, running: Mapping[int, int], company: list[int | None]
    ) -> Fetched:
        """`running` counts the busy slots by the number of their job."""
        context = self._context
        fetch_id = self._worker.fetch_id = secrets.randbits(63 - TOKEN_BITS) or 1
        self._resources.begin(running, free.wanted)
        tokens = itertools.count(fetch_id << TOKEN_BITS)
        suspects = Suspects(db, context.identity.name, company)
        admission = Admission(db, context.types, context.catalog.budgets, self._resources, suspects, tokens)
        if running and self._worker.loop_blocked:  # with no job left, that is old news
            admission.refuse_async_jobs()
        claimer = Claimer(db, context, admission, free)
        refills = free.freed > 0 and any(
            queue.first_rows is FirstRows.AT_LIMIT for queue in self._queues.values()
        )
        admission.wait_for_gates(self._contended.before(refills=refills))
        fetched = self._search(db, admission, claimer)
        if context.options.mode is not Mode.SERVE and not (claimer.work or claimer.done):
            fetched = self._search_order_keys(db, admission, claimer) or fetched
        self._resources.end()
        self._contended.after(admission.needed_gates, admission.busy_gates, claimed=bool(claimer.work))
        if fetched.work or fetched.unfinished_for is None:
            for queue in self._queues.values():
                queue.lanes.start_over()
        return fetched

    def _search_order_keys(self, db: Session, admission: Admission, claimer: Claimer) -> Fetched | None:
        """A flush must not end before maintenance has seen what was dispatched in a caller's transaction."""
        fetched, seen = None, dict[int, int]()
        while not claimer.work and (waiters := order_keys.marked(db)) != seen:
            if order_keys.advance_marked(db, seen := waiters):
                fetched = self._search(db, admission, claimer)
        return fetched

    def _search(self, db: Session, admission: Admission, claimer: Claimer) -> Fetched:
        waits, fruitful, more = [self._scanner.seconds_left or None], 0, False
        for name, scan_position in self._scanner.ready(db, admission.closures.paused_queues):
            queue = self._queues.get(name) or self._queues.setdefault(name, QueueMemory(name))
            is_last = name == self._context.options.queues[-1]
            search = QueueSearch(db, queue, scan_position, admission, claimer, is_last=is_last)
            search.run()
            waits.append(search.unfinished_for)
            fruitful += search.claimed > 0
            if claimer.done or fruitful == _MOST_QUEUES:
                more = bool(claimer.work) and not (
                    search.exhausted and len(self._context.options.queues) == 1
                )
                break
            if search.holds_back:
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
