"""Every committed dispatch ends completed, buried or cancelled, and none that was rolled back runs."""

from collections import Counter
from collections.abc import Iterator

from chaos.checker.findings import Rule, Violation
from chaos.records import Ending, Evidence, Fate


def violations(evidence: Evidence) -> Iterator[Violation]:
    for detail in (*_of_dispatches(evidence), *_of_jobs(evidence)):
        yield Violation(Rule.DELIVERY, detail)


def _of_dispatches(evidence: Evidence) -> Iterator[str]:
    stored = Counter(job.key for job in evidence.jobs if job.key is not None)
    stored.update(workflow.key for workflow in evidence.workflows)
    ran = {run.key for run in evidence.runs}
    for dispatch in evidence.dispatches:
        if dispatch.debounce_key:  # a later one may take its row, so the debounce rule judges it
            continue
        keys = dispatch.keys
        # One in doubt may have gone either way, but as a whole.
        committed = dispatch.fate is Fate.COMMITTED or (dispatch.fate is Fate.IN_DOUBT and keys[0] in stored)
        for key in keys:
            if stored[key] != committed:
                yield f"key {key} was {dispatch.fate}, and is stored {stored[key]} times"
            elif key in ran and not committed:
                yield f"key {key} was {dispatch.fate} and is not stored, yet it ran"
    dispatched = {key for dispatch in evidence.dispatches for key in dispatch.keys}
    for key in sorted((stored.keys() | ran) - dispatched):
        yield f"key {key} was never dispatched"


def _of_jobs(evidence: Evidence) -> Iterator[str]:
    completions = Counter(claim.job for claim in evidence.claims if claim.ending is Ending.COMPLETED)
    for job in evidence.jobs:
        if job.status not in ("completed", "buried", "cancelled"):
            yield f"job {job.id} is still {job.status}"
        elif completions[job.id] != (job.status == "completed"):
            yield f"job {job.id} is {job.status}, and {completions[job.id]} claims completed it"
        elif job.status == "buried" and job.attempts != job.max_attempts:
            yield f"job {job.id} was buried after {job.attempts} of {job.max_attempts} attempts"
