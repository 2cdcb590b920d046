"""1,000 jobs that reach their time limit together, in one worker. One round of each kind."""

import time
from dataclasses import replace

from benchmarks.apps.durations import LATE_SECONDS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site, concurrency

_KINDS = {"plain": "late", "async": "async_late"}
_POLL_SECONDS = 0.05


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(1_000, quick=50)
    found = {kind: _stop(lab, handler, jobs) for kind, handler in _KINDS.items()}
    name = f"{jobs:,} jobs that time out together"
    return Findings(
        f"{name}, on one worker",
        ("Jobs", "Seconds between the first limit and the last", "From the first limit until all are buried"),
        [(kind, f"{spread:.1f}", f"{seconds:.1f}") for kind, (spread, seconds) in found.items()],
        [
            Target(f"{name}, {kind}", seconds, Bound.AT_MOST, 3, "{:.1f} s")
            for kind, (_, seconds) in found.items()
        ],
    )


def _stop(lab: Lab, handler: str, jobs: int) -> tuple[float, float]:
    """With admission off, so that the worker starts them all at once."""
    with lab.site() as site:
        site.add(replace(Rows.of(handler), more=(("max_attempts", "1"),)), jobs)
        with site.pool(1, **concurrency(jobs), QUEUETY_RESOURCE_ADMISSION="false") as pool:
            pool.until(lambda: _buried(site) == jobs, "all to be buried")
            ended = time.monotonic()
        if site.db.rows(f"SELECT 1 FROM {site.db.tables.jobs} WHERE error_message LIKE '%%killed%%' LIMIT 1"):
            raise BrokenRun("the worker was killed")
        starts = [entry.ended for entry in site.journal.entries()]
    return max(starts) - min(starts), ended - min(starts) - LATE_SECONDS


def _buried(site: Site) -> int:
    time.sleep(_POLL_SECONDS)
    return site.count("buried")
