"""The drain while 20 overviews of the dashboard are open, and while none is."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import dashboard
from benchmarks.harness.dashboard import Dashboard
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import READY

_OPEN = 20
_REFRESH_SECONDS = 5  # as the page has it


def measure(lab: Lab) -> Findings:
    """One long drain, in which the pages are open and closed by turns, so that a drift favours neither.

    Turns of the same kind differ by 15%, so it takes many to show a difference of 5%.
    """
    jobs = lab.scaled(1_200_000 * lab.options.rounds, quick=200_000)
    with lab.site() as site, dashboard.serve(site) as served, ThreadPoolExecutor(_OPEN) as tabs:
        site.add(READY, jobs)
        _refresh(served)
        with site.pool(2) as pool:

            def speed(pages: int) -> float:
                started, before = time.monotonic(), len(site.journal)
                loads = []
                for tab in range(_OPEN):
                    if tab < pages:
                        loads.append(tabs.submit(_refresh, served))
                    time.sleep(_REFRESH_SECONDS / _OPEN)
                for load in loads:
                    load.result()
                if (after := len(site.journal)) >= jobs:
                    raise BrokenRun("the jobs ran out")
                return (after - before) / (time.monotonic() - started)

            pool.await_jobs(10_000)
            speeds = alternate((0, _OPEN), speed, lab.scaled(6 * lab.options.rounds, quick=1))
    share = speeds[_OPEN].median / speeds[0].median
    return Findings(
        "No-op drain on 2 workers beside the dashboard",
        ("Open overviews", "Jobs a second"),
        [(str(pages), f"{speed:,.0f}") for pages, speed in speeds.items()],
        [Target(f"The drain with {_OPEN} open overviews", share, Bound.AT_LEAST, 0.95, "{:.0%}")],
    )


def _refresh(served: Dashboard) -> None:
    served.load("/", must_say="Throughput", refresh=True)
