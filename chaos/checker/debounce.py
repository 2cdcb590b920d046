"""The last committed update of a debounced key runs, and one that was rolled back never does."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos.checker.findings import Rule, Violation
from chaos.records import Evidence, Fate


def violations(evidence: Evidence) -> Iterator[Violation]:
    for detail in (*_of_rows(evidence), *_of_updates(evidence)):
        yield Violation(Rule.DEBOUNCE, detail)


def _of_rows(evidence: Evidence) -> Iterator[str]:
    stored = Counter(job.key for job in evidence.jobs)
    ran = {run.key for run in evidence.runs}
    for dispatch in evidence.dispatches:
        for key in dispatch.keys if dispatch.debounce_key else ():
            if stored[key] > (dispatch.fate is not Fate.ROLLED_BACK):
                yield f"key {key} was {dispatch.fate}, and is stored {stored[key]} times"
            elif key in ran and dispatch.fate is Fate.ROLLED_BACK:
                yield f"key {key} was rolled back, yet it ran"


def _of_updates(evidence: Evidence) -> Iterator[str]:
    """Only a later update may replace one, and of a bulk dispatch only the last payload counts."""
    returned = {run.key for run in evidence.runs if run.ended is not None and not run.raised}
    updates = defaultdict(list)
    for dispatch in evidence.dispatches:
        if dispatch.debounce_key and dispatch.fate is not Fate.ROLLED_BACK:
            updates[dispatch.debounce_key].append(dispatch)
    for name, dispatches in updates.items():
        done = [each for each in dispatches if each.keys[-1] in returned]
        for update in dispatches:
            if update.fate is Fate.COMMITTED and not any(each.committed_by >= update.began for each in done):
                yield f"key {update.keys[-1]} updated {name}, and neither it nor a later one ran to its end"
