"""10,000 debounced dispatches to one key from 8 processes, half of them in their own transactions."""

import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from benchmarks.apps.scheduling_jobs import DEBOUNCE_MAX_SECONDS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import elapsed, require_single_runs
from benchmarks.harness.journal import Entry, Journal
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY
from benchmarks.harness.stage import SCHEDULING, Site

_SENDERS, _WORKERS = 8, 2
_START_SECONDS = 1  # for a worker to start a job that has fallen due


def measure(lab: Lab) -> Findings:
    """One round."""
    count = lab.scaled(10_000, quick=2_000)
    with lab.site() as site, site.pool(_WORKERS, app=SCHEDULING) as pool:
        pool.await_start(site.add(READY).start)
        site.journal.clear()
        calls, errors = _send(site, count)
        unfinished = f"SELECT 1 FROM {site.db.tables.jobs} WHERE status IN ('pending', 'processing')"
        pool.until(lambda: not site.db.rows(unfinished), "the last job to run")
        pool.stop()
        runs = sorted(site.journal.entries(), key=lambda run: run.started)
    for error, times in Counter(errors).items():
        print(f"{times:,} times: {error}", file=sys.stderr)
    if not runs:
        raise BrokenRun("no debounced job ran")
    require_single_runs(runs)
    moments = [min(call.ended for call in calls), *(run.started for run in runs)]
    gap = max(later - earlier for earlier, later in pairwise(moments))
    lost = _dispatched_after(calls, runs[-1].number)
    what = f"{count:,} debounced dispatches to one key"
    return Findings(
        f"{what}, from {_SENDERS} processes, with a `debounce_max` of {DEBOUNCE_MAX_SECONDS} s",
        ("Dispatches a second", "Errors", "Runs", "Longest gap between runs, seconds"),
        [(f"{len(calls) / elapsed(calls):,.0f}", f"{len(errors):,}", f"{len(runs):,}", f"{gap:.2f}")],
        [
            Target(f"{what}: errors that reached a caller", len(errors), Bound.EXACTLY, 0, "{:,}"),
            Target(f"{what}: payloads newer than the last that ran", lost, Bound.EXACTLY, 0, "{:,}"),
            Target(
                f"{what}: longest gap between runs, less `debounce_max`",
                gap - DEBOUNCE_MAX_SECONDS,
                Bound.AT_MOST,
                _START_SECONDS,
                "{:.2f} s",
            ),
        ],
    )


def _send(site: Site, count: int) -> tuple[list[Entry], list[str]]:
    """Returns the calls that succeeded, and the errors of the others."""
    calls = Journal(site.journal.path.with_name("calls"))
    calls.clear()
    site.db.execute("CREATE TABLE edits (number INT PRIMARY KEY)")

    def send(numbers: range, how: str) -> str:
        return site.output("benchmarks.apps.send_debounced", numbers.start, len(numbers), calls.path, how)

    shares = [site.take_numbers(count // _SENDERS) for _ in range(_SENDERS)]
    with ThreadPoolExecutor(_SENDERS) as threads:
        errors = "".join(threads.map(send, shares, ["plain", "transactions"] * (_SENDERS // 2))).splitlines()
    return calls.entries(), errors


def _dispatched_after(calls: Sequence[Entry], number: int) -> int:
    """The calls that began after that one had returned. Of two that overlap, either may be the last."""
    returned = {call.number: call.ended for call in calls}
    if number not in returned:
        raise BrokenRun("the payload of a dispatch that failed has run")
    return sum(call.started > returned[number] for call in calls)
