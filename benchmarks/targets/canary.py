"""How often the canary's rule stops a release, and how soon it decides. This is a simulation."""

import random
import statistics

from benchmarks.autoscaling.releases import Flow, Risk, play
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target

_RELEASES = 1000
_GOOD = "5% of attempts fail, before and after"
_BROKEN = "The busiest handler always fails"


def _worse(share: float) -> Risk:
    return lambda handler, on_canary, _: share if on_canary and not handler else 0.05


# With the share of jobs that fail wherever they run.
_CASES: dict[str, tuple[Risk, float]] = {
    _GOOD: (lambda *_: 0.05, 0),
    "50% of attempts fail, before and after": (lambda *_: 0.5, 0),
    "5% of jobs fail at every attempt, before and after": (lambda *_: 0, 0.05),
    "All attempts fail from the 2nd to the 60th second": (lambda _, __, at: 1 if 2 < at < 60 else 0.05, 0),
    _BROKEN: (_worse(1), 0),
    "It fails in 50% of attempts, up from 5%": (_worse(0.5), 0),
    "It fails in 20% of attempts, up from 5%": (_worse(0.2), 0),
}


def measure(_: Lab) -> Findings:
    rows, stopped = [], {}
    for name, (risk, doomed) in _CASES.items():
        chance = random.Random(1)
        trials = [play(Flow.any(chance), risk, chance, doomed=doomed) for _ in range(_RELEASES)]
        stopped[name] = sum(trial.is_stopped for trial in trials) / _RELEASES
        rows.append((name, f"{stopped[name]:.1%}", f"{statistics.median(t.seconds for t in trials):.0f}"))
    return Findings(
        f"{_RELEASES:,} simulated releases: 1 to 20 jobs a second, 1 to 30 handlers and 1 to 10 old pods",
        ("Release", "Stopped", "Median seconds to the verdict"),
        rows,
        [Target("Good releases that are stopped", stopped[_GOOD], Bound.AT_MOST, 0.01, "{:.1%}")],
    )
