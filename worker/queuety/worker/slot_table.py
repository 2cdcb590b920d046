"""A worker's claims: which have a slot, and which wait for one in its prefetch."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence

from queuety.models import Profile
from queuety.pool.shared_state.workers import ClaimState, WorkerState
from queuety.worker.execute.slots import Assignment
from queuety.worker.fetch.claimer import Work
from queuety.worker.fetch.prefetch import Prefetch


class SlotTable:
    """A claim stops counting when its job has ended, and is released when that has been saved.

    It belongs to the worker's thread. Other threads use only `pass_on` and `prefetch_is_low`.
    """

    def __init__(self, state: WorkerState, profile_of: Callable[[int], Profile | None]) -> None:
        self.held: set[Assignment] = set()
        self.running = 0  # slots in use
        self.ceiling = state.concurrency  # how many may be
        self._state = state
        self._profile_of = profile_of
        self._counted: set[Assignment] = set()
        self._waiting: deque[Assignment] = deque()
        self._low_mark = 0
        # Of those that count. The first two go by the number of their job.
        self._quick = Counter[int]()
        self._others = Counter[int]()
        self._prefetched = 0
        self._suspects: dict[Assignment, int] = {}
        self._unused: list[ClaimState] = []

    @property
    def active(self) -> int:
        """The jobs that run or wait."""
        return len(self._counted)

    @property
    def free(self) -> int:
        """The slots for the next fetch. Jobs that wait keep one, so that they are not overtaken for long."""
        waiting = len(self._waiting)
        return max(self.ceiling - self.running - (0 < waiting == self._prefetched), 0)

    @property
    def prefetch_is_low(self) -> bool:
        return len(self._waiting) <= self._low_mark

    def prefetch(self, most: int) -> Prefetch:
        """With room for no more than `most`."""
        waiting = self.active - self.running
        room = min(len(self._state.states) - self._state.concurrency - waiting, most)
        prefetch = Prefetch(room, slots=self._quick.total() - waiting)
        for job, count in self._quick.items():
            prefetch.add(self._profile_of(job) or Profile(0, 0), count)
        return prefetch

    def by_job(self) -> dict[int, int]:
        """The slots in use, by the number of their job. Those of quick jobs are shared out among them."""
        slots = dict(self._others)
        if quick := self._quick.total():
            share = max(self.running - self._others.total(), 1) / quick
            for job, count in self._quick.items():
                slots[job] = slots.get(job, 0) + math.ceil(count * share)
        return slots

    def company(self) -> list[int | None]:
        """As `fits_company` takes it."""
        return [*self._suspects.values()] if self._suspects or not self._counted else [None]

    def assign(self, work: Sequence[Work]) -> list[Assignment]:
        """Returns those that start at once. The prefetched ones get their slots from `fill` and `pass_on`."""
        starting, threads = [], threading.enumerate()
        for each in work:
            assignment = Assignment.publish(
                each, self._unused.pop() if self._unused else self._new_state(), threads
            )
            self.held.add(assignment)
            self._counted.add(assignment)
            (self._quick if each.profile else self._others)[each.type.number] += 1
            if each.claim.prefetched:
                self._prefetched += 1
                self._waiting.append(assignment)
            else:
                starting.append(assignment)
            if (most := each.claim.max_neighbours) is not None:
                self._suspects[assignment] = most
        self.running += len(starting)
        self._low_mark = max(len(self._waiting) - max(self.ceiling - self.running, 0), 0) // 2
        self._show()
        return starting

    def fill(self) -> list[Assignment]:
        """Give the slots that are still free to prefetched jobs, and return those."""
        starting = []
        while self.running < self.ceiling and (assignment := self._next()):
            starting.append(assignment)
            self.running += 1
        if starting:
            self._show()
        return starting

    def pass_on(self, ended: Assignment) -> Assignment | None:
        """The prefetched job that takes the slot of this one, if any does."""
        following = self._next() if ended.passes_slot_on and self.running <= self.ceiling else None
        ended.passes_slot_on = following is not None
        return following

    def stop_counting(self, assignment: Assignment) -> None:
        if assignment in self._counted:
            self._counted.remove(assignment)
            self._suspects.pop(assignment, None)
            self.running -= not assignment.passes_slot_on
            work = assignment.work
            self._prefetched -= work.claim.prefetched
            counts, job = self._quick if work.profile else self._others, work.type.number
            counts[job] -= 1
            if not counts[job]:
                del counts[job]

    def release(self, assignments: Sequence[Assignment]) -> None:
        for assignment in assignments:
            self.stop_counting(assignment)
            assignment.state.token, assignment.state.stalled = 0, False
            self._unused.append(assignment.state)
        self.held.difference_update(assignments)
        self._show()

    def rest(self, rss: int) -> None:
        """With no job running, memory is measured from here on."""
        self._state.rss_at_rest, self._state.most_busy = rss, 0
        self._state.rests += 1

    def _next(self) -> Assignment | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _new_state(self) -> ClaimState:
        self._state.states_used += 1
        state: ClaimState = self._state.states[self._state.states_used - 1]
        return state

    def _show(self) -> None:
        state = self._state
        state.busy = max(self.running, bool(self.held))
        state.most_busy = max(state.most_busy, state.busy)
        state.has_prefetched = self._prefetched > 0
        state.isolating = bool(self._suspects) and state.concurrency > 1
