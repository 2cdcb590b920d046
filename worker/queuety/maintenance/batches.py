"""Breaking up a batch of quick jobs that drags on: its results are saved, and the rest is handed back."""

import time

from queuety.maintenance.crashes import finished, save, unstarted
from queuety.policy.batching import DRAG_SECONDS
from queuety.service import Service
from queuety.shared_state.workers import NO_ROOM, Kept, Slot, Status
from queuety.worker.context import WorkerContext

# Between revoking a batch and reading how far its worker got: ample for each to see the other's write.
_REVOCATION_SECONDS = 0.02


class BatchBreaker(Service):
    interval = 0.1

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._broken_up: set[int] = set()

    def step(self) -> None:
        batches = {
            token: (slot, worker.kept(slot))
            for worker in self._context.shared.having(Status.LIVE)
            if worker.batches
            for slot in worker.claimed_slots()
            if (token := slot.token) and slot.count > 1 and time.monotonic() - slot.claimed_at >= DRAG_SECONDS
        }
        self._broken_up &= batches.keys()
        for token in batches.keys() - self._broken_up:
            self._break_up(*batches[token], token)
            self._broken_up.add(token)

    def pause(self, seconds_taken: float) -> float:
        return self.interval

    def _break_up(self, slot: Slot, kept: Kept, token: int) -> None:
        slot.revoked_token = token
        time.sleep(_REVOCATION_SECONDS)
        now = slot.snapshot()
        if now.token == token:
            ended = zip(finished(self._context, now, kept), now.entries, strict=False)
            # The worker is saving the others itself. Once it has moved on, what was kept may be overwritten.
            successes = [
                each for each, entry in ended if each.outcome.succeeded and entry.kept_size != NO_ROOM
            ]
            save(self._context, successes + unstarted(now, run_alone=True))
