"""No limit is passed among valid claims and cancelled jobs that still run.

No bound has a tolerance or depends on the machine's speed.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Claim, Ending, Evidence, Run


@dataclass(frozen=True, slots=True)
class Peak:
    name: str
    limit: int
    reached: int
    at: float


@dataclass(frozen=True, slots=True)
class Span:
    start: float
    end: float
    weight: int = 1


def violations(peaks: Iterable[Peak], rule: Rule = Rule.LIMITS) -> Iterator[Violation]:
    for peak in peaks:
        if peak.reached > peak.limit:
            yield Violation(rule, f"{peak.name} reached {peak.reached} of {peak.limit} at {peak.at:.3f}")


def peaks(evidence: Evidence, processes: Processes) -> list[Peak]:
    """The claim itself takes a place in a group or budget. A lock or a start is taken after it."""
    claims = evidence.claims
    by_token = {(claim.job, claim.token): claim for claim in claims}
    valid = [
        (run, claim)
        for run in evidence.runs
        if (claim := by_token.get((run.job, run.token))) and run.started < claim.ended
    ]
    stopped = {
        claim: min(run.last_alive, processes.excused_from(run))
        for run, claim in valid
        if claim.ending is Ending.CANCELLED or claim.handed_in < claim.ended
    }

    def end(claim: Claim) -> float:
        return max(min(claim.ended, claim.handed_in), stopped.get(claim, 0))

    found = [
        most_at_once(name, limit, (Span(c.taken, end(c)) for c in claims if c.handler == name))
        for name, limit in terms.GROUP_LIMITS.items()
    ]
    costs = (Span(c.taken, end(c), terms.COSTS[c.handler]) for c in claims if c.handler in terms.COSTS)
    found.append(most_at_once("budget", terms.BUDGET, costs))
    locked = [(run, claim) for run, claim in valid if run.handler == "locked"]
    for lock in range(terms.LOCKS):
        holders = (_until(end(claim), run) for run, claim in locked if run.key % terms.LOCKS == lock)
        found.append(most_at_once(f"lock {lock}", 1, holders))
    found.append(_most_starts([Span(c.taken, run.started) for run, c in valid if run.handler == "rated"]))
    return found


def _until(end: float, run: Run) -> Span:
    return Span(run.started, end if run.ended is None else min(run.ended, end))


def most_at_once(name: str, limit: int, spans: Iterable[Span]) -> Peak:
    changes = sorted(each for span in spans for each in ((span.start, span.weight), (span.end, -span.weight)))
    peak, level = Peak(name, limit, 0, 0), 0
    for at, change in changes:
        level += change
        if level > peak.reached:
            peak = Peak(name, limit, level, at)
    return peak


def _most_starts(starts: Sequence[Span]) -> Peak:
    """A job was let through at some time between its claim and its entry in the journal.

    So it counts in a window only if all of that span lies inside.
    """
    starts = sorted(starts, key=lambda span: span.start)
    peak = Peak("rate", terms.RATE_STARTS, 0, 0)
    for first, opening in enumerate(starts):
        closes = opening.start + terms.RATE_SECONDS
        last = bisect.bisect_left(starts, closes, key=lambda span: span.start)
        if (inside := sum(span.end < closes for span in starts[first:last])) > peak.reached:
            peak = Peak(peak.name, peak.limit, inside, opening.start)
    return peak
