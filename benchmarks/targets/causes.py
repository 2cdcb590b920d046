"""How soon an open overview of the dashboard names a cause."""

import time
from collections.abc import Callable

from benchmarks.harness import dashboard
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY, Rows

_REFRESH_SECONDS = 5  # as the page has it
_PATIENCE_SECONDS = 120


def measure(lab: Lab) -> Findings:
    """Once. Each time is until a refresh would show the line, and a whole wait for that refresh is added."""
    with lab.site() as site, dashboard.serve(site) as served, site.pool(2) as pool:

        def until_told(cause: Callable[[], object], words: str) -> float:
            if words in served.read("/", refresh=True):
                raise BrokenRun(f"the overview says {words!r} without a cause")
            started = time.monotonic()
            cause()
            while words not in served.read("/", refresh=True):
                if time.monotonic() > started + _PATIENCE_SECONDS:
                    raise BrokenRun(f"the overview never says {words!r}")
                time.sleep(0.2)
            return time.monotonic() - started + _REFRESH_SECONDS

        def kill_the_pool() -> None:
            pool.kill()
            site.add(READY)

        pool.await_start(site.add(READY).start)
        seconds = {
            "A handler fails, with attempts left": until_told(
                lambda: site.add(Rows.of("fail"), 200), "is failing"
            ),
            "No worker knows a handler": until_told(lambda: site.add(Rows.of("renamed")), "unknown handler"),
            "A queue's only pool is killed": until_told(kill_the_pool, "no worker serves"),
        }
    return Findings(
        "From a cause to its line on the overview",
        ("Cause", "Seconds"),
        [(cause, f"{each:.1f}") for cause, each in seconds.items()],
        [Target("The slowest line on the overview", max(seconds.values()), Bound.UNDER, 30, "{:.1f} s")],
    )
