"""What idle pools cost the database, and how soon they start a job and recover their leader's."""

import random
import time
from contextlib import ExitStack

from benchmarks.harness import servers
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY, Rows
from benchmarks.harness.stage import Site
from benchmarks.harness.workers import Workers


def measure(lab: Lab) -> Findings:
    sizes, seconds, rows = (1, lab.scaled(10, quick=2), lab.scaled(50, quick=4)), lab.scaled(30, quick=2), []
    with lab.replicated_site() as (site, _), ExitStack() as resources:
        pools: dict[str, Workers] = {}
        for size in sizes:
            while len(pools) < size:
                pod = f"pod-{len(pools)}"
                pools[pod] = resources.enter_context(site.pool(1, QUEUETY_POD=pod))
                pools[pod].until(
                    lambda: _count(site, "workers WHERE children") == len(pools), "a pool to start"
                )
            time.sleep(seconds / 2)  # pools poll faster for a while after their start
            before = servers.counter(site.db, "Binlog_commits")
            statements = servers.statements_per_second(site.db, seconds)
            commits = (servers.counter(site.db, "Binlog_commits") - before) / seconds
            waits = sorted(_wait(site, pools["pod-0"]) for _ in range(lab.scaled(40, quick=3)))
            rows.append(
                (
                    str(size),
                    f"{statements:.0f}",
                    f"{commits:.1f}",
                    f"{waits[len(waits) // 2]:.0f}",
                    f"{waits[-1]:.0f}",
                )
            )
        recovery = _recovery(site, pools)
    name = f"{sizes[-1]} idle pools"
    return Findings(
        f"Idle pools on one queue, over {seconds} s",
        (
            "Pools",
            "Statements a second",
            "Commits that write, a second",
            "Start of a job, median ms",
            "Slowest",
        ),
        rows,
        [
            Target(f"{name}: statements a second", statements, Bound.UNDER, 150, "{:.0f}"),
            Target(f"{name}: commits a second", commits, Bound.UNDER, 20, "{:.1f}"),
            Target(f"{name}: the slowest start of a job", waits[-1], Bound.AT_MOST, 150, "{:.0f} ms"),
            Target(f"{name}: a dead leader's job is taken back", recovery, Bound.AT_MOST, 30, "{:.1f} s"),
        ],
    )


def _count(site: Site, source: str) -> int:
    return int(site.db.rows(f"SELECT COUNT(*) FROM queuety_{source}")[0][0])


def _wait(site: Site, pool: Workers) -> float:
    """In milliseconds, from the commit."""
    time.sleep(random.uniform(0.5, 1.5))
    number = site.add(READY).start
    committed = time.monotonic()
    return (pool.await_start(number) - committed) * 1000


def _recovery(site: Site, pools: dict[str, Workers]) -> float:
    """Every pool runs a job, and the leader is killed."""
    site.add(Rows.of("hang"), len(pools))
    ((pod,),) = site.db.rows("SELECT DISTINCT pod FROM queuety_workers JOIN queuety_leaders ON worker = name")
    pools[pod].until(lambda: site.count("processing") == len(pools), "every pool to run a job")
    killed = time.monotonic()
    pools.pop(pod).kill()
    next(iter(pools.values())).until(lambda: site.count("pending"), "the job to be recovered")
    return time.monotonic() - killed
