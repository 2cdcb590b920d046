"""The clearing of a million expired jobs, and how soon other jobs start meanwhile. One round."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from benchmarks.apps.scheduling_jobs import Jobs
from benchmarks.harness.dispatching import copy_job, jobs_of
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.stage import SCHEDULING, Site

_WORKERS = 2
_MOST_SECONDS = 300  # the table says how many were cleared by then
_STEP_JOBS = 1_000
_POLL_SECONDS, _PROBE_PAUSE_SECONDS = 0.02, 0.13

_Probes = dict[str, dict[int, float]]  # for each kind, when each number was dispatched


class _Step(NamedTuple):
    seen: float
    reached: int  # the highest id cleared; jobs that expire together go by id


def measure(lab: Lab) -> Findings:
    many = lab.scaled(1_000_000, quick=30_000)
    with lab.site() as site:
        jobs = jobs_of(site)
        first = jobs.expiring.options(expires=0.001).dispatch(site.take_numbers(1).start)
        expired = copy_job(site, first, many - 1)
        last_id = first + many - 1
        launched = time.monotonic()
        with site.pool(_WORKERS, app=SCHEDULING) as pool, _watching(site, last_id) as watching:
            warm_up = site.take_numbers(1).start
            jobs.noop.dispatch(warm_up)
            first_start = pool.await_start(warm_up) - launched
            probes = _probe(site, jobs, watching)
            steps = watching.result()
            pool.await_jobs(1 + sum(map(len, probes.values())))
            pool.stop()
        cleared = _cleared(site, last_id)
        entries = site.journal.entries()
    require_single_runs(entries)
    starts = {entry.number: entry.started for entry in entries}
    if min(starts) < expired.stop:
        raise BrokenRun("an expired job ran")
    if len(steps) < 2 or not all(probes.values()):
        raise BrokenRun("no job was dispatched while expired ones were being cleared")
    waits = {kind: Spread.of(starts[n] - at for n, at in sent.items()) for kind, sent in probes.items()}
    largest = max(later - earlier for earlier, later in pairwise([first - 1, *(s.reached for s in steps)]))
    pace = Spread.of(later.seen - earlier.seen for earlier, later in pairwise(steps))
    what = f"{many:,} expired jobs"
    return Findings(
        f"{what}, {_WORKERS} workers",
        ("What", "Figure"),
        [
            ("Jobs cleared", f"{cleared:,}"),
            ("Seconds from the pool's launch until then", f"{steps[-1].seen - launched:.1f}"),
            ("Seconds from the pool's launch to its first job", f"{first_start:.2f}"),
            ("Jobs in the largest step", f"{largest:,}"),
            ("Seconds for a step and the pause before it", f"{pace:.3f}"),
            *(
                (f"Seconds until a job of {kind} starts, {len(probes[kind]):,} jobs", f"{wait:.3f}")
                for kind, wait in waits.items()
            ),
        ],
        [
            Target(f"{what}: jobs in the largest step", largest, Bound.AT_MOST, _STEP_JOBS, "{:,}"),
            Target(f"{what}: the longest step, with its pause", pace.high, Bound.AT_MOST, 1, "{:.2f} s"),
            *(
                Target(f"{what}: a job of {kind} starts, at worst", wait.high, Bound.AT_MOST, 1, "{:.2f} s")
                for kind, wait in waits.items()
            ),
        ],
    )


@contextmanager
def _watching(site: Site, last_id: int) -> Iterator[Future[list[_Step]]]:
    over = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(_watch_steps, site, last_id, over)
        finally:
            over.set()


def _watch_steps(site: Site, last_id: int, over: threading.Event) -> list[_Step]:
    """When each step's log rows appeared. Running out of time counts as a step, so that a stall shows."""
    deadline = time.monotonic() + _MOST_SECONDS
    steps: list[_Step] = []
    reached = 0
    with site.other_connection() as db:
        while reached != last_id and not over.wait(_POLL_SECONDS):
            ((latest,),) = db.rows(f"SELECT MAX(job_id) FROM {db.tables.logs} WHERE job_id <= {last_id:d}")
            if (now := time.monotonic()) > deadline:
                return [*steps, _Step(now, latest or 0)]
            if latest and latest != reached:
                steps.append(_Step(now, latest))
                reached = latest
    return steps


def _probe(site: Site, jobs: Jobs, watching: Future[list[_Step]]) -> _Probes:
    """By the clock, whether or not the job before has started."""
    kinds = {"the same handler": jobs.expiring.options(expires=3600), "another handler": jobs.noop}
    probes: _Probes = {kind: {} for kind in kinds}
    while not watching.done():
        for kind, job in kinds.items():
            number = site.take_numbers(1).start
            probes[kind][number] = time.monotonic()
            job.dispatch(number)
            time.sleep(_PROBE_PAUSE_SECONDS)
    return probes


def _cleared(site: Site, last_id: int) -> int:
    db = site.db
    ((ended, logged),) = db.rows(
        f"SELECT (SELECT COUNT(*) FROM {db.tables.jobs} WHERE id <= {last_id:d} AND status <> 'pending'),"
        f" (SELECT COUNT(*) FROM {db.tables.logs} WHERE job_id <= {last_id:d})"
    )
    if ended != logged:
        raise BrokenRun(f"{ended:,} expired jobs were cleared, but {logged:,} logged")
    return int(ended)
