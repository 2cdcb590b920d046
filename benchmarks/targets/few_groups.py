"""Jobs of 50 ms in a few limited groups, on 4 and on 32 workers: more workers must not do less."""

import time
from dataclasses import replace
from itertools import product

from benchmarks.harness.figures import require_limit, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import concurrency

_JOB_SECONDS = 0.05
_BACKLOG = 20_000
_WARM_UP_JOBS = 100
_POOLS = _FEW, _MANY = 4, 32
_LIMITS = {1: 15, 3: 5, 20: 2}  # by the number of groups


def measure(lab: Lab) -> Findings:
    cases = list(product(_LIMITS, _POOLS))
    speeds = alternate(cases, lambda case: _speed(lab, *case), lab.options.rounds)
    jobs = f"Jobs of {_JOB_SECONDS * 1000:.0f} ms"
    names = {groups: f"{plural(groups, 'group')} of {limit}" for groups, limit in _LIMITS.items()}
    return Findings(
        f"{jobs} in limited groups, jobs a second",
        ("Groups", *(f"{workers} workers" for workers in _POOLS)),
        [(name, *(f"{speeds[groups, n]:,.0f}" for n in _POOLS)) for groups, name in names.items()],
        [
            Target(
                f"{jobs} in {name}: {_MANY} workers against {_FEW}",
                speeds[groups, _MANY].median / speeds[groups, _FEW].median,
                Bound.AT_LEAST,
                1,
                "{:.2f}x",
            )
            for groups, name in names.items()
        ],
    )


def _speed(lab: Lab, groups: int, workers: int) -> float:
    limit, seconds = _LIMITS[groups], lab.scaled(2, quick=1)
    rows = replace(Rows.napping(_JOB_SECONDS), group=Rows.in_groups(groups).group, limit=str(limit))
    with lab.site() as site:
        site.add(rows, _BACKLOG)
        with site.pool(workers, **concurrency(1)) as pool:
            pool.await_jobs(_WARM_UP_JOBS)
            began, before = time.monotonic(), len(site.journal)
            pool.work(_BACKLOG, seconds)
            speed = (len(site.journal) - before) / (time.monotonic() - began)
        entries = site.journal.entries()
    require_single_runs(entries)
    require_limit(entries, limit, lambda entry: entry.number % groups, "a group")
    return speed
