"""One job that kills its process, among 2,000 of 1 s on 2 workers of 100. One round."""

import time

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site, concurrency

_WORKERS, _SLOTS = 2, 100
_POLL_SECONDS = 0.1


def measure(lab: Lab) -> Findings:
    """All is done once the others are completed and the culprit has paid. Its retry is a minute away."""
    jobs = lab.scaled(2_000, quick=40)
    with lab.site() as site:
        site.add(Rows.napping(1), jobs // 2)
        culprit = site.add(Rows.of("crash")).start
        site.add(Rows.napping(1), jobs // 2)
        launched = time.monotonic()
        with site.pool(_WORKERS, **concurrency(_SLOTS)) as pool:
            pool.until(lambda: _done(site), "the others to end, and the culprit to lose an attempt")
            seconds = time.monotonic() - launched
        numbers = [entry.number for entry in site.journal.entries()]
        if len(set(numbers)) != jobs + 1 or site.count("completed") != jobs:
            raise BrokenRun(f"{len(set(numbers)):,} jobs ran, and {site.count('completed'):,} are completed")
        charged = _charged(site)
    crashes = numbers.count(culprit)
    # A job that had ended, but was not yet saved when its worker died, rightly runs again.
    repeats = len(numbers) - crashes - jobs
    name = f"A job that kills its process, among {jobs:,} of 1 s"
    return Findings(
        f"{name}, on {_WORKERS} workers of {_SLOTS} slots",
        ("Seconds", "Crashes", "Others that lost an attempt", "Repeats of others that had ended"),
        [(f"{seconds:.1f}", str(crashes), str(charged), str(repeats))],
        [
            Target(f"{name}: all done", seconds, Bound.AT_MOST, 45, "{:.1f} s"),
            Target(f"{name}: others that lost an attempt", charged, Bound.AT_MOST, 0, "{}"),
        ],
    )


def _done(site: Site) -> bool:
    time.sleep(_POLL_SECONDS)
    unfinished = "status = 'processing' OR status = 'pending' AND (handler = 'nap' OR attempts = 0)"
    return not site.db.rows(f"SELECT 1 FROM {site.db.tables.jobs} WHERE {unfinished} LIMIT 1")


def _charged(site: Site) -> int:
    others = f"FROM {site.db.tables.jobs} WHERE handler = 'nap' AND attempts > 1"
    return int(site.db.rows(f"SELECT COUNT(*) {others}")[0][0])
