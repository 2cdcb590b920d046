"""How soon a killed child's job is settled."""

import os
import signal
import time

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site
from benchmarks.harness.workers import Workers


def measure(lab: Lab) -> Findings:
    kills = lab.scaled(5, quick=2)
    with lab.site() as site, site.pool(1) as pool:
        seconds = Spread.of(_seconds_to_settle(site, pool) for _ in range(kills))
    return Findings(
        "A killed child",
        ("Kills", "Seconds until its job is pending again"),
        [(str(kills), f"{seconds:.2f}")],
        [Target("A killed child's job is settled, at worst", seconds.high, Bound.AT_MOST, 2, "{:.2f} s")],
    )


def _seconds_to_settle(site: Site, pool: Workers) -> float:
    site.journal.clear()
    site.add(Rows.of("hang"))
    pool.await_jobs(1)
    pending = site.count("pending")
    killed = time.monotonic()
    os.kill(site.journal.entries()[0].pid, signal.SIGKILL)
    pool.until(lambda: site.count("pending") > pending, "the job to be settled")
    return time.monotonic() - killed
