"""Which of a worker's slots are in use, and for what."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence

from queuety.pool.shared_state.workers import WorkerState
from queuety.worker.execute.slots import Assignment
from queuety.worker.fetch.claimer import Work


class SlotTable:
    """A slot stops counting when its work has ended, and is free when that has been saved."""

    def __init__(self, state: WorkerState) -> None:
        self.by_job = Counter[int]()
        self.prefetches = 0
        self._state = state
        self._running: set[Assignment] = set()
        self._suspects: dict[Assignment, int] = {}
        self._free = list(reversed(range(len(state.slots))))

    @property
    def running(self) -> int:
        return len(self._running)

    def company(self) -> list[int | None]:
        """As `fits_company` takes it."""
        return [*self._suspects.values()] if self._suspects or not self._running else [None]

    def assign(self, work: Sequence[Work]) -> list[Assignment]:
        state, assignments, threads = self._state, [], threading.enumerate()
        for each in work:
            number = self._free.pop()
            assignments.append(assignment := Assignment(number, state.slots[number], each, threads))
            state.slots_used = max(state.slots_used, number + 1)
            assignment.publish()
            self.by_job[each.type.number] += 1
            self.prefetches += len(each.claims) > 1
            if (most := each.claims[0].max_neighbours) is not None:
                self._suspects[assignment] = most
        self._running.update(assignments)
        self._show()
        return assignments

    def stop_counting(self, assignment: Assignment) -> None:
        if assignment in self._running:
            self._running.remove(assignment)
            self._suspects.pop(assignment, None)
            self.prefetches -= len(assignment.work.claims) > 1
            self.by_job[job := assignment.work.type.number] -= 1
            if not self.by_job[job]:
                del self.by_job[job]

    def free(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            self.stop_counting(assignment)
            assignment.slot.token, assignment.slot.stalled = 0, False
            assignment.time_limits = None  # they refer to each other
            self._free.append(assignment.number)
        self._show()

    def rest(self, rss: int) -> None:
        """With no job running, memory is measured from here on."""
        self._state.rss_at_rest, self._state.most_busy = rss, 0
        self._state.rests += 1

    def _show(self) -> None:
        state = self._state
        state.busy = len(state.slots) - len(self._free)
        state.most_busy = max(state.most_busy, state.busy)
        state.prefetches, state.isolating = self.prefetches, bool(self._suspects) and len(state.slots) > 1
