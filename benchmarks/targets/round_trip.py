"""From dispatch to the result in the caller, on an idle pool."""

import itertools
import random
import time

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.stage import TALKING
from queuety import Queuety

_WORKERS = 2


def measure(lab: Lab) -> Findings:
    """A pool polls less often the longer it is quiet, so there are short lulls and long ones."""
    quiet = lab.scaled(10, quick=2)
    lulls = {
        "up to a second": _lulls(0, lab.scaled(25, quick=5)),
        f"{quiet} to {quiet + 1} s": _lulls(quiet, lab.scaled(7, quick=1)),
    }
    numbers = itertools.count()
    with lab.site() as site, site.pool(_WORKERS, app=TALKING):
        app = Queuety(database_url=site.url)

        def milliseconds_after(lull: float) -> float:
            time.sleep(lull)
            number, sent = next(numbers), time.monotonic()
            result = app.jobs.result(app.dispatch("echo", {"number": number}), timeout=60)
            taken = time.monotonic() - sent
            if result["number"] != number:
                raise BrokenRun(f"job {number} gave the result {result}")
            return taken * 1000

        milliseconds_after(0)  # waits out the pool's start-up
        waits = {name: Spread.of(map(milliseconds_after, each)) for name, each in lulls.items()}
    return Findings(
        f"Dispatch to result in the caller, on an idle pool of {_WORKERS}",
        ("After a lull of", "Jobs", "Milliseconds"),
        [(name, str(len(lulls[name])), f"{wait:.1f}") for name, wait in waits.items()],
        [
            Target(
                f"Dispatch to result after a lull of {name}, p50", wait.median, Bound.UNDER, 100, "{:.0f} ms"
            )
            for name, wait in waits.items()
        ],
    )


def _lulls(least: float, count: int) -> list[float]:
    """One from each of `count` equal parts of the second after `least`: even, but in step with no polling."""
    return random.sample([least + (part + random.random()) / count for part in range(count)], count)
