"""How soon another pool makes a killed pool's jobs pending again."""

import time

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY, Rows

_WORKERS = 4


def measure(lab: Lab) -> Findings:
    """Once, and the same at any scale: it takes a whole default lease."""
    with lab.site() as site, site.pool(_WORKERS) as victim:
        site.add(Rows.of("hang"), _WORKERS)
        victim.await_jobs(_WORKERS)
        with site.pool(1) as survivor:
            survivor.await_start(site.add(READY).start)
            killed = time.monotonic()
            victim.kill()
            survivor.until(lambda: site.count("pending") == _WORKERS, "the jobs to be recovered")
            seconds = time.monotonic() - killed
    return Findings(
        "A killed pool",
        ("Running jobs", "Seconds until all are pending again"),
        [(str(_WORKERS), f"{seconds:.1f}")],
        [Target("A killed pool's jobs are pending again", seconds, Bound.AT_MOST, 30, "{:.1f} s")],
    )
