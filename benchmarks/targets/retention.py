"""How fast retention deletes beside busy pools, against how fast those produce."""

import time
from dataclasses import replace

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import COMPLETED, READY, sequence
from benchmarks.harness.stage import Site, pool_command

_POOLS = 4
_OLD = "'2020-01-01'"


def measure(lab: Lab) -> Findings:
    rounds = [_rates(lab) for _ in range(lab.options.rounds)]
    ratio = Spread.of(min(jobs, logs) / produced for produced, jobs, logs in rounds)
    name = f"Retention beside {_POOLS} busy pools"
    return Findings(
        f"{name}, rows a second",
        ("Jobs run", "Jobs deleted", "Log rows deleted", "Deleted against run"),
        [(*(f"{Spread.of(rates):,.0f}" for rates in zip(*rounds, strict=True)), f"{ratio:.2f}")],
        [Target(f"{name}, against what they produce", ratio.median, Bound.OVER, 1, "{:.2f}x")],
    )


def _rates(lab: Lab) -> list[float]:
    """There are old rows throughout, so this is the most that retention can do."""
    rows, seconds = lab.scaled(600_000, quick=100_000), lab.scaled(20, quick=2)
    with lab.site() as site:
        old = site.add(replace(COMPLETED, completed_at=_OLD), rows)
        site.db.execute(
            "INSERT INTO queuety_logs (job_id, handler, event, created_at)"
            f" SELECT seq, 'noop', 'completed', {_OLD} FROM {sequence(site.db, old)}"
        )
        site.add(READY, rows)
        with site.start([pool_command(1)] * _POOLS) as pools:
            pools.await_jobs(rows // 30)
            before, began = _progress(site), time.monotonic()
            time.sleep(seconds)
            after, took = _progress(site), time.monotonic() - began
    if max(after) >= rows:
        raise BrokenRun("the jobs or the old rows ran out")
    return [(end - start) / took for start, end in zip(before, after, strict=True)]


def _progress(site: Site) -> tuple[int, ...]:
    """The oldest rows go first, so the lowest id tells how many have."""
    ((jobs, logs),) = site.db.rows(
        "SELECT (SELECT MIN(id) FROM queuety_jobs), (SELECT MIN(id) FROM queuety_logs)"
    )
    return len(site.journal), jobs, logs
