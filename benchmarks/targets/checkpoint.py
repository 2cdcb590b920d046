"""Transactions for each checkpoint, of one job alone and of a worker's many jobs."""

import time
from typing import NamedTuple

from benchmarks.harness import servers
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import elapsed, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import READY, Rows
from benchmarks.harness.stage import LONG_WORK, Site, concurrency

_SLOTS = 50
_IDLE_SECONDS = 2


class _Case(NamedTuple):
    name: str
    handler: str
    jobs: int
    checkpoints: int  # of each job


class _Run(NamedTuple):
    transactions: float  # for each checkpoint
    per_second: float


def measure(lab: Lab) -> Findings:
    """The count is of all the server's commits, less those that the same pool makes when it is idle.

    That leaves an error of a few in thousands, so the targets are judged to two decimal places.
    """
    each = lab.scaled(200, quick=100)
    alone = _Case("One job alone", "pages", 1, lab.scaled(4_000, quick=3_000))
    shared = [
        _Case(f"{_SLOTS} plain jobs in one worker", "pages", _SLOTS, each),
        _Case(f"{_SLOTS} async jobs in one worker", "async_pages", _SLOTS, each),
    ]
    runs = {case: [_run(lab, case) for _ in range(lab.options.rounds)] for case in (alone, *shared)}
    costs = {case: Spread.of(run.transactions for run in runs[case]) for case in runs}
    return Findings(
        "Jobs that checkpoint in a tight loop",
        ("Jobs", "Checkpoints", "Transactions for each", "Checkpoints a second"),
        [
            (
                case.name,
                f"{case.jobs * case.checkpoints:,}",
                f"{costs[case]:.3f}",
                f"{Spread.of(run.per_second for run in runs[case]):,.0f}",
            )
            for case in runs
        ],
        [
            Target(
                f"Transactions for each checkpoint: {case.name.lower()}",
                round(costs[case].median, 2),
                Bound.AT_MOST,
                1 if case is alone else 0.5,  # shared by two jobs or more
                "{:.2f}",
            )
            for case in runs
        ],
    )


def _run(lab: Lab, case: _Case) -> _Run:
    payload = f"JSON_OBJECT('number', seq, 'count', {case.checkpoints:d})"
    with lab.site() as site:
        with site.pool(1, app=LONG_WORK, **concurrency(case.jobs)) as pool:
            site.add(READY)
            pool.until(lambda: site.count("completed"), "the pool to start")
            site.journal.clear()
            before, began = _commits(site), time.monotonic()
            site.add(Rows(f"'{case.handler}'", payload=payload), case.jobs)
            pool.await_jobs(case.jobs)
            after, seconds = _commits(site), time.monotonic() - began
            time.sleep(_IDLE_SECONDS)
            idle = (_commits(site) - after) / _IDLE_SECONDS * seconds
            pool.stop()
        site.require_settled(case.jobs + 1)
        require_single_runs(entries := site.journal.entries())
    checkpoints = case.jobs * case.checkpoints
    if after - before < case.checkpoints:
        raise BrokenRun(
            f"a job saved {case.checkpoints:,} checkpoints in turn, in {after - before:,} commits"
        )
    return _Run((after - before - idle) / checkpoints, checkpoints / elapsed(entries))


def _commits(site: Site) -> int:
    return servers.counter(site.db, "Com_commit")
