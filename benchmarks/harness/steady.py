"""Steady work on jobs that wait, timed in the same way for every system."""

import math
import time
from operator import attrgetter

from benchmarks.apps.durations import NAP_SECONDS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import pace_between, require_limit
from benchmarks.harness.lab import Lab
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site, Stage, concurrency
from benchmarks.harness.workers import Workers

WORKERS, SLOTS = 2, 250
IDEAL = WORKERS * SLOTS / NAP_SECONDS
JOBS = f"Jobs that wait {NAP_SECONDS * 1000:.0f} ms"
TITLE = f"{JOBS}, {WORKERS} workers of {SLOTS} slots"

_WARM_UP_SECONDS = 1
_TAIL_SECONDS = 3 * NAP_SECONDS  # for the jobs that cross the end of the window
_SPARE_SECONDS = 1  # for a worker that starts before the other


def backlog(lab: Lab) -> int:
    """More than any system can finish."""
    return math.ceil(IDEAL * (_SPARE_SECONDS + _WARM_UP_SECONDS + _seconds(lab) + _TAIL_SECONDS))


def pace(lab: Lab, stage: Stage, running: Workers) -> float:
    """Jobs a second, in a window that opens a second after every worker has run a job."""
    running.until(lambda: stage.journal.workers() >= WORKERS, "every worker to run a job")
    start = time.monotonic() + _WARM_UP_SECONDS
    end = start + _seconds(lab)
    time.sleep(end + _TAIL_SECONDS - time.monotonic())
    if isinstance(stage, Site):
        running.stop()
        stage.require_settled(len(stage.journal))
    else:
        running.kill()
    entries = stage.journal.entries()
    if sum(entry.started < end for entry in entries) >= backlog(lab):
        raise BrokenRun("the jobs ran out before the time did")
    require_limit(entries, SLOTS, attrgetter("pid"), "one worker")
    return pace_between(entries, start, end)


def our_pace(lab: Lab, site: Site, rows: Rows, **variables: str) -> float:
    site.add(rows, backlog(lab))
    with site.pool(WORKERS, **concurrency(SLOTS), **variables) as pool:
        return pace(lab, site, pool)


def _seconds(lab: Lab) -> int:
    return lab.scaled(5, quick=1)
