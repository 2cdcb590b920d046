"""Settling for a worker from what shared memory shows: when it has died, and when its prefetch is held up."""

import signal
import time
from functools import partial

from msgspec.structs import replace

from queuety.db.session import Session
from queuety.errors import JobTimeout
from queuety.jobs.definition import Definition
from queuety.jobs.feature import Settled
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims
from queuety.jobs.time_limits import KILL_GRACE_SECONDS, Source
from queuety.limits.decisions import neighbours_after_crash
from queuety.models import Failure, Outcome, Result
from queuety.pool.context import PoolContext
from queuety.pool.reporting import report
from queuety.pool.shared_state.workers import (
    NO_ROOM,
    OUTCOMES,
    ClaimState,
    Kept,
    Phase,
    Status,
    Verdict,
    WorkerState,
)
from queuety.service import Service
from queuety.settings import MB

# Longer than a worker lets a prefetched job wait, so one that has not started by then never will.
_HELD_UP_SECONDS = claims.START_SECONDS + 0.1
_TIMEOUT = JobTimeout.__name__


class CrashHandler(Service):
    interval = 0.1

    def __init__(self, context: PoolContext) -> None:
        self._context = context

    def step(self) -> None:
        for worker in self._context.shared.having(Status.DEAD):
            if results := self._remains(worker):
                settled = self._context.database.transact(partial(settle, results=results))
                report(self._context, settled, self._context.maintenance_counters)
            worker.clear()

    def pause(self, seconds_taken: float) -> float:
        return self.interval

    def _remains(self, worker: WorkerState) -> list[Result]:
        held, results = worker.claims(), []
        running = sum(claim.runs_code for claim in held)
        out_of_memory = worker.verdict in (Verdict.MEMORY, Verdict.MEMORY_ALONE)
        for claim in held:
            if claim.phase == Phase.CLAIMED:
                results.append(Result(claim.job_id, claim.token, Outcome.DEFERRED))
            elif claim.phase == Phase.ENDED:
                results.append(_ended(self._context, claim, worker.kept(claim)))
            else:
                seconds = max(worker.ended_at - claim.started_at, 0)
                failed = Result(claim.job_id, claim.token, Outcome.FAILED, seconds, claim.growth)
                result = _cut_short(worker, claim, failed, running)
                results.append(_unless_given_up(result, self._context.jobs[claim.job]))
                if out_of_memory or worker.exit_code == -signal.SIGKILL:
                    self._context.shared.learn(claim.job, seconds, claim.growth)
        return results


def _ended(context: PoolContext, claim: ClaimState, kept: Kept) -> Result:
    """A failure is saved at once by its worker, so one here is most likely refused as settled already."""
    outcome, failure, job = OUTCOMES[claim.outcome], None, context.jobs[claim.job]
    if outcome in (Outcome.FAILED, Outcome.BURIED):
        failure = Failure("WorkerCrashed", "the attempt failed, and its worker died before saving the error")
    elif claim.kept_size == NO_ROOM and outcome is Outcome.COMPLETED and (job.returns or job.follow_up):
        outcome = Outcome.DEFERRED
        failure = Failure("WorkerCrashed", "the job ended, and its worker died before saving its result")
    output, progress, effects = kept.read(claim.kept_size)
    return Result(
        *(claim.job_id, claim.token, outcome, claim.seconds, claim.memory, failure, output),
        progress=progress,
        effects=effects,
    )


def _cut_short(worker: WorkerState, claim: ClaimState, failed: Result, running: int) -> Result:
    """For one of the `running` jobs of a worker that died. It pays only if the fault was surely its own."""
    refunded = replace(failed, outcome=Outcome.DEFERRED, run_alone=True)
    if worker.verdict == Verdict.SHUTDOWN:
        return replace(
            refunded, failure=Failure("Shutdown", "the worker was told to stop, and killed the job")
        )
    overdue = claim.stuck_token == claim.token and not claim.is_lost
    if worker.verdict == Verdict.STUCK:
        if overdue:
            return replace(failed, failure=_timeout(worker, claim))
        killed = Failure("WorkerKilled", "the worker was killed to stop another job")
        return replace(refunded, failure=killed)

    cause = _timeout(worker, claim) if overdue else _cause(worker)
    neighbours = neighbours_after_crash(running) if worker.concurrency > 1 else None
    if running > 1:
        among = Failure(cause.kind, f"{cause.message} while it ran {running} jobs, this one among them")
        return replace(refunded, failure=among, max_neighbours=neighbours)
    return replace(
        refunded if worker.verdict == Verdict.MEMORY else failed, failure=cause, max_neighbours=neighbours
    )


def _unless_given_up(result: Result, job: Definition) -> Result:
    """`give_up_on` also holds for a job that was killed at its time limit."""
    has_timed_out = result.outcome is Outcome.FAILED and result.failure and result.failure.kind == _TIMEOUT
    is_final = has_timed_out and issubclass(JobTimeout, job.give_up_on)
    return replace(result, outcome=Outcome.BURIED) if is_final else result


def _timeout(worker: WorkerState, claim: ClaimState) -> Failure:
    passed = Source(claim.limit_source).describe(claim.limit_seconds)
    later = worker.ended_at - claim.deadline if claim.deadline else KILL_GRACE_SECONDS
    return Failure(_TIMEOUT, f"{passed}, and its worker was killed {later:.0f} s later")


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
    """Deals with the prefetched jobs that are held up, as behind one that has turned out to be slow.

    It saves those that have ended, and hands back those that wait. Those that run become ordinary claims.
    """

    interval = 0.1

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._done: set[int] = set()  # tokens

    def step(self) -> None:
        context, results, running, done = self._context, [], {}, set()
        cutoff = time.monotonic() - _HELD_UP_SECONDS  # before the phases are read
        for worker in context.shared.having(Status.LIVE):
            for state in worker.claims() if worker.has_prefetched else ():
                if state.claimed_at > cutoff or not (claim := state.snapshot()).prefetched:
                    continue
                if claim.token in self._done:
                    done.add(claim.token)
                elif claim.is_running and claim.started_at <= cutoff:
                    running[claim.job_id] = claim.token
                elif result := self._result(worker, state, claim, cutoff):
                    state.settled_token = claim.token
                    results.append(result)

        def break_up(db: Session) -> list[Settled]:
            claims.mark_started(db, running)
            return settle(db, results)

        if results or running:
            report(context, context.database.transact(break_up), context.maintenance_counters)
        self._done = done.union(running.values(), (result.token for result in results))

    def pause(self, seconds_taken: float) -> float:
        return self.interval

    def _result(
        self, worker: WorkerState, state: ClaimState, claim: ClaimState, cutoff: float
    ) -> Result | None:
        if claim.phase == Phase.CLAIMED and claim.token and claim.claimed_at <= cutoff:
            return Result(claim.job_id, claim.token, Outcome.DEFERRED, run_alone=True)
        if (
            claim.phase != Phase.ENDED
            or claim.started_at + claim.seconds > cutoff
            or claim.kept_size == NO_ROOM
        ):
            return None
        # The worker saves a failure at once. Once it has moved on, what was kept may be another job's.
        kept = Kept.from_buffer_copy(worker.kept(state))
        if not (OUTCOMES[claim.outcome].succeeded and state.token == claim.token != 0):
            return None
        return _ended(self._context, claim, kept)
