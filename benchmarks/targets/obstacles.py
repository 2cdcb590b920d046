"""The no-op drain of one worker with and without an obstacle. Scenarios share it."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness.backlogs import NO_PREFETCH, Shape, compare
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target


def drain_with(lab: Lab, obstacle: str, hinder: Callable[[Shape], Shape]) -> Findings:
    """Also with each job claimed alone, since a prefetch spreads a slow claim over hundreds of jobs."""
    jobs = lab.scaled(5_000, quick=2_000)
    prefetched = Shape("prefetched", 2 * jobs, jobs, seconds=1.5)
    alone = replace(prefetched, name="claimed alone", variables=NO_PREFETCH)
    pairs = [(plain, hinder(plain)) for plain in (prefetched, alone)]
    speeds = compare(lab, [shape for pair in pairs for shape in pair], [1])
    return Findings(
        f"No-op drain of one worker {obstacle}, jobs a second",
        ("Jobs", "Plain", obstacle.capitalize()),
        [(pair[0].name, *(f"{speeds[shape, 1]:,.0f}" for shape in pair)) for pair in pairs],
        [
            Target(
                f"Drain {obstacle}, {plain.name}, against plain",
                speeds[hindered, 1].median / speeds[plain, 1].median,
                Bound.AT_LEAST,
                0.5,
                "{:.1%}",
            )
            for plain, hindered in pairs
        ],
    )
