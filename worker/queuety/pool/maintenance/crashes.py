"""Settling for a worker from what its slots show: when it has died, and when its prefetched jobs drag on."""

import signal
import time

from msgspec.structs import replace

from queuety.errors import JobTimeout
from queuety.jobs.settlement import settle
from queuety.jobs.time_limits import KILL_GRACE_SECONDS, Source
from queuety.limits.decisions import neighbours_after_crash
from queuety.models import Failure, Outcome, Result
from queuety.pool.context import PoolContext
from queuety.pool.reporting import report
from queuety.pool.shared_state.workers import NO_ROOM, OUTCOMES, Kept, Slot, Status, Verdict, WorkerState
from queuety.service import Service
from queuety.settings import MB
from queuety.worker.fetch.prefetch import DRAG_SECONDS

# Between revoking a prefetch and reading how far its worker got: ample for each to see the other's write.
_REVOCATION_SECONDS = 0.02


class CrashHandler(Service):
    interval = 0.1

    def __init__(self, context: PoolContext) -> None:
        self._context = context

    def step(self) -> None:
        for worker in self._context.shared.having(Status.DEAD):
            save(self._context, self._remains(worker))
            worker.clear()

    def pause(self, seconds_taken: float) -> float:
        return self.interval

    def _remains(self, worker: WorkerState) -> list[Result]:
        slots = worker.claimed_slots()
        results = [
            result
            for slot in slots
            for result in finished(self._context, slot, worker.kept(slot)) + unstarted(slot, run_alone=False)
        ]
        running = [(slot, job_id) for slot in slots if (job_id := slot.running_job)]
        out_of_memory = worker.verdict in (Verdict.MEMORY, Verdict.MEMORY_ALONE)
        for slot, job_id in running:
            seconds = max(worker.ended_at - slot.started_at, 0)
            failed = Result(job_id, slot.token, Outcome.FAILED, seconds, slot.growth)
            results.append(_cut_short(worker, slot, failed, sum(each.runs_code for each in slots)))
            if out_of_memory or worker.exit_code == -signal.SIGKILL:
                self._context.shared.learn(slot.job, seconds, slot.growth)
        return results


def save(context: PoolContext, results: list[Result]) -> None:
    if results:
        report(
            context, context.database.transact(lambda db: settle(db, results)), context.maintenance_counters
        )


def finished(context: PoolContext, slot: Slot, kept: Kept) -> list[Result]:
    """A failure is saved at once by its worker, so one here is most likely refused as settled already."""
    unsaved = Failure("WorkerCrashed", "the attempt failed, and its worker died before saving the error")
    results = []
    for entry in slot.entries[: slot.finished]:
        outcome = OUTCOMES[entry.outcome]
        failure = unsaved if outcome in (Outcome.FAILED, Outcome.BURIED) else None
        output, progress = kept.read(entry)
        result = Result(
            entry.job_id, slot.token, outcome, entry.seconds, entry.memory, failure, output, progress=progress
        )
        if entry.kept_size == NO_ROOM and outcome is Outcome.COMPLETED and context.jobs[slot.job].returns:
            lost = Failure("WorkerCrashed", "the job ended, and its worker died before saving its result")
            result = replace(result, outcome=Outcome.DEFERRED, failure=lost)
        results.append(result)
    return results


def unstarted(slot: Slot, *, run_alone: bool) -> list[Result]:
    return [
        Result(entry.job_id, slot.token, Outcome.DEFERRED, run_alone=run_alone)
        for entry in slot.entries[slot.started : slot.count]
    ]


def _cut_short(worker: WorkerState, slot: Slot, failed: Result, running: int) -> Result:
    """For one of the `running` jobs of a worker that died. It pays only if the fault was surely its own."""
    refunded = replace(failed, outcome=Outcome.DEFERRED, run_alone=True)
    if worker.verdict == Verdict.SHUTDOWN:
        return replace(
            refunded, failure=Failure("Shutdown", "the worker was told to stop, and killed the job")
        )
    overdue = slot.stuck_job == failed.job_id and not slot.claim_lost
    if worker.verdict == Verdict.STUCK:
        if overdue:
            return replace(failed, failure=_timeout(worker, slot))
        killed = Failure("WorkerKilled", "the worker was killed to stop another job")
        return replace(refunded, failure=killed)

    cause = _timeout(worker, slot) if overdue else _cause(worker)
    neighbours = neighbours_after_crash(running) if len(worker.slots) > 1 else None
    if running > 1:
        among = Failure(cause.kind, f"{cause.message} while it ran {running} jobs, this one among them")
        return replace(refunded, failure=among, max_neighbours=neighbours)
    return replace(
        refunded if worker.verdict == Verdict.MEMORY else failed, failure=cause, max_neighbours=neighbours
    )


def _timeout(worker: WorkerState, slot: Slot) -> Failure:
    passed = Source(slot.limit_source).describe(slot.limit_seconds)
    later = worker.ended_at - slot.deadline if slot.deadline else KILL_GRACE_SECONDS
    return Failure(JobTimeout.__name__, f"{passed}, and its worker was killed {later:.0f} s later")


def _cause(worker: WorkerState) -> Failure:
    if worker.verdict == Verdict.NONE:
        return Failure("WorkerCrashed", f"the worker {describe_exit(worker.exit_code)}")
    if worker.verdict == Verdict.FROZEN:
        return Failure("WorkerKilled", "the worker was killed: it was unresponsive past a time limit")
    grown = f"it had grown by {worker.growth // MB} MB, and the container was about to run out of memory"
    return Failure("OutOfMemory", f"the worker was killed: {grown}")


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {member.value: member.name for member in signal.Signals}
    hint = " (out of memory?)" if -code == signal.SIGKILL else ""
    return f"was killed by {names.get(-code, f'signal {-code}')}{hint}"


class PrefetchBreaker(Service):
    """Breaks up a prefetch that drags on: its results are saved, and the rest is handed back."""

    interval = 0.1

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._broken_up: set[int] = set()

    def step(self) -> None:
        prefetches = {
            token: (slot, worker.kept(slot))
            for worker in self._context.shared.having(Status.LIVE)
            if worker.prefetches
            for slot in worker.claimed_slots()
            if (token := slot.token) and slot.count > 1 and time.monotonic() - slot.claimed_at >= DRAG_SECONDS
        }
        self._broken_up &= prefetches.keys()
        for token in prefetches.keys() - self._broken_up:
            self._break_up(*prefetches[token], token)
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
