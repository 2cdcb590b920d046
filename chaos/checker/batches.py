"""A batch has the members it was given, counts them truly, and dispatches each callback once, when due."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import BatchAction, BatchRow, Callback, Evidence, JobRow


def violations(evidence: Evidence, processes: Processes) -> Iterator[Violation]:
    members, callbacks = defaultdict(list), defaultdict(list)
    for job in evidence.jobs:
        members[job.batch].append(job)
    for callback in evidence.callbacks:
        callbacks[callback.batch].append(callback)
    for batch in evidence.batches:
        own, called = members[batch.id], callbacks.pop(batch.id, [])
        flaws = [*_of_counts(batch, own), *_of_callbacks(own, called)]
        for callback in called:
            if callback.handler == terms.ON_SUCCESS:
                flaws += _of_success(callback, own, processes)
            else:
                flaws += _of_finish(callback, own, evidence)
        yield from (Violation(Rule.BATCHES, f"batch {batch.id} {flaw}") for flaw in flaws)
    for batch_id in callbacks:
        yield Violation(Rule.BATCHES, f"batch {batch_id} is not stored, and has a callback")
    yield from (Violation(Rule.BATCHES, flaw) for flaw in _of_dispatches(evidence))


def _of_dispatches(evidence: Evidence) -> Iterator[str]:
    """Whether the members should be stored is for the delivery rule. Their batch goes with them."""
    batch_of = {job.key: job.batch for job in evidence.jobs}
    named = defaultdict(list)
    for batch in evidence.batches:
        named[batch.key].append(batch.id)
    for keys in (dispatch.keys for dispatch in evidence.dispatches if dispatch.batched):
        joined = {batch_of[key] for key in keys if key in batch_of}
        if joined != set(named[keys[0]]) or len(joined) > 1:
            yield f"the keys from {keys[0]} made the batches {named[keys[0]]}, and joined {list(joined)}"


def _of_counts(batch: BatchRow, members: Sequence[JobRow]) -> Iterator[str]:
    statuses = Counter(job.status for job in members)
    if Counter(batch.counts) != statuses:
        yield f"counts {dict(batch.counts)}, and its jobs are {dict(statuses)}"


def _of_callbacks(members: Sequence[JobRow], callbacks: Sequence[Callback]) -> Iterator[str]:
    dispatched = Counter(callback.handler for callback in callbacks)
    succeeded = all(job.status == "completed" for job in members)
    for handler, due in ((terms.ON_FINISH, 1), (terms.ON_SUCCESS, int(succeeded))):
        if dispatched[handler] != due:
            yield f"dispatched {handler} {dispatched[handler]} times, and should have {due} times"


def _of_success(callback: Callback, members: Sequence[JobRow], processes: Processes) -> Iterator[str]:
    """By the server's account and by the jobs' own."""
    started = min((run.started for run in processes.runs_of_job.get(callback.job, ())), default=math.inf)
    for job in members:
        runs = processes.runs_of_job.get(job.id, ())
        if not any(change.status == "completed" and change.at <= callback.at for change in job.history):
            yield f"dispatched {callback.handler} at {callback.at:.3f}, when job {job.id} had not completed"
        elif not any(run.ended is not None and run.ended <= started and not run.raised for run in runs):
            yield f"started {callback.handler} at {started:.3f}, when no run of job {job.id} had returned"


def _of_finish(callback: Callback, members: Sequence[JobRow], evidence: Evidence) -> Iterator[str]:
    retries = [
        call
        for call in evidence.batch_calls
        if call.batch == callback.batch and call.action is BatchAction.RETRY
    ]
    for job in members:
        before = [change for change in job.history if change.at <= callback.at]
        if not before:
            if not any(call.asked <= job.history[0].at for call in retries):  # which opens the batch again
                yield f"took job {job.id} after it had dispatched {callback.handler}"
        elif before[-1].status == "pending":
            # The server notes a retry before its commit, and until then the job has ended for everyone else.
            uncommitted = any(
                call.asked <= before[-1].at and callback.at <= call.returned for call in retries
            )
            if len(before) == 1 or not uncommitted:
                yield f"dispatched {callback.handler} at {callback.at:.3f}, when job {job.id} had not ended"
