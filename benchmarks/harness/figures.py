"""Figures drawn from a journal's entries."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.journal import Entry

_WARM_UP = 0.1


def require_single_runs(entries: Sequence[Entry]) -> None:
    if repeats := len(entries) - len({entry.number for entry in entries}):
        raise BrokenRun(f"{repeats:,} runs were repeats")


def require_limit(entries: Sequence[Entry], limit: int, key: Callable[[Entry], Hashable], what: str) -> None:
    """Of the jobs that share a key, no more than `limit` may have run at once."""
    shares = defaultdict(list)
    for entry in entries:
        shares[key(entry)].append(entry)
    if (most := max(map(most_at_once, shares.values()))) > limit:
        raise BrokenRun(f"{most} jobs ran at once in {what}, whose limit is {limit}")


def jobs_per_second(entries: Sequence[Entry], workers: int) -> float:
    """Start-up is left out: the clock starts once a tenth has run and every worker has joined in."""
    require_single_runs(entries)
    ordered = sorted(entries, key=lambda entry: entry.ended)
    joined: dict[int, int] = {}
    for position, entry in enumerate(ordered):
        joined.setdefault(entry.pid, position)
    arrivals = list(joined.values())[:workers]
    first = max(arrivals[-1], int(len(ordered) * _WARM_UP))
    if len(arrivals) < workers or first == len(ordered) - 1:
        raise BrokenRun(f"the jobs ran out before all {workers} workers had started")
    return (len(ordered) - 1 - first) / (ordered[-1].ended - ordered[first].ended)


def pace_between(entries: Sequence[Entry], start: float, end: float) -> float:
    """Jobs a second. One that crosses an edge counts in part, so it matters little where a wave falls."""
    require_single_runs(entries)
    done = sum(
        (min(entry.ended, end) - max(entry.started, start)) / (entry.ended - entry.started)
        for entry in entries
        if entry.started < end and entry.ended > start
    )
    return done / (end - start)


def elapsed(entries: Sequence[Entry]) -> float:
    """From the first start to the last end."""
    return max(entry.ended for entry in entries) - min(entry.started for entry in entries)


def most_at_once(entries: Sequence[Entry]) -> int:
    changes = sorted(change for entry in entries for change in ((entry.started, 1), (entry.ended, -1)))
    return max(accumulate(step for _, step in changes))


def mean_at_once(entries: Sequence[Entry], start: float, end: float) -> float:
    busy = sum(max(min(entry.ended, end) - max(entry.started, start), 0) for entry in entries)
    return busy / (end - start)


def most_starts_within(entries: Sequence[Entry], seconds: float) -> int:
    return most_within([entry.started for entry in entries], seconds)


def most_within(moments: Sequence[float], seconds: float) -> int:
    ordered = sorted(moments)
    return max(bisect_left(ordered, moment + seconds) - position for position, moment in enumerate(ordered))
