"""100 tenants' single jobs behind one tenant's million, and the drain of that tenant alone."""

import time
from collections import Counter
from typing import NamedTuple

from benchmarks.apps.scheduling_jobs import Jobs
from benchmarks.harness.dispatching import copy_job, jobs_of
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.stage import SCHEDULING, Site
from benchmarks.targets import drain
from benchmarks.targets.systems import QUEUETY
from queuety.models import MAX_PREFETCH

_SMALL_TENANTS = 100
_WORKERS = 2
# The jobs in one turn. No-op jobs are quick enough to fill a batch.
_TURNS = {"prefetched": MAX_PREFETCH, "claimed alone": 1}


class _Wait(NamedTuple):
    """From the small tenants' commit to the last of their starts."""

    large_jobs: int  # that one worker started, at most
    seconds: float


def measure(lab: Lab) -> Findings:
    many, rounds = lab.scaled(1_000_000, quick=80_000), lab.options.rounds
    with lab.site() as site:
        jobs = jobs_of(site)
        copy_job(site, jobs.fair.dispatch(site.take_numbers(1).start, "large"), many - 1)

        def speed(case: tuple[bool, int]) -> float:
            fair, workers = case
            return _alone(lab, site, workers) if fair else drain.speed(lab, QUEUETY, workers)

        speeds = alternate([(fair, n) for n in drain.POOLS for fair in (False, True)], speed, rounds)
        waits = {how: [_wait(site, jobs, turn) for _ in range(rounds)] for how, turn in _TURNS.items()}
    passed = {how: Spread.of(wait.large_jobs for wait in taken) for how, taken in waits.items()}
    what = f"{_SMALL_TENANTS} tenants behind one with {many:,} fair jobs"
    return Findings(
        what,
        ("What", "Figure"),
        [
            *(
                row
                for how, taken in waits.items()
                for row in (
                    (f"Seconds until all have started, {how}", f"{Spread.of(w.seconds for w in taken):.3f}"),
                    (f"The large tenant's jobs meanwhile, for each worker, {how}", f"{passed[how]:,.0f}"),
                )
            ),
            *(
                (
                    f"{'The large tenant alone' if fair else 'Plain'}, {plural(n, 'worker')}, jobs a second",
                    f"{s:,.0f}",
                )
                for (fair, n), s in speeds.items()
            ),
        ],
        [
            *(
                Target(
                    f"{what}, {how}: its turns on a worker until all have started, at worst",
                    passed[how].high / turn,
                    Bound.AT_MOST,
                    2,
                    "{:.1f}",
                )
                for how, turn in _TURNS.items()
            ),
            *(
                Target(
                    f"Drain of one fair tenant, {plural(n, 'worker')}, against plain",
                    speeds[True, n].median / speeds[False, n].median,
                    Bound.AT_LEAST,
                    0.7,
                    "{:.1%}",
                )
                for n in drain.POOLS
            ),
        ],
    )


def _alone(lab: Lab, site: Site, workers: int) -> float:
    timed = lab.scaled(QUEUETY.backlog, quick=QUEUETY.backlog // 3)
    site.journal.clear()
    with site.pool(workers, app=SCHEDULING) as pool:
        pool.await_jobs(timed)
        pool.stop()
    return jobs_per_second(site.journal.entries()[:timed], workers)


def _wait(site: Site, jobs: Jobs, turn: int) -> _Wait:
    small = site.take_numbers(_SMALL_TENANTS)
    site.journal.clear()
    with site.pool(_WORKERS, app=SCHEDULING, QUEUETY_WORKER_PREFETCH=str(turn)) as pool:
        pool.until(lambda: site.journal.workers() >= _WORKERS, "every worker to run a job")
        pool.await_jobs(len(site.journal) + 8 * turn)  # the batches have their full size by then
        # Their names sort on both sides of the large tenant's.
        jobs.app.dispatch_many(jobs.fair, ({"number": n, "key": f"{'az'[n % 2]} {n}"} for n in small))
        committed = time.monotonic()
        pool.until(
            lambda: sum(entry.number in small for entry in site.journal.entries()) >= len(small),
            "the small tenants' jobs to run",
        )
        pool.stop()
    if not site.count("pending"):
        raise BrokenRun("the large tenant's jobs ran out")
    entries = site.journal.entries()
    require_single_runs(entries)
    last = max(entry.started for entry in entries if entry.number in small)
    large = Counter(e.pid for e in entries if e.number not in small and committed <= e.started <= last)
    return _Wait(max(large.values(), default=0), last - committed)
