"""Steady work on jobs that wait, timed in the same way for every system."""

import math
import time
from dataclasses import dataclass
from operator import attrgetter

from benchmarks.apps.durations import NAP_SECONDS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import pace_between, require_limit
from benchmarks.harness.lab import Lab
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site, Stage, concurrency
from benchmarks.harness.workers import Workers

WORKERS, SLOTS = 2, 250
JOBS = f"Jobs that wait {NAP_SECONDS * 1000:.0f} ms"
TITLE = f"{JOBS}, {WORKERS} workers of {SLOTS} slots"

_WARM_UP_SECONDS = 1
_TAIL_SECONDS = 3 * NAP_SECONDS  # for the jobs that cross the end of the window
_SPARE_SECONDS = 1  # for a worker that starts before the other
_MOST_PER_SECOND = 15_000  # more than these cores can run


@dataclass(frozen=True, slots=True)
class Pace:
    jobs_per_second: float
    cpu_seconds_per_job: float  # of all the system's processes, without its server


def ideal(slots: int) -> float:
    return WORKERS * slots / NAP_SECONDS


def backlog(lab: Lab, slots: int = SLOTS) -> int:
    """More than any system can finish."""
    seconds = _SPARE_SECONDS + _WARM_UP_SECONDS + _seconds(lab) + _TAIL_SECONDS
    return math.ceil(min(ideal(slots), _MOST_PER_SECOND) * seconds)


def pace(lab: Lab, stage: Stage, running: Workers, slots: int = SLOTS) -> Pace:
    """In a window that opens a second after every worker has run a job."""
    running.until(lambda: stage.journal.workers() >= WORKERS, "every worker to run a job")
    time.sleep(_WARM_UP_SECONDS)
    cpu_before, start = running.cpu_seconds(), time.monotonic()
    time.sleep(_seconds(lab))
    cpu, end = running.cpu_seconds() - cpu_before, time.monotonic()
    time.sleep(_TAIL_SECONDS)
    if isinstance(stage, Site):
        running.stop()
        stage.require_settled(len(stage.journal))
    else:
        running.kill()
    entries = stage.journal.entries()
    if sum(entry.started < end for entry in entries) >= backlog(lab, slots):
        raise BrokenRun("the jobs ran out before the time did")
    require_limit(entries, slots, attrgetter("pid"), "one worker")
    speed = pace_between(entries, start, end)
    return Pace(speed, cpu / (speed * (end - start)))


def our_pace(lab: Lab, site: Site, rows: Rows, slots: int = SLOTS, /, **variables: str) -> Pace:
    site.add(rows, backlog(lab, slots))
    with site.pool(WORKERS, **concurrency(slots), **variables) as pool:
        return pace(lab, site, pool, slots)


def _seconds(lab: Lab) -> int:
    return lab.scaled(3, quick=1)
